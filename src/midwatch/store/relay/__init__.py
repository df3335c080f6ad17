"""The relay's part of the store: updates for an agent to fetch, and that agent's own calls."""
