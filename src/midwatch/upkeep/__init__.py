"""Cleanup, backups, upgrades and repairs, each with a record written first and a way back."""
