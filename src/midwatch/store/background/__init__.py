"""Schedules, errands and memory. Their work is ordinary messages; here is what makes those."""
