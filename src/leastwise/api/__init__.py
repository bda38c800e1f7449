"""The calls that fit a model, one to a file, so that each loads only its own estimator."""
