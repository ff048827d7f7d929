"""Turns training runs into checked bundles."""
