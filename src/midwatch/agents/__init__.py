"""One module for each kind of agent. Workers import this package, so it stays empty."""
