"""Ridge: the penalty, its spectrum, the choice of alpha, and the fits on tall and on wide data."""
