"""Features of formulas where they meet groups, several responses, sparse columns and short floats."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import leastwise as lw
from tests.batches import batches_of
from tests.support import close

N = 300
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({name: RANDOM.normal(size=N) for name in ("x", "z", "y", "y2")})
FRAME["g"] = RANDOM.integers(0, 3, N)
FRAME["gappy"] = FRAME.z.where(RANDOM.random(N) > 0.3)
STORED = np.where(RANDOM.random((N, 24)) < 0.08, RANDOM.integers(1, 4, (N, 24)), 0.0)


def test_a_group_counts_only_the_missing_cells_that_drop_a_row():
    formula = "y ~ ifelse(x > 0, gappy, 0)"
    member = lw.ols(formula, FRAME, by="g")[1]
    rows = FRAME[FRAME.g == 1]
    assert member.n_dropped == (rows.gappy.isna() & (rows.x > 0)).sum()
    assert str(member) == str(lw.ols(formula, rows))


def test_a_group_counts_the_missing_cells_of_a_sparse_matrix_by_column():
    X = STORED.copy()
    X[:10, 3] = np.nan
    X[10:40, 4] = np.nan
    y = FRAME.y.to_numpy()
    g = FRAME.g.to_numpy()
    assert str(lw.ols(sparse.csr_array(X), y, by=g)[1]) == str(lw.ols(X[g == 1], y[g == 1]))


@pytest.mark.parametrize("absorbed", ["s0", "I(s1 > 0)"])
def test_a_sparse_column_may_be_both_a_term_and_absorbed(absorbed):
    names = [f"s{k}" for k in range(STORED.shape[1])]
    dense = FRAME.assign(**dict(zip(names, STORED.T, strict=True)))
    stored = dense.astype(dict.fromkeys(names, pd.SparseDtype(float, 0)))
    formula = f"y ~ {' + '.join(names)} | {absorbed}"
    close(lw.ols(formula, stored).predict(stored), lw.ols(formula, dense).predict(dense))


def test_pi_is_a_number_in_any_of_the_responses_unless_it_is_a_column():
    for data in (FRAME, FRAME.assign(pi=FRAME.z)):
        fits = lw.ols("cbind(y, I(y2 * pi)) ~ x", data)
        close(fits["I(y2 * pi)"].coef, lw.ols("I(y2 * pi) ~ x", data).coef)


def test_a_float32_on_a_break_is_cut_as_it_is_spelt():
    data = FRAME.assign(dose=np.array([0.1, 0.2, 0.3])[FRAME.g])
    formula = "y ~ cut(dose, c(0, 0.1, 0.2, 0.3))"
    fit = lw.ols(formula, data.astype({"dose": np.float32}))
    assert fit.n == N
    close(fit.coef, lw.ols(formula, data).coef)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_an_infinite_cell_is_refused_only_in_the_branch_that_its_row_takes(cov):
    data = FRAME.assign(z=FRAME.z.where(FRAME.x > 0, np.inf))
    close(lw.ols("y ~ ifelse(x > 0, z, 0)", data, cov=cov).se, lw.ols("y ~ ifelse(x > 0, z, 0)", FRAME, cov=cov).se)
    with pytest.raises(lw.LeastwiseError, match="'z' is inf"):
        lw.ols("y ~ ifelse(x > 0, 0, z)", data, cov=cov)


@pytest.mark.slow
@pytest.mark.parametrize("cv", [4, "forward"])
def test_a_group_that_comes_in_several_chunks_has_its_own_folds_under_absorbed_effects(cv, tmp_path):
    data = FRAME.assign(firm=np.arange(N) % 7)
    data.to_parquet(tmp_path / "panel.parquet", row_group_size=20)
    with batches_of(30):
        fits = lw.ols("y ~ x | firm", tmp_path / "panel.parquet", by="g", cv=cv)
    close(fits[1].mse, lw.ols("y ~ x | firm", data[data.g == 1], cv=cv).mse)


@pytest.mark.parametrize("last", [120, N])
def test_listed_splits_number_the_rows_of_the_data_for_several_responses_under_a_condition(last):
    options = {"cv": [(np.arange(40), np.arange(40, 80)), (np.arange(80), np.arange(80, last))], "where": "z > -0.5"}
    fits = lw.ridge("cbind(y, y2) ~ x", FRAME, **options)
    close(fits["y2"].mse, lw.ridge("y2 ~ x", FRAME, **options).mse)
