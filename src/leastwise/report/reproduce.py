"""The Python that makes a fit again."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from leastwise.access import parts_of
from leastwise.design.roles import Role
from leastwise.design.spec import Spec
from leastwise.model.fit import Fit
from leastwise.sources.files import Files
from leastwise.sources.options import ends_with

_MOST_NAMES = 20


def python_call(fit: Fit, files: Files | None, **wishes: object) -> str:
    """`wishes` are the keywords of the report itself."""
    spec = parts_of(fit).layout.spec
    has_formula = spec.form == "formula"
    rows = "data" if has_formula else "X, y"
    lines = ["import leastwise as lw", ""]
    if files:
        lines.append(f"{'data' if has_formula else 'X'} = {_read_call(files)}")
    arguments = [repr(fit.formula), rows] if has_formula else [rows]
    arguments += _shared_keywords(spec)
    own = fit.describe().call()
    arguments += [f"{key}={value!r}" for key, value in own.keywords.items()]
    call = f"fit = {own.function}({', '.join(arguments)})"
    weights = ", weights=weights" if spec.roles.weights and spec.roles.weights.is_given else ""
    given = "".join(f", {key}={value!r}" for key, value in wishes.items() if value is not None)
    return "\n".join([*lines, call, f"fit.report({rows}, 'report.html'{weights}{given})"])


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
    if len(names) == 1:
        arguments = [repr(names[0])]
    elif len(names) <= _MOST_NAMES:
        arguments = [repr(names)]
    else:
        arguments = ["paths"]
    for key, given in files.options.given().items():
        value = tuple(map(short_skip, given)) if key == "skip" else given
        if isinstance(value, tuple):
            value = value[0] if key == "dates" and len(value) == 1 else list(value)
        arguments.append(f"{key}={value!r}")
    return f"lw.read({', '.join(arguments)})"


def _shared_keywords(spec: Spec) -> Iterator[str]:
    """Those that any estimator may have been given. An array is named after its keyword."""
    roles = spec.roles
    by_keyword = {"weights": roles.weights, "cluster": roles.clusters, "folds": roles.folds, "time": roles.time}
    for key, role in by_keyword.items():
        if role and key == "cluster" and roles.second_clusters:
            yield f"cluster=[{_value(role, key)}, {_value(roles.second_clusters, 'second_cluster')}]"
        elif role:
            yield f"{key}={_value(role, key)}"
    if spec.where:
        yield f"where={spec.where.text!r}"
    if not roles.weights_are_precisions:
        yield f"weight_kind={roles.weight_kind!r}"
    if not spec.has_intercept and spec.form != "formula":
        yield "intercept=False"


def _value(role: Role, array_name: str) -> str:
    return array_name if role.is_given else repr(role.column)
