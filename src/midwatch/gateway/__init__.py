"""Intake, turns, lanes and the chores that keep them honest."""
