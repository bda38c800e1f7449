"""Bias, variance and coverage over repeated samples."""
