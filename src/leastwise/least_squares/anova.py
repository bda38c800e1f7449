"""Analysis of variance by term."""

from __future__ import annotations

from typing import Any

import numpy as np

from leastwise.core.jit import Ints
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test


def sequential(parts: OLSParts) -> dict[str, Test]:
    """Type 1: each term after those before it."""
    by_term = parts.layout.columns_by_reported_term()
    return {name: parts.wald.test_effects(columns) for name, columns in by_term.items()}


def marginal(parts: OLSParts) -> dict[str, Test]:
    """Type 2: each term after all the others that do not contain it."""
    layout = parts.layout
    variables = {term.name: set(crossing) for term, crossing in zip(layout.terms, layout.spec.crossings, strict=True)}
    interactions = [name for name in variables if len(variables[name]) > 1]

    def containing(name: str) -> Ints:
        wider = [layout.columns_by_term[other] for other in interactions if variables[name] < variables[other]]
        return np.concatenate([np.zeros(0, np.int64), *wider])

    by_term = layout.columns_by_reported_term()
    return {name: parts.wald.test_columns(columns, containing(name)) for name, columns in by_term.items()}


def columns_of(parts: OLSParts, tests: dict[str, Test]) -> dict[str, Any]:
    """A row for each test, and a last one for the residuals."""
    df = np.array([*(test.df for test in tests.values()), parts.df_resid])
    squares = np.array([*(test.sum_sq for test in tests.values()), parts.rss])
    return {
        "df": df,
        "sum_sq": squares,
        "mean_sq": squares / np.where(df > 0, df, np.nan),
        "f": [*(test.f for test in tests.values()), np.nan],
        "p": [*(test.p for test in tests.values()), np.nan],
    }
