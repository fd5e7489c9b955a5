"""These modules read the user's files."""
