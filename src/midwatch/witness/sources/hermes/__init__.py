"""The `hermes` kind of check: judging what a Hermes Agent home holds."""
