"""The Python that makes a fit again."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from leastwise.data.sources.files import Files
from leastwise.results.fit import Fit
from leastwise.results.ols import OLSFit
from leastwise.results.ridge import RidgeFit


def python_call(fit: Fit, files: Files | None) -> str:
    design, lines = fit.design, ["import leastwise as lw", ""]
    first, data = ("X", "y") if design.form != "formula" else (repr(fit.formula), "data")
    rows = "data" if design.form == "formula" else "X, y"
    if files:
        names = [os.path.basename(file.name) for file in files.files]
        options = "".join(
            f", {key}={value!r}"
            for key in ("separator", "decimal", "dates", "sheet", "encoding")
            if (value := getattr(files, key))
        )
        paths = repr(names[0]) if len(names) == 1 else repr(names) if len(names) <= 20 else "paths"
        lines.append(f"{rows.split(',')[0]} = lw.read({paths}{options})")
    keywords = "".join(f", {key}={value}" for key, value in _keywords(fit))
    lines.append(f"fit = lw.{'ols' if isinstance(fit, OLSFit) else 'ridge'}({first}, {data}{keywords})")
    lines.append(f"fit.report({rows}, 'report.html'{', weights=weights' * (design.weights in design.given)})")
    return "\n".join(lines)


def _keywords(fit: Fit) -> Iterator[tuple[str, str]]:
    design = fit.design
    for key, column in (
        ("weights", design.weights),
        ("cluster" if isinstance(fit, OLSFit) else "folds", design.groups),
    ):
        if column:
            yield key, key if column in design.given else repr(column)
    chosen: dict[str, tuple[Any, Any]] = {
        "weight_kind": (design.weight_kind, "precision"),
        "intercept": (fit.has_intercept or design.form == "formula", True),
    }
    if isinstance(fit, OLSFit):
        chosen |= {"cov": (fit.cov, "classical"), "sigma2": (fit.sigma2, None)}
    elif isinstance(fit, RidgeFit):
        chosen |= _ridge_choices(fit)
    yield from ((key, repr(value)) for key, (value, default) in chosen.items() if value != default)


def _ridge_choices(fit: RidgeFit) -> dict[str, tuple[Any, Any]]:
    ridge, names = fit.ridge, fit.coding.column_names()
    curve, dealer = ridge.curve, ridge.dealer
    return {
        "alpha": (fit.alpha if curve is None else None if ridge.own_grid else curve.alphas.tolist(), None),
        "standardize": (fit.standardize, True),
        "penalize_intercept": (ridge.penalty.penalize_intercept, False),
        "unpenalized": ([names[k] for k in ridge.penalty.unpenalized], []),
        "cv": (dealer.folds if dealer else curve.method if curve and curve.method != "kfold" else 10, 10),
        "rule": (ridge.rule, "min"),
        "seed": (dealer.seed if dealer else 0, 0),
    }
