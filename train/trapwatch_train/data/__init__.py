"""Reads the forms that training data comes in."""
