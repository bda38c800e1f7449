"""Instrumental variables by two-stage least squares, with its diagnostics and the Anderson-Rubin test."""
