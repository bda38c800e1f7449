"""Models that were solved together, with their statistics and predictions."""
