"""Matrix, in unencrypted rooms, through the client-server API."""
