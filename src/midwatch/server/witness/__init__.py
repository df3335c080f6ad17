"""Assembles the witness's process: its config, HTTP routes, reloads and signals."""
