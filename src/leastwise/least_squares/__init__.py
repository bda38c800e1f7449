"""Ordinary and weighted least squares: the call, its statistics, tests and result."""
