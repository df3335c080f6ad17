"""One module for each system that is compared. Each has `run(trial)`."""
