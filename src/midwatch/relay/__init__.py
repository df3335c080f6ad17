"""Speaks Telegram's Bot API to an unchanged agent, with the store between the two."""
