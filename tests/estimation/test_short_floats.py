"""Exact values in float16 or float32 give the fit that they give in float64."""

import numpy as np
import pytest

import leastwise as lw
from tests.support import close

COLUMNS = [np.arange(2018, 2024).astype(np.float16), np.array([0, 1, 2, 2, 0, 1], np.float32) + 8.5e6]
Y = np.array([1.0, 3, 4, 8, 2, 9])


@pytest.mark.parametrize("x", COLUMNS)
def test_a_predictor_whose_values_are_a_step_apart(x):
    close(lw.ols(x, Y).table()["t"], lw.ols(x.astype(float), Y).table()["t"], 1e-13)
    close(lw.ridge(x, Y, alpha=1).coef, lw.ridge(x.astype(float), Y, alpha=1).coef, 1e-13)


@pytest.mark.parametrize("y", COLUMNS)
def test_a_response_whose_values_are_a_step_apart(y):
    close(lw.ols(Y, y).r2, lw.ols(Y, y.astype(float)).r2, 1e-13)


def test_with_more_columns_than_rows():
    X = np.random.default_rng(0).integers(2018, 2024, (6, 120)).astype(np.float16)
    close(lw.ridge(X, Y, alpha=1).coef, lw.ridge(X.astype(float), Y, alpha=1).coef, 1e-10, atol=1e-14)


def test_a_rounded_float32_sum_is_still_aliased():
    X = np.random.default_rng(0).normal(100, 5, (200, 2)).astype(np.float32)
    assert lw.ols(np.column_stack([X, X.sum(axis=1)]), np.arange(200.0)).aliased == ["x3"]
