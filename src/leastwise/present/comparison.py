"""The tables of a comparison, and what printing it shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, fields

import numpy as np

from leastwise.design.structure import Structure
from leastwise.errors import listing
from leastwise.inference.comparison import NestedTest, NoTest
from leastwise.present.description import Description
from leastwise.present.document import Bullets, Document, Part
from leastwise.present.markup import degrees, number, p_value
from leastwise.present.notes import about_confounding
from leastwise.results.comparison import ComparisonParts
from leastwise.results.table import Table

Models = dict[str, Description]  # by label: (1), (2), ...
Figures = dict[str, list[float]]  # each with a value for every model

_FORMATS = {"df_resid": degrees, "df": degrees, "p": p_value}
_REASONS = {
    NoTest.NOT_LEAST_SQUARES: "{method} has none. Compare held-out errors, measured with the same cv= or folds=.",
    NoTest.NOT_NESTED: "neither is a smaller case of the other. Compare their AIC.",
    NoTest.SAME_FIT: "they have the same fitted values.",
    NoTest.NOT_CLASSICAL: "it needs classical errors. Test the added terms with the larger fit's test().",
}


def coefficients(comparison: ComparisonParts) -> Table:
    described = _described(comparison)
    terms = _every_term(described)
    columns = {}
    for label, model in described.items():
        own = dict(zip(model.fit.terms, model.fit.coef, strict=True))
        columns[label] = [own.get(term, np.nan) for term in terms]
    return Table({"term": terms} | columns, blank=True)


def models(comparison: ComparisonParts) -> Table:
    described = _described(comparison)
    return Table({"model": list(described)} | _figures(described) | _tests(comparison), formats=_FORMATS, blank=True)


def document(comparison: ComparisonParts) -> Document:
    described = _described(comparison)
    titles = tuple(f"{label} {model.model}; {model.variant}" for label, model in described.items())
    figures = _figures(described)
    figures["rss"] = [0.0 if model.parts.is_perfect else model.fit.rss for model in described.values()]
    sections: list[Part] = [Bullets(titles), _with_errors(described), _by_model(described, figures)]
    if any(isinstance(test, NestedTest) for test in comparison.tests):
        sections.append(_by_model(described, _tests(comparison)))
    sections += [*_held_out(described), *_untested(comparison, described), *_caveats(described)]
    return Document(tuple(sections))


def _described(comparison: ComparisonParts) -> Models:
    return {f"({k})": fit.describe() for k, fit in enumerate(comparison.fits, 1)}


def _every_term(described: Models) -> list[str]:
    return list(dict.fromkeys(term for model in described.values() for term in model.fit.terms))


def _figures(described: Models) -> Figures:
    rows = []
    for model in described.values():
        common = {"df_resid": float(model.parts.estimate.df_resid), "rss": model.fit.rss, "r2": model.fit.r2}
        rows.append(common | model.criteria())
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name, np.nan) for row in rows] for name in names}


def _tests(comparison: ComparisonParts) -> Figures:
    """Each against the model above, so the first model has none."""
    rows = [asdict(test) if isinstance(test, NestedTest) else {} for test in (None, *comparison.tests)]
    return {field.name: [row.get(field.name, np.nan) for row in rows] for field in fields(NestedTest)}


def _by_model(described: Models, figures: Figures) -> Table:
    """Those of the figures that any model has."""
    filled = {name: values for name, values in figures.items() if not np.isnan(values).all()}
    return Table({"model": list(described)} | filled, formats=_FORMATS, blank=True, figures=["model"])


def _with_errors(described: Models) -> Table:
    """Each coefficient above its standard error; then a line for each large factor, and what each column is."""
    every = list(described.values())
    hidden: set[str] = set()
    factors = []
    for model in every:
        layout = model.parts.layout
        large = [term for term in Structure(layout).terms if term.is_large]
        hidden.update(layout.names[column] for term in large for column in term.columns)
        factors.append({term.name: "yes" for term in large})
    values = [dict(zip(model.fit.terms, map(number, model.fit.coef), strict=True)) for model in every]
    errors = [_error_cells(model) for model in every]

    rows = []
    for term in _every_term(described):
        if term in hidden:
            continue
        rows.append([term, *(own.get(term, "") for own in values)])
        if any(errors):
            rows.append(["", *(own.get(term, "") for own in errors)])
    rows += _named_rows(factors)
    rows += _named_rows([_kind_of_errors(model) for model in every])
    rows += _named_rows([model.settings() for model in every])

    note = f"Each model has n = {every[0].fit.n:,}."
    if any(errors):
        note = f"Standard errors are in brackets. {note}"
    columns = dict(zip(["term", *described], zip(*rows, strict=True), strict=True))
    return Table(columns, [note], figures=list(described))


def _error_cells(model: Description) -> dict[str, str]:
    errors = model.standard_errors()
    if errors is None:
        return {}
    return {term: f"({number(error)})" for term, error in zip(model.fit.terms, errors.values, strict=True)}


def _kind_of_errors(model: Description) -> dict[str, str]:
    errors = model.standard_errors()
    return {"kind of errors": errors.kind} if errors else {}


def _named_rows(cells_by_model: list[dict[str, str]]) -> list[list[str]]:
    names = dict.fromkeys(name for cells in cells_by_model for name in cells)
    return [[name, *(cells.get(name, "") for cells in cells_by_model)] for name in names]


def _held_out(described: Models) -> Iterator[Table]:
    """For the models that measured such an error."""
    errors = {label: model.held_out_error() for label, model in described.items()}
    measured = {label: error for label, error in errors.items() if error}
    if not measured:
        return
    columns = {
        "model": list(measured),
        "held-out MSE": [error.mse for error in measured.values()],
        "by": [error.method for error in measured.values()],
    }
    notes = [
        f"The error of {label} may be too low: its folds part neighbouring rows whose residuals are alike."
        for label, error in measured.items()
        if error.is_too_low
    ]
    yield Table(columns, notes, figures=["model"])


def _untested(comparison: ComparisonParts, described: Models) -> Iterator[str]:
    if NoTest.RESPONSES_DIFFER in comparison.tests:
        yield "The responses differ, so RSS, R-squared, AIC and BIC cannot be compared, and there is no F test."
        return
    labels = list(described)
    pairs_by_reason = defaultdict(list)
    for above, below, test in zip(labels, labels[1:], comparison.tests, strict=False):
        if isinstance(test, NoTest):
            at_fault = described[below] if described[above].parts.IS_LEAST_SQUARES else described[above]
            pairs_by_reason[_REASONS[test].format(method=at_fault.NAME)].append(f"{above} and {below}")
    for reason, pairs in pairs_by_reason.items():
        yield f"No F test of {', or of '.join(pairs)}: {reason}"


def _caveats(described: Models) -> Iterator[str]:
    about_zero = [label for label, model in described.items() if not model.fit.constant_term]
    if 0 < len(about_zero) < len(described):
        yield f"With no intercept, R-squared is about zero in {listing(about_zero)}, and cannot be compared."
    for label, model in described.items():
        for note in about_confounding(model.parts):
            yield f"In {label}, {note}"
