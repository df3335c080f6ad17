"""One module or folder for each chat platform: receive, send, read back."""
