"""Data sets, models and training, for the workstation."""
