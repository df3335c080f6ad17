"""Examining a folder, and repairing what can be repaired without guessing."""
