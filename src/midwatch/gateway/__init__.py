"""Intake, turns, lanes, schedules and memory."""
