"""Commands that check, time or show a trap."""
