"""Principal components regression: least squares on the leading principal components of the columns."""
