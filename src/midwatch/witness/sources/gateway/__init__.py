"""Our own gateway, seen from outside."""
