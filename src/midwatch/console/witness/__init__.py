"""The witness's pages."""
