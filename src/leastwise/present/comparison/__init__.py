"""Models side by side: their figures, the one table, and the remarks that printing adds."""
