"""Event studies against fixest, on a small panel and a large one."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.harness import against, heading, ms, race, row
from benchmarks.panels import Fixest

YEARS = 10
FORMULAS = ("y ~ i(year, x2, ref = 4) + x1 | worker + year", "y ~ sunab(x3, year) + x1 | worker + year")


def panel(workers):
    """x2 marks the treated workers, and x3 is the cohort: one of five years, or never. A firm has up to 10 workers."""
    random = np.random.default_rng(0)
    worker, year = np.divmod(np.arange(workers * YEARS), YEARS)
    cohort = np.array([3, 4, 5, 6, 7, 10_000, 10_000])[worker % 7]
    x1 = random.normal(size=len(year))
    y = x1 + np.maximum(year - cohort + 1, 0) + random.normal(size=len(year))
    firm = worker // min(workers // 50, 10)
    return pd.DataFrame(
        {"x1": x1, "x2": cohort < YEARS, "x3": cohort, "y": y, "worker": worker, "year": year, "f": firm}
    )


def ours(formula, frame, cov="HC1"):
    """The effects by period, the slope and their standard errors, sorted, since fixest has another order."""
    fit = lw.ols(formula, frame, cluster="f", cov=cov)
    table = fit.event_study()
    is_estimated = table["estimate"] != 0
    slope = fit.terms.index("x1")
    return sorted([*table["estimate"][is_estimated], fit.coef[slope], *table["se"][is_estimated], fit.se[slope]])


def main():
    heading("An event study with clustered errors, in ms", "rows", "term", "leastwise", "fixest", "leastwise with CR2")
    for workers in (50, 50_000):
        frame = panel(workers)
        with tempfile.TemporaryDirectory() as name:
            fixest = Fixest(frame, Path(name))
            for formula in FORMULAS:
                contenders = {"leastwise": lambda formula=formula, frame=frame: ours(formula, frame)}
                if fixest.is_ready:
                    contenders["fixest"] = lambda formula=formula, fixest=fixest: sorted(
                        map(float, fixest.fit(formula, "firm"))
                    )
                contenders["CR2"] = lambda formula=formula, frame=frame: ours(formula, frame, "CR2")
                best = race(contenders, rounds=2, repeat=1 if workers > 50 else 10, rtol=1e-7, unchecked=["CR2"])
                term = formula.split()[2].partition("(")[0]
                row(f"{len(frame):,}", f"{term}()", ms(best["leastwise"]), against(best, "fixest"), ms(best["CR2"]))
            fixest.close()
