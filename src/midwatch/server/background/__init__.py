"""Puts the work that nobody waits for into a gateway: schedules, chores, memory, named agents."""
