"""Passes over the rows that serve many models at once."""
