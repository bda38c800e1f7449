"""Solve many models together, as arrays."""
