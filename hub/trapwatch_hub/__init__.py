"""The hub: stores what traps publish, shows it, and sends corrections back."""
