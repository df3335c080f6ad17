"""A report for people. `layout` decides what is said, and each of the others how."""
