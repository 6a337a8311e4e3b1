"""Making, extending and checking a user's own project."""
