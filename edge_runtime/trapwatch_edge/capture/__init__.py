"""Where frames come from, when they were taken, and whether they can be used."""
