"""Cleaning a scratch folder, and shielding one that another program cleans."""
