"""A project's repair debt, read from its issues."""
