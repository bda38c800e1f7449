"""Regression diagnostics: the statistics behind `check`."""
