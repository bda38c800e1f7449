"""Marginal means, contrasts, slopes and functions of the coefficients."""
