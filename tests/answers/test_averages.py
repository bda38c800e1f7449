"""What means and slopes average over: nested levels, fixed effects, weights, and the rows."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise import plots
from tests.support import CASES, close, mixed_frame

FRAME = mixed_frame(200)


def case(name):
    return pd.read_csv(CASES / "answers" / f"{name}.csv")


@pytest.mark.parametrize("terms", ["feed + zone/site", "feed + zone + site", "site + zone + feed"])
def test_nested_levels_average_over_those_that_occur(terms):
    frame = case("nested")
    fit = lw.ols(f"y ~ {terms}", frame)
    # The design is balanced, so these are plain means: of each zone's sites, and then of the two zones.
    cells = frame.groupby(["zone", "site"]).y.mean().groupby("zone").mean()
    gaps = frame.groupby("feed").y.mean() - frame.y.mean()
    close(fit.means(frame, "zone")["estimate"], cells)
    close(fit.means(frame, "feed")["estimate"], cells.mean() + gaps)
    close(fit.means(frame, "zone")["se"], fit.sigma / np.sqrt([12, 18]))
    close([*cells, *cells.mean() + gaps], [2.500, 0.477, 1.044, 1.932], atol=5e-4)  # as emmeans has them


def test_means_of_an_absorbed_factor_are_not_made_up():
    frame = case("regions")
    close(lw.ols("y ~ x:region + region", frame).means(frame, "region")["estimate"], [4.4, 24.1, 44.7], atol=0.05)
    fit = lw.ols("y ~ x:region | region", frame)
    for table in (fit.means(frame, "region"), fit.pairs(frame, "region"), fit.slopes(frame, "region")):
        assert np.isnan(table["estimate"]).all()
        assert "fit dummies in their place" in " ".join(str(table).split())
    close(fit.slopes(frame, "x", by="region")["estimate"], fit.coef)
    with pytest.raises(lw.LeastwiseError, match="cannot estimate any point"):
        plots.effect(fit, frame, "region")


@pytest.mark.slow
def test_nor_are_those_of_columns_that_the_effects_take_in():
    frame = case("did")
    fit = lw.ols("y ~ treated:post | firm + year", frame)
    cells = fit.means(frame, ["treated", "post"], at={"treated": [0, 1], "post": [0, 1]})
    assert set(cells["note"]) == {"not estimable"}


def test_weights_count_in_an_average_slope():
    frame = case("weighted-slopes")
    fit = lw.ols("y ~ g * x", frame)
    by_row = fit["x"].coef + fit["gb:x"].coef * (frame.g == "b")
    close(fit.slopes(frame, "x")["estimate"], [by_row.mean()])
    close(fit.slopes(frame, "x", weights="w")["estimate"], [np.average(by_row, weights=frame.w)])
    close(np.average(by_row, weights=frame.w), 4.56697, atol=5e-6)


@pytest.mark.parametrize(("kind", "counts"), [("precision", False), ("frequency", True), ("sampling", True)])
def test_a_fits_weights_count_if_they_say_how_many_a_row_stands_for(kind, counts):
    frame = case("weighted-slopes")
    fit = lw.ols("y ~ g * x", frame, weights="w", weight_kind=kind)
    by_row = fit["x"].coef + fit["gb:x"].coef * (frame.g == "b")
    close(fit.slopes(frame, "x")["estimate"], [np.average(by_row, weights=frame.w if counts else None)])


@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, {"cluster": np.arange(200) % 20}])
def test_the_slope_of_a_factor_is_its_average_contrast_over_the_rows(options):
    fit = lw.ols("y ~ g * (h + x)", FRAME, **options)
    table = fit.slopes(FRAME, "g")
    assert list(table["contrast"]) == ["b - a", "c - a"]
    for row, level in enumerate("bc"):
        close(table["estimate"][row], np.mean(fit.predict(FRAME.assign(g=level)) - fit.predict(FRAME.assign(g="a"))))
        right = fit.estimate(f"g{level} + {(FRAME.h == 'v').mean()} * g{level}:hv + {FRAME.x.mean()} * g{level}:x")
        close([table["se"][row], table["p"][row]], [right["se"][0], right["p"][0]])


def test_the_slope_of_a_factor_within_groups():
    fit = lw.ols("y ~ h * g * x", FRAME)
    gaps = fit.predict(FRAME.assign(h="v")) - fit.predict(FRAME.assign(h="u"))
    close(fit.slopes(FRAME, "h", by="g")["estimate"], pd.Series(gaps).groupby(FRAME.g).mean())
