"""Fixed effects, which are absorbed and not given columns."""
