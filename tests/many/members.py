"""Data in groups, and the comparison of each member with the fit of its own rows."""

import numpy as np
import pandas as pd

import leastwise as lw
from tests.support import close


def shops(n=900, groups=5, seed=0, gaps=True):
    """Shop 1 lacks the first level of g, and each shop has its own offset in t."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"shop": random.integers(0, groups, n), "x": random.normal(5, 2, n)})
    frame["z"] = random.uniform(1, 9, n)
    frame["t"] = 10.0 ** (3 * (frame.shop % 4)) + random.normal(size=n)
    frame["g"] = np.where(frame.shop == 1, random.choice(["b", "c"], n), random.choice(["a", "b", "c"], n))
    frame["w"] = random.uniform(0.5, 2, n) * (random.random(n) > 0.03)
    frame["copies"] = random.integers(0, 4, n)
    frame["unit"] = random.integers(0, 12, n)
    frame["day"] = random.integers(0, 30, n)
    frame["y"] = 20 + frame.shop * frame.x - frame.z + 3 * (frame.g == "b") + random.normal(size=n)
    frame["v"] = np.exp(0.1 * frame.z + 0.2 * random.normal(size=n))
    for name in ("x", "y") if gaps else ():
        frame.loc[random.random(n) < 0.03, name] = np.nan
    return frame


def assert_same(one, two, rtol=1e-10, ignore=()):
    """Every exported figure, and every note."""
    mine, theirs = one.to_dict(), two.to_dict()
    assert mine.keys() == theirs.keys()
    for name in theirs.keys() - set(ignore):
        value = theirs[name]
        if name == "cv" and value:
            for column, values in value.items():
                close(numbers(mine[name][column]), numbers(values), 1e-8, atol=1e-12)
        elif isinstance(value, float) or (name in ("coef", "se", "t", "p", "df", "vcov", "ols_coef") and value):
            size = np.nanmax(np.abs(numbers(value)), initial=0)
            loose = name in ("p", "f_p", "vcov", "ols_coef")
            close(numbers(mine[name]), numbers(value), 1e-7 if loose else rtol, atol=1e-12 * size if loose else 0)
        else:
            assert mine[name] == value, name


def numbers(values):
    return np.array(values, dtype=float)


def assert_rows_agree(fits):
    """The arrays say what the members do."""
    for k, fit in enumerate(fits.values()):
        if not fit:
            assert np.isnan(fits.coef[k]).all()
            continue
        own = [fits.terms.index(term) for term in fit.terms]
        close(fits.coef[k, own], fit.coef, 1e-13)
        assert np.isnan(np.delete(fits.coef[k], own)).all()
        close([fits.n[k], fits.r2[k], fits.mse[k]], [fit.n, fit.r2, fit.mse], 1e-11, atol=1e-15)
        if isinstance(fit, lw.OLSFit):
            close(fits.se[k, own], fit.se, 1e-11)
            close(fits.p[k, own], fit.p, 1e-8)
        else:
            assert fits.alpha[k] == fit.alpha


def assert_each_group(call, formula, frame, data=None, by="shop", **options):
    fits = call(formula, frame if data is None else data, by=by, **options)
    assert list(fits) == sorted(frame[by].dropna().unique())
    for key, fit in fits.items():
        assert_same(fit, call(formula, frame[frame[by] == key], **options))
    assert_rows_agree(fits)
    return fits
