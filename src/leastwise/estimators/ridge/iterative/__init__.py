"""Ridge by conjugate gradients on a sparse design, in time and memory that follow the stored values."""
