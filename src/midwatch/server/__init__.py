"""Assembles the gateway process, and serves its HTTP API."""
