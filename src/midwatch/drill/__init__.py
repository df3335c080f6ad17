"""Drills: break an agent on purpose, as a black box, and judge it by what its users saw."""
