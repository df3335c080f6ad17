"""The meter's part of the store: model calls, what they were charged, and budgets."""
