"""Reading a repository through GitHub's API."""
