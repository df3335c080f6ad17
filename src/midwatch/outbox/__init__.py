"""Durable sending, with a receipt for each part. It knows nothing of messages."""
