"""The lasso and the elastic net: active-set and coordinate-descent solvers, screening, and the result."""
