"""Runs a bundle on the trap: the recogniser, and TensorRT."""
