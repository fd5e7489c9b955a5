"""The readers of the user's files."""
