"""The gate's part of the store: decisions, the calls that they allowed, and approvals."""
