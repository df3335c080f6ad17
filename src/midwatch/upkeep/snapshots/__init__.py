"""Snapshots of a folder: plain copies that share unchanged files, each with a manifest."""
