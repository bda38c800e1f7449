"""Passes over the rows: map a function over batches, wherever they are, and add up the results."""
