"""Getting a page to a person, and their acknowledgement back."""
