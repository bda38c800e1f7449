"""What every engine must agree with memory on."""

import importlib.util
import os
import shutil

import numpy as np
import pytest

import leastwise as lw
from tests.support import close, mixed_frame

FRAME = mixed_frame(400).sort_values("g", ascending=False, ignore_index=True)
FRAME.loc[[7, 300], "x"] = np.nan
FRAME["day"] = [f"day {k * 7 % 31}" for k in range(len(FRAME))]
FORMULA = "y ~ x * g + poly(z, 2) + h"
CURVED = "y ~ ns(x, df = 4) + cut(z, 3) + g + offset(w)"


def require(module, program=None):
    """Skip without the engine, except in CI, which must have it."""
    if not os.environ.get("CI") and not (importlib.util.find_spec(module) and (not program or shutil.which(program))):
        pytest.skip(f"needs {module}{f' and {program}' * bool(program)}", allow_module_level=True)


def figures(data):
    fit = lw.ols(FORMULA, data, weights="w", cov="HC3")
    ridge = lw.ridge("y ~ x * g", data, folds="fold")
    clustered, left_out = lw.ols("y ~ x + g", data, cluster="fold", cv=3), lw.ridge("y ~ x + z", data, cv="loo")
    panel = lw.ols("y ~ x + z | day + h", data, cluster="day:h", weights="w", weight_kind="sampling")
    sloped = lw.ols("y ~ x | day[z] + h", data, weights="w", cov="HC1")
    curved = lw.ols(CURVED, data, where="g != 'c' & (z > 2 | x > 5)", cov="HC1")
    imputed = lw.ridge("y ~ x * g", data, folds="fold", impute=True)
    of_curved = [*curved.coef, *curved.se, curved.n_excluded]
    return [
        *fit.pairs(data, "g")["se"],
        *fit.slopes(data, "z", by="fold")["estimate"],
        *of_curved,
        *fit.coef,
        *fit.se,
        fit.n_dropped,
        *ridge.cv["mse"],
        *ridge.coef,
        *imputed.cv["mse"],
        *imputed.coef,
        *clustered.se,
        *clustered.p,
        clustered.f_p,
        clustered.mse,
        *panel.se,
        *panel.p,
        *sloped.se,
        *left_out.cv["mse"],
        *np.ravel(left_out.interval(FRAME[:5])),
    ]


def assert_agrees(data):
    close(figures(data), figures(FRAME), 1e-10)


def figures_in_time(data):
    """Those without a column of times rest on the order of the partitions."""
    fits = [
        lw.ols("y ~ x + g", data, cov="HAC", lags=9, cv="forward", gap=3, weights="w"),
        lw.ols("y ~ x + z", data, cov="HAC", cv="forward", time="day"),
        lw.ols("y ~ x + z", data, cov="HAC"),
    ]
    two_way = lw.ols("y ~ x + z", data, cluster=["fold", "day"])
    check = fits[1].check(data)["autocorrelation"]
    in_row_order = [each.value for each in lw.ols("y ~ factor(fold) + g", data, weights="w").check(data)]
    return [*fits[0].se, *fits[1].se, *fits[2].p, fits[0].mse, fits[1].mse, *two_way.se, check.value, *in_row_order]


def assert_agrees_in_time(data):
    close(figures_in_time(data), figures_in_time(FRAME), 1e-10)


def assert_handles_the_rest(data, tmp_path):
    fit = lw.ridge("y ~ z + g", data)
    close(fit.mse, lw.ridge("y ~ z + g", FRAME).mse, 0.03)
    close(fit.score(data), fit.r2)
    parts = fit.contributions(data)
    parts = parts.toPandas() if hasattr(parts, "toPandas") else parts.compute()
    close(np.sort(parts.iloc[:, -3:].sum(axis=1)), np.sort(fit.predict(FRAME)))
    fit.report(data, tmp_path / "r.html")
    assert "400 rows" in (tmp_path / "r.html").read_text()
    with pytest.raises(lw.LeastwiseError, match=r"'log\(fold\)' has no finite value at row \d+ .* in partition"):
        lw.ols("y ~ log(fold)", data)
    with pytest.raises(lw.LeastwiseError, match="bring every row"):
        fit.influence(data)
