"""Variable selection: best subsets, and forward and backward stepwise selection."""
