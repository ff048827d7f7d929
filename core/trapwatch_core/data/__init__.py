"""Labelled frames, as people and their tools save them."""
