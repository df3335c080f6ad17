"""Making a salvaged SQLite store one that a gateway can run on, and journalling what that took.

It works on a copy that nothing else has open. If it raises, that copy is of no use.
"""
