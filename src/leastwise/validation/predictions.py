"""What each fold's own fit leaves of the rows that it holds out, for any path solver."""

from __future__ import annotations

import numpy as np

from leastwise.core.jit import Floats
from leastwise.passes.dataset import CodedDataset, Dataset
from leastwise.passes.folds import FoldPlan
from leastwise.validation.from_grams import P, PathResiduals, PathSolver
from leastwise.validation.reading import read_folds
from leastwise.validation.row_splits import RowSplits


def held_out_residuals(
    solver: PathSolver[P], alpha: float, rows: CodedDataset, plan: FoldPlan, splits: RowSplits, epsilons: Floats
) -> list[Floats]:
    """For each split, those of its held-out rows, in the user's units. It reads the rows twice."""
    dataset = Dataset(rows.layout.spec, rows.source)
    folds = read_folds(dataset, plan, exact=True)
    alphas = np.array([alpha])
    planes = [PathResiduals.of(solver.path(split.train, epsilons), alphas) for split in folds.splits()]
    held_out = [split.test for split in splits]
    residuals = [np.empty(len(positions)) for positions in held_out]
    start = 0
    for block in dataset.under(folds.grams.layout).map(lambda piece: piece.block):
        for plane, positions, own in zip(planes, held_out, residuals, strict=True):
            span = slice(*positions.searchsorted([start, start + block.n]))
            if span.stop > span.start:
                own[span] = plane.residuals(block.only(positions[span] - start))[:, 0]
        start += block.n
    return residuals
