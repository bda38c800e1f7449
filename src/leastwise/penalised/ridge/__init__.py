"""Ridge regression: tall, wide and iterative solvers, its path and its result."""
