"""Kernels, the Gram and its factorisation. Nothing here knows about names, files or formulas."""
