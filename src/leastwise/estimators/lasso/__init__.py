"""The lasso and the elastic net: from a Gram, or from the rows where the columns are too many for one."""
