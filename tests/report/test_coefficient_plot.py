"""Which coefficients the plot draws, and in which units."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import leastwise as lw
from leastwise.least_squares.description import OLSDescription
from tests.support import close, sample


def events():
    """The effect is 2 from period 12 on, and the later periods are rare."""
    random = np.random.default_rng(0)
    period = np.concatenate([np.arange(30).repeat(4), random.integers(0, 15, 900)])
    frame = pd.DataFrame({"period": period, "x": random.normal(0, 50, len(period))})
    frame["unit"] = random.integers(0, 10, len(frame))
    frame["y"] = 2 * (period >= 12) + frame.x + 0.1 * random.normal(size=len(frame))
    return frame.join(pd.get_dummies(period, prefix="e", dtype=float))


FRAME = events()
BY_HAND = " + ".join(f"e_{k}" for k in range(1, 30))


def drawn(fit, **options):
    """Each name with its point."""
    ax = lw.plots.coefficients(fit, ax=Figure().subplots(), **options)
    return dict(zip((label.get_text() for label in ax.get_yticklabels()), ax.lines[1].get_xdata(), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("effects", ["", "| unit"])
@pytest.mark.parametrize("dummies", ["factor(period)", BY_HAND], ids=["factor", "by hand"])
def test_dummies_are_all_drawn_in_their_own_units(dummies, effects):
    fit = lw.ols(f"y ~ x + {dummies} {effects}", FRAME)
    points = drawn(fit)
    close(points.pop("x (per SD)"), FRAME.x.std(ddof=0), 1e-3)
    close(list(points.values()), 2.0 * (np.arange(1, 30) >= 12), atol=0.2)
    close(list(drawn(fit, standardize=False).values()), fit.coef[-30:])


@pytest.mark.slow
def test_a_factor_is_drawn_whole_or_not_at_all():
    fit = lw.ols("y ~ x + factor(period) + factor(unit)", FRAME)
    assert [len(drawn(fit, most=most)) for most in (9, 10, 29, 30, 38, 39)] == [1, 10, 10, 30, 30, 39]
    large = lw.ols("y ~ factor(period + 30 * (unit > 4))", FRAME)
    count = len(large.terms) - 1
    with pytest.raises(lw.LeastwiseError, match=f"whole or not at all. Give most={count}"):
        drawn(large)
    assert len(drawn(large, most=count)) == count
    with pytest.raises(lw.LeastwiseError, match="most is '0'"):
        drawn(fit, most=0)


def test_of_many_numbers_the_strongest_are_drawn():
    X, y = sample(200, 50)
    fit = lw.ols(X, y)
    sizes = fit.coef[1:] * X.std(axis=0)
    close(list(drawn(fit).values()), sizes[np.sort(np.argsort(-np.abs(sizes))[:20])])


def test_slopes_by_level_share_the_scale_of_their_number():
    fit = lw.ols("y ~ x * factor(pmin(unit, 2))", FRAME)
    scales = np.array([FRAME.x.std(ddof=0), 1, 1, FRAME.x.std(ddof=0), FRAME.x.std(ddof=0)])
    close(list(drawn(fit).values()), fit.coef[1:] * scales)


def test_a_level_without_a_coefficient_keeps_its_empty_row():
    frame = FRAME.assign(treated=1.0 * ((FRAME.unit > 4) & (FRAME.period != 3))).query("period < 6")
    points = list(drawn(lw.ols("y ~ factor(period):treated", frame)).values())
    assert np.isnan(points).tolist() == [False, False, False, True, False, False]


def test_a_coefficient_without_a_standard_error_has_no_bar(monkeypatch):
    fit = lw.ols("y ~ x + unit + period", FRAME)
    bounds = {side: np.where(np.arange(4) == 2, np.nan, fit.confint()[side]) for side in ("lower", "upper")}
    monkeypatch.setattr(OLSDescription, "intervals", lambda *_: bounds)
    ax = lw.plots.coefficients(fit, standardize=False)
    close(ax.lines[1].get_xdata(), fit.coef[1:])
    close([bar[:, 0] for bar in ax.collections[0].get_segments()], np.asarray(fit.confint())[[1, 3]])
    monkeypatch.undo()
    saturated = lw.plots.coefficients(lw.ols([[1, 0], [2, 5], [4, 1]], [1, 3, 2]))
    assert not saturated.collections[0].get_segments()
    assert np.isfinite(saturated.lines[1].get_xdata()).all()
    pyplot.close("all")


def test_too_many_cells_of_cohorts_point_to_the_event_plot():
    fit = lw.ols(
        "y ~ sunab(cohort, period) | unit + period", FRAME.assign(cohort=np.take([4, 8, 12, 99], FRAME.unit % 4))
    )
    with pytest.raises(lw.LeastwiseError, match=r"use lw\.plots\.event"):
        lw.plots.coefficients(fit)
    assert lw.plots.event(fit, ax=Figure().subplots()).lines
