"""Many models solved together: least squares in every group, and least squares or ridge for every response."""
