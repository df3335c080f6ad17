"""Stops each role in turn, and measures how long it takes until a person is paged."""
