"""Sparse inputs that several tests share."""

import numpy as np
from scipy import sparse


def scattered(rows, columns, each=5, seed=0):
    """About `each` normal values a row, and a response."""
    random = np.random.default_rng(seed)
    places = (np.arange(rows).repeat(each), random.integers(0, columns, rows * each))
    X = sparse.csr_array((random.normal(size=rows * each), places), shape=(rows, columns))
    return X, 2 + X @ random.normal(size=columns) + random.normal(size=rows)


def text(rows, words, each=12, seed=0):
    """Counts with Zipf frequencies, then copies of the three commonest words and two words that never occur."""
    random = np.random.default_rng(seed)
    frequencies = 1 / np.arange(1, words + 1)
    places = (np.arange(rows).repeat(each), random.choice(words, rows * each, p=frequencies / frequencies.sum()))
    counts = sparse.csr_array((np.ones(rows * each), places), shape=(rows, words))
    X = sparse.hstack([counts, counts[:, :3], sparse.csr_array((rows, 2))], format="csr")
    return X, counts @ random.normal(size=words) + random.normal(size=rows)
