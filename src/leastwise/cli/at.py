"""The option --at: the values that it gives, and the predictions for their combinations."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.access import parts_of
from leastwise.errors import LeastwiseError, LeastwiseWarning, quoted
from leastwise.model import notes
from leastwise.model.fit import Fit
from leastwise.model.predictor import back_transform
from leastwise.passes.binding import unused_name
from leastwise.passes.new_rows import one_row
from leastwise.render.table import Table

MAX_COMBINATIONS = 10_000


def values_by_column(settings: list[str] | None) -> dict[str, list[str]]:
    """The values of each column, from settings of the form COL=VALUE. A name may be in backticks, as in a formula."""
    values = defaultdict(list)
    for setting in settings or ():
        column, sign, value = (part.strip() for part in setting.partition("="))
        if not (sign and value):
            raise LeastwiseError(f"--at is {quoted(setting)}. Give a column with its value, as in --at x=7.")
        values[column[1:-1] if column.startswith("`") and column.endswith("`") else column].append(value)
    return dict(values)


def combinations(by_column: dict[str, list[str]]) -> list[dict[str, str]]:
    """A row for each combination of the values, and none if there are none. The last column varies fastest."""
    count = math.prod(map(len, by_column.values()))
    if count > MAX_COMBINATIONS:
        raise LeastwiseError(
            f"The values of --at make {count:,} rows, and the limit is {MAX_COMBINATIONS:,}. "
            "Put the rows in a file, and use --save and leastwise predict."
        )
    return [dict(zip(by_column, values, strict=True)) for values in product(*by_column.values())] if by_column else []


def predictions(fit: Fit, at: list[dict[str, str]], level: float, scale: str) -> Table:
    """The prediction for each row, with each kind of interval that the fit can give, after the columns that vary."""
    layout = parts_of(fit).layout
    typed = [one_row(layout, row) for row in at]
    given = {name: [row[name] for row in at] for name in at[0]}
    rows = {name: _joined(name, [row[name] for row in typed]) for name in given}
    columns = {"fit": fit.predict(rows, scale=scale)}
    remarks = notes.about_predictions([layout], scale)
    undo = back_transform(parts_of(fit), scale)
    centre = "median" if undo and not undo.is_affine else "mean"
    one = "one new row of weight 1" if layout.spec.roles.has_precisions else "one new row"
    for kind, prefix, subject in (("confidence", centre, f"the {centre} of such rows"), ("prediction", "row", one)):
        with suppress(LeastwiseError), warnings.catch_warnings():
            warnings.simplefilter("ignore", LeastwiseWarning)  # `predict` has given them
            bounds = fit.interval(rows, kind, level, weights=1 if kind == "prediction" else None, scale=scale)
            columns |= {f"{prefix}_lower": bounds["lower"], f"{prefix}_upper": bounds["upper"]}
            remarks.append(f"{prefix}_lower to {prefix}_upper is the {100 * level:g}% {kind} interval, for {subject}.")
    keys = {
        unused_name(name, columns): rows[name] if rows[name].dtype.kind == "f" else texts
        for name, texts in given.items()
        if len(set(texts)) > 1
    }
    return Table(keys | columns, remarks, keys=max(len(keys), 1))


def _joined(name: str, cells: list[NDArray[Any]]) -> NDArray[Any]:
    if len({cell.dtype.kind for cell in cells}) > 1:
        raise LeastwiseError(f"--at gives {quoted(name)} values both with and without a zone or unit. Write all alike.")
    return np.concatenate(cells)
