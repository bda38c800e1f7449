"""The Python that makes a fit again."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from leastwise.estimators.validation.schemes import KFold, LeaveOneOut
from leastwise.results.fit import Fit
from leastwise.results.ols import OLSFit
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit
from leastwise.sources.files import Files
from leastwise.sources.options import ends_with

_MOST_NAMES = 20


def python_call(fit: Fit, files: Files | None) -> str:
    spec = parts_of(fit).layout.spec
    has_formula = spec.form == "formula"
    rows = "data" if has_formula else "X, y"
    lines = ["import leastwise as lw", ""]
    if files:
        lines.append(f"{'data' if has_formula else 'X'} = {_read_call(files)}")
    arguments = [repr(fit.formula), rows] if has_formula else [rows]
    arguments += [f"{key}={value}" for key, value in _keywords(fit)]
    call = f"fit = lw.{'ols' if isinstance(fit, OLSFit) else 'ridge'}({', '.join(arguments)})"
    if (
        isinstance(fit, OLSFit)
        and (held_out := parts_of(fit).held_out)
        and isinstance(held_out.scheme, KFold)
        and not spec.roles.folds
    ):
        call += "  # add seed= if you gave one"
    weights = ", weights=weights" if spec.roles.weights and spec.roles.weights.is_given else ""
    return "\n".join([*lines, call, f"fit.report({rows}, 'report.html'{weights})"])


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
    spec = parts_of(fit).layout.spec
    for key, role in {"weights": spec.roles.weights, "cluster": spec.roles.clusters, "folds": spec.roles.folds}.items():
        if role:
            yield key, key if role.is_given else repr(role.column)
    chosen: dict[str, tuple[Any, Any]] = {
        "weight_kind": (spec.roles.weight_kind, "precision"),
        "intercept": (fit.has_intercept or spec.form == "formula", True),
    }
    if isinstance(fit, OLSFit):
        chosen |= {"cov": (fit.cov, "classical"), "sigma2": (fit.sigma2, None)}
        if (held_out := parts_of(fit).held_out) and not spec.roles.folds:
            chosen["cv"] = ("loo" if isinstance(held_out.scheme, LeaveOneOut) else held_out.folds, None)
    elif isinstance(fit, RidgeFit):
        chosen |= _ridge_choices(fit)
    yield from ((key, repr(value)) for key, (value, default) in chosen.items() if value != default)


def _ridge_choices(fit: RidgeFit) -> dict[str, tuple[Any, Any]]:
    """Each keyword's value and its default."""
    ridge = parts_of(fit).ridge
    selection = ridge.selection
    names = parts_of(fit).layout.names
    alpha: Any = fit.alpha
    if selection.is_tuned and selection.curve:
        alpha = None if selection.own_grid else selection.curve.alphas.tolist()
    choices: dict[str, tuple[Any, Any]] = {
        "alpha": (alpha, None),
        "standardize": (fit.standardize, True),
        "penalize_intercept": (ridge.penalty.penalize_intercept, False),
        "unpenalized": ([names[k] for k in ridge.penalty.unpenalized], []),
        "rule": (selection.rule.value, "min"),
    }
    if selection.random_folds:
        choices["cv"] = (selection.random_folds.count, 10 if selection.is_tuned else None)
        choices["seed"] = (selection.random_folds.seed, 0)
    elif selection.curve and not isinstance(selection.curve.scheme, KFold):
        choices["cv"] = ("loo" if selection.is_held_out else "gcv", None)
    return choices
