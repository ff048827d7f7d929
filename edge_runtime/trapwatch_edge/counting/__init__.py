"""Decides which boxes are new catches. Each mode has its file: sticky, visits, cards and whole_frame."""
