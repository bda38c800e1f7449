"""Two-stage least squares against fixest, on the panel of `panels` and on its first rows. Both give diagnostics."""

import tempfile
from functools import partial
from pathlib import Path

import leastwise as lw
from benchmarks.harness import against, heading, ms, race, row
from benchmarks.panels import ROWS, Fixest, panel

FORMULAS = ("y ~ x1 | x2 ~ x3", "y ~ x1 | worker + year | x2 ~ x3", "y ~ x1 | worker + year + firm | x2 ~ x3")
FEW_ROWS = 1_000


def ours(formula, frame, cluster):
    """The estimates and their errors, in fixest's order: any intercept, the endogenous term, and the control."""
    fit = lw.iv(formula, frame, cluster=cluster, cov="HC1" if cluster else None)
    order = [*range(fit.has_intercept), -1, -2]
    return [*fit.coef[order], *fit.se[order]]


def main():
    whole = panel(0)
    ours(FORMULAS[-1], whole[:50_000], "firm")  # compiles
    heading("Two-stage least squares, in ms", "rows", "formula", "errors", "leastwise", "fixest")
    for rows, formulas in ((ROWS, FORMULAS), (FEW_ROWS, FORMULAS[:2])):
        frame = whole[:rows]
        with tempfile.TemporaryDirectory() as name:
            fixest = Fixest(frame, Path(name))
            for formula in formulas:
                for cluster in (None, "firm"):
                    contenders = {"leastwise": partial(ours, formula, frame, cluster)}
                    if fixest.is_ready:
                        contenders["fixest"] = partial(fixest.fit, formula, cluster)
                    best = race(contenders, rounds=2, repeat=1 if rows == ROWS else 10, rtol=1e-7)
                    cells = (formula.replace("|", "\\|"), "clustered" if cluster else "classical")
                    row(f"{rows:,}", *cells, ms(best["leastwise"]), against(best, "fixest"))
            fixest.close()
