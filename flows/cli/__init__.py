"""The `dsre` command, and what it prints."""
