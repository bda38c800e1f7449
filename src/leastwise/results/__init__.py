"""Frozen results, the tables and documents that they give, and the saved format."""
