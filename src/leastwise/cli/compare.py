"""The command compare, which sets saved models side by side."""

from __future__ import annotations

import csv
import re
import sys
from typing import Any

import leastwise as lw
from leastwise.cli.options import CompareOptions
from leastwise.errors import LeastwiseError, one_of, printable, quoted
from leastwise.model.fit import Fit
from leastwise.render import files, formats

# The first = that is outside brackets ends a name such as factor(t, ref=5).
_NAMED = re.compile(r"((?:[^=(]|\((?:[^()]|\([^()]*\))*\))+)=(.*)", re.DOTALL)


def run(options: CompareOptions) -> None:
    """Print the table, or write it to a file."""
    path = None if options.output == "-" else options.output
    if path is not None and options.style:
        raise LeastwiseError("The extension of --output chooses the format, so leave --format out.")
    style = files.style_of(path) if path is not None else options.style or "text"
    if path is None:
        one_of("--format", style, (*formats.ESCAPES, "csv"))
        if sys.stdout is None:
            raise LeastwiseError("Standard output is closed, so the table would be lost. Write it with --output.")
    for model in options.models:
        lw.read(model).refuse_as_output("/dev/stdout" if path is None else path)
    comparison = lw.compare(*map(_load, options.models), **_keywords(options))
    layout: dict[str, Any] = {"caption": options.caption, "label": options.label, "booktabs": options.booktabs}
    if path is not None:
        try:
            comparison.save(path, **layout)
        except ImportError as error:
            raise LeastwiseError(str(error)) from None
    elif style == "text" and not any(layout.values()):
        print(comparison)
    else:
        sys.stdout.buffer.write(files.contents(comparison, style, **layout))


def _load(path: str) -> Fit:
    fit = lw.load(path)
    if not isinstance(fit, Fit):
        raise LeastwiseError(f"{printable(path)} does not hold one fitted model. Fit and save each model by itself.")
    return fit


def _keywords(options: CompareOptions) -> dict[str, Any]:
    marked = _named("--latex-labels", options.latex_labels)
    plain = _named("--labels", options.labels)
    rows = _named("--rows", options.rows)
    return {
        "names": options.names,
        "keep": options.keep,
        "labels": plain | {name: lw.Latex(source, plain.get(name)) for name, source in marked.items()},
        "stars": options.stars if options.stars_at is None else _thresholds(options.stars_at),
        "digits": options.digits,
        "stats": options.stats and [name for text in options.stats for name in _cells(text)],
        "rows": {name: _cells(text) or None for name, text in rows.items()},
        "notes": options.notes,
        "replace_notes": options.replace_notes,
    }


def _named(flag: str, texts: list[str] | None) -> dict[str, str]:
    values = {}
    for text in texts or ():
        found = _NAMED.fullmatch(text)
        if not found:
            raise LeastwiseError(f"{flag} is {quoted(text)}. Give a name, then = and its text.")
        values[found[1].strip()] = found[2].strip()
    return values


def _cells(text: str) -> list[str]:
    """Split at commas, as a line of CSV, so that a cell in double quotes may hold one."""
    return [cell.strip() for cell in next(csv.reader([printable(text)], skipinitialspace=True))]


def _thresholds(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise LeastwiseError(f"--stars-at is {quoted(text)}. Give p-values, such as 0.1,0.05,0.01.") from None
