"""What changes under a running trap: its model file, its rules, and what its hub has signed."""
