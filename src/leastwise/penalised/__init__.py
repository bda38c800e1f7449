"""Ridge, the lasso and the elastic net, and what they share."""
