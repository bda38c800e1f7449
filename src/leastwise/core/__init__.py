"""Kernels, the summary and its factorisation. Nothing here knows about names, files or formulas."""
