"""What a folder has lost since a snapshot. Old values are looked for wherever it has changed."""
