"""Decides when a grower must be told: of pests, and of a trap that needs a visit."""
