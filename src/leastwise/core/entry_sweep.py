"""A sweep of rows with coded or sparse parts. Their q is as long as the rank, so q'q is found without it, as z'V z."""

from __future__ import annotations

import numpy as np

from leastwise.core import entry_kernels
from leastwise.core.aligned import aligned_zeros
from leastwise.core.block import Block
from leastwise.core.coordinates import Coordinates
from leastwise.core.entries import Split
from leastwise.core.entry_products import combinations
from leastwise.core.jit import Floats
from leastwise.core.mix import Mix
from leastwise.core.sweep import Swept

_MOST_CANCELLATION = 1e8  # of the terms of z'V z, beyond which V's 21 digits would leave under 13
_CELLS_AT_A_TIME = 2**18  # of q, where it must be formed


def sweep(block: Block, coordinates: Coordinates, mix: Mix | None, whitener: Mix | None) -> Swept:
    split = Split.of(block, coordinates.origin)
    values = combinations(split, coordinates, mix.by_column, mix.count).T if mix else np.empty((0, block.n))
    return Swept(values, _lengths(block, split, coordinates, whitener) if whitener else np.empty(0))


def _lengths(block: Block, split: Split, coordinates: Coordinates, whitener: Mix) -> Floats:
    form = whitener.form
    assert len(form[0]) >= block.m  # the kernel reads raw memory
    columns = split.dense_columns
    rows = split.rows(coordinates)
    of_dense = aligned_zeros(len(form[0]), 2, rows.dense.shape[2])
    of_dense[:, :, : len(columns)] = form[:, columns].transpose(2, 0, 1)
    sums = aligned_zeros(entry_kernels.WORDS, of_dense.shape[2])
    out = np.empty((2, block.n))
    entry_kernels.quadratic_forms(rows, columns, form, of_dense, np.sqrt(form[0].diagonal()), sums, out)
    lengths: Floats = out[0]
    doubtful = np.flatnonzero(np.square(out[1]) > _MOST_CANCELLATION * lengths)
    if len(doubtful):
        for span, run in block.only(doubtful).runs(max(_CELLS_AT_A_TIME // whitener.count, 1)):
            q = combinations(Split.of(run, coordinates.origin), coordinates, whitener.by_column, whitener.count)
            lengths[doubtful[span]] = np.square(q).sum(axis=1)
    return lengths
