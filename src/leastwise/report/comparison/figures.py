"""A comparison's numbers, before they are rounded or laid out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import asdict, fields

import numpy as np

from leastwise.errors import listing
from leastwise.least_squares.nested_tests import NestedTest
from leastwise.model.description import Description
from leastwise.model.notes import about_coefficients
from leastwise.render.markup import degrees, p_value
from leastwise.render.table import Table
from leastwise.report.comparison.result import TERM, ComparisonParts

Models = dict[str, Description]  # by their names in the comparison
Figures = dict[str, list[float]]  # each with a value for every model


def described(comparison: ComparisonParts) -> Models:
    return {name: fit.describe() for name, fit in comparison.fits.items()}


def every_term(comparison: ComparisonParts) -> list[str]:
    return list(dict.fromkeys(term for terms in comparison.rows.values() for term in terms))


def about_estimates(comparison: ComparisonParts, shown: Collection[str]) -> Iterator[str]:
    """The notes that qualify the coefficients in these rows. One that several models share is given once."""
    names_by_note = defaultdict(list)
    for name, model in described(comparison).items():
        terms = [term for term, row in zip(model.fit.terms, comparison.rows[name], strict=True) if row in shown]
        for note in about_coefficients(model, terms):
            names_by_note[note].append(name)
    return (f"In {listing(names, len(names))}: {note}" for note, names in names_by_note.items())


def coefficients(comparison: ComparisonParts) -> Table:
    terms = every_term(comparison)
    columns = {}
    for name, fit in comparison.fits.items():
        own = dict(zip(comparison.rows[name], fit.coef, strict=True))
        columns[name] = [own.get(term, np.nan) for term in terms]
    return Table({TERM: terms} | columns, list(about_estimates(comparison, terms)), blank=True)


def models(comparison: ComparisonParts) -> Table:
    counts = {"model": list(comparison.fits), "n": [fit.n for fit in comparison.fits.values()]}
    formats = {"df_resid": degrees, "df": degrees, "p": p_value}
    return Table(counts | _of_each(described(comparison)) | _tests(comparison), formats=formats, blank=True)


def _of_each(descriptions: Models) -> Figures:
    rows = []
    for model in descriptions.values():
        common = {"df_resid": float(model.parts.estimate.df_resid), "rss": model.fit.rss, "r2": model.fit.r2}
        rows.append(common | model.criteria())
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name, np.nan) for row in rows] for name in names}


def _tests(comparison: ComparisonParts) -> Figures:
    """Each against the model before, so the first model has none."""
    rows = [asdict(test) if isinstance(test, NestedTest) else {} for test in (None, *comparison.tests)]
    return {field.name: [row.get(field.name, np.nan) for row in rows] for field in fields(NestedTest)}
