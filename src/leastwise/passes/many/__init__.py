"""Passes that serve many models at once: one for each group of rows, for each response, or for both."""
