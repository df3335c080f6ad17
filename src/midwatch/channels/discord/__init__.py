"""Discord, over its gateway websocket and its REST API."""
