"""Imputation by hand: fill a design matrix from its training rows, and fit that."""

from itertools import product

import numpy as np
import pandas as pd

MISSING = "(missing)"


def design(terms, train, rows, w=None, like=None):
    """The columns of `rows`, filled from `train`. `like` sets the levels and indicators, if not `train`.

    A term is a tuple of columns' names. Indicators follow in the order of the terms, and every factor has a baseline.
    """
    like = train if like is None else like
    w = np.ones(len(train)) if w is None else np.asarray(w)

    def columns(name, marks):
        if not pd.api.types.is_numeric_dtype(like[name]):
            levels = sorted(like[name].dropna().unique()) + [MISSING] * bool(like[name].isna().any())
            return [(rows[name].fillna(MISSING) == level).to_numpy(float) for level in levels[1:]]
        if marks:
            return [rows[name].isna().to_numpy(float)]
        present = train[name].notna().to_numpy()
        mean = np.average(train[name][present], weights=w[present]) if present.any() else 0.0
        return [rows[name].fillna(mean if train[name].nunique() != 1 else train[name].max()).to_numpy(float)]

    marked = []
    for term in terms:
        gaps = [name for name in term if pd.api.types.is_numeric_dtype(like[name]) and like[name].isna().any()]
        marked += [(term, subset) for subset in [*([name] for name in gaps), *[gaps] * (len(gaps) > 1)]]
    every = []
    for term, subset in [*((term, []) for term in terms), *marked]:
        every += [np.prod(each, axis=0) for each in product(*(columns(name, name in subset) for name in term[::-1]))]
    return np.column_stack(every)


def held_out(terms, frame, splits, fit, w=None):
    """Each held-out row's prediction, where `fit(X, y, w)` gives the intercept and slopes."""
    w = np.ones(len(frame)) if w is None else np.asarray(w, float)
    predictions = np.full(len(frame), np.nan)
    for inside, outside in splits:
        train, test = frame.iloc[inside], frame.iloc[outside]
        X, new = (design(terms, train, rows, w[inside], like=frame) for rows in (train, test))
        coef = fit(X, train.y.to_numpy(), w[inside])
        predictions[outside] = coef[0] + new @ coef[1:]
    return predictions


def splits_of(folds):
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
