"""Drawn surfaces, clutter and moths, for what the real training photos lack."""
