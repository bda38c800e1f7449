"""A case as the last of some rolling windows: earlier rows, with a huge response, lie before its own."""

import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import leastwise as lw
from tests.batches import batches_of
from tests.differential import cases, naive, sources
from tests.differential.compare import compare_least_squares, compare_ridge, options
from tests.support import close

EARLIER_ROWS = 3


def can_roll(case):
    is_local = case.source not in ("summaries", "dask")
    return is_local and not (case.iterative or case.timed) and case.rows < 3_000 and case.seed % 4 >= 2


def compare_windows(case):
    if case.seed % 2:  # so that the windows are solved together
        case = replace(case, cov="classical", clusters=0, second_way=False, folds=0, gap=None, lags=None)
    plain = cases.plain_data(case)
    frame = cases.given_data(case, plain)
    data = naive.dense(case, plain)
    earlier = frame[data.usable][:EARLIER_ROWS]
    both = pd.concat([earlier.assign(y=earlier.y * 2.0**40), frame], ignore_index=True)
    with TemporaryDirectory() as name, batches_of(case.batch_cells), warnings.catch_warnings(action="error"):
        fits = sources.fitted(case, both, Path(name), window=len(data.y), **options(case))
        if case.saved:
            fits.save(Path(name) / "fits.json")
            fits = lw.load(Path(name) / "fits.json")
        assert len(fits) == EARLIER_ROWS + 1
        last = fits[list(fits)[-1]]
        (compare_ridge if case.method == "ridge" else compare_least_squares)(case, data, last)
        close(fits.coef[-1], last.coef, 1e-10)
        assert str(fits)
