"""Each case of least squares again, with its last number instrumented, against the dense formulas."""

import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import leastwise as lw
from tests import naive_iv
from tests.batches import batches_of
from tests.differential import cases, naive, sources
from tests.differential.compare import TOLERANCE, method_options
from tests.support import close


def can_instrument(case):
    return case.method == "ols" and case.source not in (*cases.ARRAYS, "summaries") and not case.aliased


def compare_instrumented(case):
    case = replace(case, method="iv", folds=0, gap=None, timed=case.timed and case.cov == "HAC")
    plain = cases.plain_data(case)
    data = naive.dense(case, plain)
    z1, z2, noise = np.random.default_rng([case.seed, 11]).normal(size=(3, len(plain)))
    e = z1 + z2 / 2 + noise
    frame = cases.given_data(case, plain).assign(z1=z1, z2=z2, e=e)
    with TemporaryDirectory() as name, batches_of(case.batch_cells), warnings.catch_warnings(action="error"):
        fit = sources.fitted(case, frame, Path(name), f"{case.formula} | e ~ z1 + z2", **method_options(case))
        if case.saved:
            fit.save(Path(name) / "model.json")
            fit = lw.load(Path(name) / "model.json")
        assert str(fit)

    # Least squares of projected @ b plus the structural residuals, on the projected columns, has the same errors.
    root = np.sqrt(data.w)[:, None]
    x, Z = e[data.usable, None], np.column_stack([z1, z2])[data.usable]
    coef, _, residuals = naive_iv.two_stage(data.y * root[:, 0], data.X * root, x * root, Z * root)
    projected = np.column_stack([data.X, naive_iv.fitted(x * root, np.column_stack([data.X, Z]) * root) / root])
    right = naive.least_squares(case, replace(data, X=projected, y=projected @ coef + residuals / root[:, 0]))
    change = naive.to_given_units(case, [*data.names, "e"])
    se = np.sqrt((change @ right.vcov @ change.T).diagonal())
    close(fit.se, se, TOLERANCE)
    close((fit.coef - change @ coef) / np.maximum(se, np.abs(change) @ np.abs(coef)), 0 * coef, atol=TOLERANCE)
    first = naive.least_squares(case, replace(data, X=np.column_stack([data.X, Z]), y=x[:, 0]))
    close(fit.first_stage["e"].se[-2:], np.sqrt(first.vcov.diagonal()[-2:]), TOLERANCE)
