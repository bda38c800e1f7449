"""What follows from an estimate: covariances, tests, influence, predictions and the checks' figures."""
