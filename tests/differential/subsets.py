"""Each of ridge's cases again, by a search for subsets and by principal components, against a naive refit."""

import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import leastwise as lw
from tests.batches import batches_of
from tests.differential import cases, naive, sources
from tests.differential.compare import TOLERANCE
from tests.naive_subsets import NaiveSearch, naive_pcr, naive_pcr_cv
from tests.support import close

MOST_NUMBERS = 8  # beyond which the naive refits are slow
MOST_ROWS = 3_000
MOST_FOR_BEST = 5  # terms, of which the naive search fits every subset


def can_select(case):
    return case.method == "ridge" and case.numeric <= MOST_NUMBERS and case.rows <= MOST_ROWS


def prepared(case, call, **options):
    """The result, the naive data, and the data's usable rows as they were given."""
    case = replace(case, method=call, gap=None, timed=False)
    plain = cases.plain_data(case)
    frame = cases.given_data(case, plain)
    data = naive.dense(case, plain)
    with TemporaryDirectory() as name, batches_of(case.batch_cells), warnings.catch_warnings(action="error"):
        result = sources.fitted(case, frame, Path(name), **options)
        if case.saved:
            result.save(Path(name) / "model.json")
            result = lw.load(Path(name) / "model.json")
        assert str(result)
    return result, data, sources.new_rows(case, frame[data.usable])


def naive_search(case, names):
    labels = [*case.numbers, *(f"factor({name})" for name in case.factors), *["x1:"] * case.crossed]
    terms = [
        [k for k, name in enumerate(names) if (name == label if label in case.numbers else name.startswith(label))]
        for label in labels
    ]
    needs = [(len(terms) - 1, 0), (len(terms) - 1, case.numeric)] if case.crossed else []
    keep = [case.numeric] if case.factors and not case.intercept else []
    return NaiveSearch(terms, needs, keep, case.intercept)


def compare_subsets(case):
    case = replace(case, aliased=False)  # which makes ties
    methods = ["forward", "backward", *["best"] * (case.numeric + len(case.factors) <= MOST_FOR_BEST)]
    method = methods[case.seed % len(methods)]
    result, data, rows = prepared(case, "subsets", method=method, criterion="cv" if case.folds else "bic")
    search = naive_search(case, data.names)
    training = (data.X, data.y, data.w)
    models = [model for model in search.models(*training, method) if model or case.intercept]
    table = result.table()
    assert table["size"].tolist() == list(map(search.size, models))
    close(table["rss"], [search.rss(*training, model) for model in models], TOLERANCE)
    if case.folds:
        close(table["mse"], search.held_out_errors(*training, data.group, method, table["size"]), TOLERANCE)
    chosen = models[table["size"].tolist().index(result.size)]
    fitted = search.design(data.X, chosen) @ search.coef(*training, chosen)
    close(result.best().predict(rows), fitted, TOLERANCE, TOLERANCE * data.y.std())


def compare_pcr(case):
    case = replace(case, aliased=False, offsets=(0.0,) * case.numeric if case.crossed else case.offsets)
    if not case.intercept:  # uncentred dummies have components of equal variance, in no order
        case = replace(case, levels=(), crossed=False)
    fit, data, rows = prepared(case, "pcr", components=None if case.folds else 1)
    X = data.X[:, case.intercept :]
    if case.folds:
        counts = np.unique(np.linspace(0, len(fit.cv) - 1, 4).astype(int))
        errors = naive_pcr_cv(X, data.y, data.group, counts, data.w, intercept=case.intercept)
        close(fit.cv["mse"][counts], errors, TOLERANCE)
    coef = naive_pcr(X, data.y, fit.components, data.w, intercept=case.intercept)
    close(fit.predict(rows), coef[0] + X @ coef[1:], TOLERANCE, TOLERANCE * data.y.std())
