"""Ridge on a sparse design, by conjugate gradients."""
