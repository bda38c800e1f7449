"""From a Gram to fitted coefficients: what every estimator starts from and ends with."""
