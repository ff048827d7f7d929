"""Figures and a report for any model that names insects."""
