"""Cross-validation for any path solver: the folds, the held-out losses, the curve, and the choice of alpha."""
