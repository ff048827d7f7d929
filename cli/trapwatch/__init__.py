"""Finds, names and counts the insects on a camera trap."""
