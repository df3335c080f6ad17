"""The meter: a proxy for model calls that records each, finds cache rewrites and holds budgets."""
