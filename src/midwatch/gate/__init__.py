"""The gate: rules for tool calls, approvals, effects that happen once, and audits of past runs."""
