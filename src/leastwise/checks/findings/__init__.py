"""Each diagnostic's verdict and remedy, in sentences."""
