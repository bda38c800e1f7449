"""The ways of fitting: from Grams, and rows where those will not do, to an `Estimate`."""
