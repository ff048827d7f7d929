"""Checking and correcting what the traps have counted."""
