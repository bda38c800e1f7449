"""The rows held in memory as their stored values, for methods whose columns are too many for a Gram."""
