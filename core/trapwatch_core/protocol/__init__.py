"""What traps and their receivers say to each other, and how it travels."""
