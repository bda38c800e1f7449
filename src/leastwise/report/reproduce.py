"""The Python that makes a fit again."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from leastwise.data.sources.files import Files
from leastwise.data.sources.options import ends_with
from leastwise.results.fit import Fit
from leastwise.results.ols import OLSFit
from leastwise.results.ridge import RidgeFit

_MOST_NAMES = 20


def python_call(fit: Fit, files: Files | None) -> str:
    design, lines = fit.design, ["import leastwise as lw", ""]
    first, data = ("X", "y") if design.form != "formula" else (repr(fit.formula), "data")
    rows = "data" if design.form == "formula" else "X, y"
    if files:
        lines.append(f"{rows.split(',')[0]} = {_read_call(files)}")
    keywords = "".join(f", {key}={value}" for key, value in _keywords(fit))
    lines.append(f"fit = lw.{'ols' if isinstance(fit, OLSFit) else 'ridge'}({first}, {data}{keywords})")
    lines.append(f"fit.report({rows}, 'report.html'{', weights=weights' * (design.weights in design.given)})")
    return "\n".join(lines)


def _read_call(files: Files) -> str:
    """Paths are given from the folder that holds them all, since a report should not show where its author works."""
    paths = [os.path.abspath(os.path.expanduser(name)) for name in files.given]
    folder = Path(os.path.commonpath([os.path.dirname(path) for path in paths]))
    while re.search(r"[*?\[=]", folder.name) or glob.has_magic(str(folder.parent)):  # part of a pattern, or a key
        folder = folder.parent

    def short(name: str) -> str:
        return os.path.relpath(os.path.expanduser(name), folder) if Path(name).name != name else name

    def short_skip(entry: int | str) -> int | str:
        name, _, lines = str(entry).rpartition(":")
        whole = [file.name for file in files.files if name and ends_with(file.name, name)]
        return f"{min(name, short(whole[0]), key=len)}:{lines}" if whole else entry

    names = [os.path.relpath(path, folder) for path in paths]
    arguments = [repr(names[0]) if len(names) == 1 else repr(names) if len(names) <= _MOST_NAMES else "paths"]
    for key, value in files.options.given().items():
        if key == "skip":
            value = tuple(map(short_skip, value))
        if isinstance(value, tuple):
            value = value[0] if key == "dates" and len(value) == 1 else list(value)
        arguments.append(f"{key}={value!r}")
    return f"lw.read({', '.join(arguments)})"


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
