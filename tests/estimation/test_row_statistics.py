"""Passes over dense rows: the short ways give the bits of the long one, and still notice bad cells."""

from fractions import Fraction

import numpy as np
import pytest

import leastwise as lw
from leastwise.checks.auxiliary import weighted_cross
from leastwise.model.influence import largest
from tests.batches import batches_of
from tests.support import close

_random = np.random.default_rng(0)
X = _random.normal(size=(9000, 3)) + np.array([0, 5, 1e6])
y = X @ [1.0, 2.0, 3.0] + _random.normal(size=len(X))
TABLE = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y}


def test_one_row_has_the_bits_that_it_has_among_many():
    on_arrays = lw.ols(X, y)
    by_name = lw.ols("y ~ c + a + b", TABLE)
    with batches_of(4000):
        from_arrays = on_arrays.predict(np.asfortranarray(np.tile(X, (3, 1))))
        from_table = by_name.interval(TABLE)
    for k in (0, 77, 8999):
        record = {name: float(values[k]) for name, values in TABLE.items()}
        close(on_arrays.predict(X[k]), from_arrays[[k]], 0)
        close(on_arrays.predict(X[k : k + 1]), from_arrays[[k]], 0)
        close(by_name.predict(record), from_table["fit"][[k]], 0)
        close(by_name.predict({name: [value] for name, value in record.items()}), from_table["fit"][[k]], 0)
        close(by_name.interval(record)["upper"], from_table["upper"][[k]], 0)


@pytest.mark.parametrize("rows", [1, 30_000])
def test_bad_cells_are_noticed_without_an_audit(rows):
    fit = lw.ols(X, y)
    new = np.tile(X[0], (rows, 1))
    new[-1, 1] = np.nan
    with pytest.warns(lw.LeastwiseWarning, match="1 missing cell in 'x2'"):
        assert np.isnan(fit.predict(new)).sum() == 1
    new[-1, 1] = 99.0
    with pytest.warns(lw.LeastwiseWarning, match="far outside the training range of 'x2'"):
        assert np.isfinite(fit.predict(new)).all()
    new[-1, 1] = np.inf
    with pytest.raises(lw.LeastwiseError, match="'x2' is infinite"):
        fit.predict(new)


@pytest.mark.parametrize("gap_in", ["a", "y", "firm"])
def test_a_second_pass_leaves_out_the_rows_that_the_first_did(gap_in):
    table = {name: values.copy() for name, values in TABLE.items()} | {"firm": np.arange(len(y)) % 91.0}
    table[gap_in][4000] = np.nan
    whole = {name: np.delete(values, 4000) for name, values in table.items()}
    with batches_of(4000):
        close(lw.ols("y ~ a + b", table, cluster="firm").se, lw.ols("y ~ a + b", whole, cluster="firm").se, 1e-12)


def test_influence_keeps_its_digits_where_the_leverage_is_nearly_one():
    x = np.append(np.linspace(-1, 1, 12), 60_000.0)
    response = np.append(np.sin(x[:-1] * 5), 7.0)
    xs = [Fraction(value) for value in x[:-1]]
    ys = [Fraction(value) for value in response[:-1]]
    mean = sum(xs) / 12
    slope = sum((a - mean) * b for a, b in zip(xs, ys, strict=True)) / sum((a - mean) ** 2 for a in xs)
    left_out = 7 - sum(ys) / 12 - slope * (60_000 - mean)
    close(lw.ols(x, response).influence(x, response)["loo_residual"][-1], float(left_out), 1e-11)


@pytest.mark.parametrize("n", [100, 5003])
def test_the_helpers_of_the_checks(n):
    random = np.random.default_rng(n)
    one = random.normal(size=(7, n))
    two = random.normal(size=(2, n))
    weights = random.random(n)
    close(weighted_cross(one, two, weights), one * weights @ two.T, 1e-11, 1e-11)
    close(weighted_cross(one, one, weights), one * weights @ one.T, 1e-11, 1e-11)
    close(largest(50, weights), np.argsort(-weights)[:50], 0)
