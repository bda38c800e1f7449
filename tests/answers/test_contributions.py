import math
from itertools import combinations

import numpy as np
import pytest
import scipy.sparse

import leastwise as lw
from leastwise.answers import contributions
from tests.support import close, mixed_frame, sample

FRAME = mixed_frame(300).assign(many=lambda frame: [f"level {k % 40}" for k in frame.index], twice=lambda f: 2 * f.x)


def shapley_values(predict, background, row):
    """By their definition, where a column that is left out is drawn from the background."""
    width = len(row)

    def worth(known):
        return predict(np.where(np.isin(np.arange(width), known), row, background)).mean()

    return [
        sum(
            (worth([*others, j]) - worth(others)) / (width * math.comb(width - 1, size))
            for size in range(width)
            for others in combinations(set(range(width)) - {j}, size)
        )
        for j in range(width)
    ]


@pytest.mark.parametrize("intercept", [True, False])
def test_they_are_shapley_values(intercept):
    X, y = sample(50, 4)
    fit = lw.ridge(X, y, alpha=2.0, intercept=intercept)
    close(np.asarray(fit.contributions(X[:1]))[0], [fit.predict(X).mean(), *shapley_values(fit.predict, X, X[0])])


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        ("ols", "y ~ x * g + bs(z, df = 5) + many:z", {"weights": "w"}),
        ("ols", "y ~ x + offset(z) + offset(log(w)) | g + many", {"weights": "w"}),
        ("ols", "y ~ 1", {}),
        ("ols", "y ~ 1 | g", {}),
        ("ols", "log(y) ~ g + x - 1", {"where": "z > 3"}),
        ("lasso", "y ~ w + fold + x + many + h + g + offset(z)", {"alpha": 0.4}),
        ("ridge", "y ~ x + many", {"alpha": 1.0, "solver": "iterative"}),
    ],
)
def test_a_row_adds_up_to_its_prediction_after_loading(method, formula, options, tmp_path, small_batches):
    getattr(lw, method)(formula, FRAME, **options).save(tmp_path / "model.json")
    fit = lw.load(tmp_path / "model.json")
    table = fit.contributions(FRAME)
    close(np.asarray(table).sum(axis=1), fit.predict(FRAME), 1e-13)
    weights = FRAME.w if "weights" in options else FRAME.z > 3 if "where" in options else None
    for term in table.columns[1:]:
        if not term.startswith("offset"):
            close(np.average(table[term], weights=weights), 0, atol=1e-12)


def test_absorbed_effects_contribute_as_their_dummies_do():
    absorbed = lw.ols("y ~ x + offset(z) | g + many", FRAME, weights="w").contributions(FRAME)
    dummies = lw.ols("y ~ x + g + many + offset(z)", FRAME, weights="w").contributions(FRAME)
    assert absorbed.columns == ("base", "x", "offset(z)", "g", "many")
    close(absorbed["offset(z)"], FRAME.z, 0)
    for name in absorbed:
        close(absorbed[name], dummies[name], atol=1e-9)
    assert not absorbed.notes
    split = FRAME.assign(inner=FRAME.g + FRAME.h, other=FRAME.g + FRAME.fold.astype(str))
    assert "only the sum" in lw.ols("y ~ x | inner + other", split).contributions(split).notes[0]


def test_a_row_without_a_prediction_is_nan_throughout():
    fit = lw.ols("y ~ x + twice + g", FRAME)
    new = {"x": [1, np.nan, 1, 1], "twice": [2, 2, 3, 2], "g": ["a", "a", "a", "new"]}
    with pytest.warns(lw.LeastwiseWarning, match="missing cell.*aliased"):
        table = fit.contributions(new)
    assert np.isnan(table).tolist() == [[False] * 4, *[[True] * 4] * 3]
    assert table["twice"][0] == 0
    assert "twice" in table.notes[0]


def test_a_dropped_column_need_not_be_there():
    fit = lw.lasso("y ~ w + x + h + z", FRAME, alpha=0.4)
    table = fit.contributions({"x": [4.0], "z": [2.0]})
    assert table.to_csv().splitlines()[1].split(",")[1::2] == ["0", "0"]


def test_columns_far_from_zero_cost_no_digits():
    x = np.arange(20.0)
    table = lw.ols(x + 2**40, 3 * x).contributions(x + 2**40)
    close(np.asarray(table), np.column_stack([np.full(20, 28.5), 3 * (x - 9.5)]), 1e-14)


@pytest.mark.slow
def test_many_sparse_columns(monkeypatch):
    X = scipy.sparse.random(60, 6000, density=0.02, format="csr", random_state=0)
    fit = lw.ridge(X, np.random.default_rng(0).normal(size=60), alpha=1.0)
    dense = X.toarray()
    close(np.asarray(fit.contributions(X))[:, 1:], (dense - dense.mean(axis=0)) * fit.coef[1:], atol=1e-14)
    monkeypatch.setattr(contributions, "MAX_CELLS", 100_000)
    with pytest.raises(lw.LeastwiseError, match="Give 16 rows at a time"):
        fit.contributions(X)


def test_a_term_called_base_keeps_its_column():
    frame = FRAME.rename(columns={"x": "base"})
    assert lw.ols("y ~ base", frame).contributions(frame).columns == ("base", "base_")


@pytest.mark.parametrize("formula", ["y ~ x * g + h", "y ~ x | g + h", "y ~ 1 | g"])
def test_an_unseen_level_may_be_taken_as_the_average(formula):
    data = mixed_frame(200)
    fit = lw.ols(formula, data)
    new = data.assign(g=data.g.where(data.index % 3 > 0, "unseen"))
    parts = fit.contributions(new, unseen="average")
    close(np.asarray(parts).sum(axis=1), fit.predict(new, unseen="average"))
    close(parts["g"][::3], np.zeros(67), atol=1e-12)
