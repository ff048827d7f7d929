"""MMFGT: a fine-grained transformer with part selection, self-supervision and text (Zhang et al. 2023)."""
