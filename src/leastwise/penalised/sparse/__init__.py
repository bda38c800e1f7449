"""A sparse design held in memory, and its products."""
