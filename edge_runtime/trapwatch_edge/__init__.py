"""Everything that runs on the trap."""
