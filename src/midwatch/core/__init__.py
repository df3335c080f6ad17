"""Types, protocols, transition tables, the clock, errors and config loading."""
