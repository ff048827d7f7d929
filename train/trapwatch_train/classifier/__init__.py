"""The crop classifier that runs on the trap."""
