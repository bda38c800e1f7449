"""Readers of files, frames, queries and clusters. Every source yields batches of typed columns."""
