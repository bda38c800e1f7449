"""One model for each group or response, and the `Fits` that holds them."""
