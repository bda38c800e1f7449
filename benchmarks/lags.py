"""Three lags on the panel of `panels`, against fixest."""

import tempfile
from pathlib import Path

import leastwise as lw
from benchmarks.harness import against, heading, ms, race, row
from benchmarks.panels import Fixest, panel


def ours(frame):
    fit = lw.ols("y ~ lag(x1, 1:3) | worker + year", frame, unit="worker", time="year")
    return [*fit.coef, *fit.se]


def main():
    heading("y ~ lag(x1, 1:3) | worker + year, in ms", "rows", "order", "leastwise", "fixest")
    whole = panel(0)
    for frame, order in (
        (whole[:1_000], "sorted"),
        (whole, "sorted"),
        (whole.sample(frac=1, random_state=0), "random"),
    ):
        with tempfile.TemporaryDirectory() as name:
            fixest = Fixest(frame, Path(name))
            contenders = {"leastwise": lambda frame=frame: ours(frame)}
            if fixest.is_ready:
                contenders["fixest"] = lambda fixest=fixest: fixest.fit("y ~ l(x1, 1:3) | worker + year", None)
            best = race(contenders, rounds=3, rtol=1e-7)
            fixest.close()
        row(f"{len(frame):,}", order, ms(best["leastwise"]), against(best, "fixest"))
