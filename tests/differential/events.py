"""sunab() against dummies made by hand, over codings of the cohort, sources, weights, references and effects."""

import tempfile
from pathlib import Path

import numpy as np

import leastwise as lw
from tests.naive_events import figures, panel, sun_abraham
from tests.support import close


def compare_events(seed):
    random = np.random.default_rng([seed, 25])

    def pick(*choices):
        return choices[random.integers(len(choices))]

    frame = panel(seed, units=48, share=pick(1.0, 0.9))
    references = pick((-1,), (-2,), (-1, -2))
    weights = pick(None, "w")
    expected = sun_abraham(frame, references, weights)
    frame["cohort"] = frame.cohort.fillna(pick(np.nan, 0, -1, 10_000, np.inf))
    ref = f"ref = c({', '.join(map(str, references))})"
    term = f"sunab(cohort, year, {ref})"
    if len(frame) == 48 * 8:  # a missing row could hide a unit's start
        term = pick(term, f"sunab(post, year, {ref}, unit = id)")
    formula = f"y ~ {term} + x {pick('| id + year', '+ factor(year) | id', '+ factor(id) + factor(year)')}"
    options = {"weights": weights, "impute": pick(False, True)}
    with tempfile.TemporaryDirectory() as name:
        route = pick("frame", "file", "summaries")
        frame.to_csv(Path(name) / "panel.csv", index=False)
        file = lw.read(Path(name) / "panel.csv", as_is=True)  # or it would ask whether a code means missing
        if route == "summaries" and "unit" not in term:
            halves = (frame[frame.cohort == 2003], frame[frame.cohort != 2003])
            first, second = (lw.summarize(formula, half, **options) for half in halves)
            fit = lw.ols(first + second)
        else:
            fit = lw.ols(formula, frame if route == "frame" else file, **options)
        fit.save(Path(name) / "fit.json")
        for actual, right in zip(figures(lw.load(Path(name) / "fit.json")), expected, strict=True):
            close(actual, right, 1e-8, 1e-10)
