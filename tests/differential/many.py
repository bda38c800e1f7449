"""A case as one member among many: its rows are one group of two, or its y is one response of nine."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import leastwise as lw
from tests.batches import batches_of
from tests.differential import cases, naive, sources
from tests.differential.compare import TOLERANCE, compare_least_squares, compare_ridge, options
from tests.support import close

OTHER_RESPONSES = 8


def can_be_many(case):
    """Iteration needs a model's rows in one place, which small batches of a file do not allow."""
    return case.source != "summaries" and not case.iterative and case.rows < 3_000 and case.seed % 4 < 2


def compare_many(case):
    plain = cases.plain_data(case)
    frame = cases.given_data(case, plain).copy()  # in one block, or pandas warns of adding a column
    data = naive.dense(case, plain)
    with TemporaryDirectory() as name, batches_of(case.batch_cells), warnings.catch_warnings(action="error"):
        folder = Path(name)
        fits, key = (by_group if case.seed % 2 else by_response)(case, frame, folder)
        if case.saved:
            fits.save(folder / "fits.json")
            fits = lw.load(folder / "fits.json")
        assert fits[key].n_dropped == plain.isna().any(axis=1).sum()
        coef = (compare_ridge if case.method == "ridge" else compare_least_squares)(case, data, fits[key])
        close(fits.coef[list(fits).index(key)], fits[key].coef, 1e-13)
        with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
            predictions = predicted(case, fits, frame)
        close(predictions[data.usable], data.X @ coef, TOLERANCE, atol=TOLERANCE)
        assert str(fits)


def by_group(case, frame, folder):
    """Among the case's rows lie those of another group, with another response."""
    other = frame[::2].assign(y=-3 * frame.y[::2], shop=7)
    both = pd.concat([frame.assign(shop=5), other]).sort_index(kind="stable").reset_index(drop=True)
    by = both.shop.to_numpy() if case.source in cases.ARRAYS else "shop"
    return sources.fitted(case, both, folder, by=by, **options(case)), 5


def by_response(case, frame, folder):
    """The others lack y where it is missing, or else are complete."""
    noise = np.random.default_rng(case.seed).normal(size=(len(frame), OTHER_RESPONSES))
    names = [f"other{k}" for k in range(OTHER_RESPONSES)]
    others = pd.DataFrame(noise + 10.0 ** np.arange(OTHER_RESPONSES), columns=names)
    if case.source in cases.ARRAYS:
        y = np.column_stack([frame.y, others])
        return sources.fitted(case, frame, folder, y=y, **options(case)), "y1"
    formula = case.formula.replace("y", f"cbind(y, {', '.join(names)})", 1)
    return sources.fitted(case, frame.join(others), folder, formula, **options(case)), "y"


def predicted(case, fits, frame):
    if not fits.by:
        return fits.predict(sources.new_rows(case, frame))[:, 0]
    if case.source in cases.ARRAYS:
        return fits.predict(sources.new_rows(case, frame), by=np.full(len(frame), 5))
    return fits.predict(frame.assign(shop=5))
