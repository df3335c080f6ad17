"""What agents keep on disk, and how to read it without harm while they run."""
