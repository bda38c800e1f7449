"""`compare`: a regression table of several models side by side, with F tests between nested neighbours."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.access import parts_of
from leastwise.caching import cached_property
from leastwise.design.layout import TermStructure
from leastwise.errors import LeastwiseError, counted, listing, quoted, unknown
from leastwise.least_squares.covariances.clustered import clustered_by
from leastwise.least_squares.nested_tests import (
    NestedTest,
    NoTest,
    consecutive_tests,
    difference_in_rows,
    have_the_same_outcomes,
)
from leastwise.least_squares.tables import cause as cause_of
from leastwise.model.covariance import Reason
from leastwise.model.description import Description
from leastwise.model.fit import Fit
from leastwise.model.notes import about_coefficients
from leastwise.render import formats
from leastwise.render.document import Bullets, Document
from leastwise.render.formats import degrees, p_value
from leastwise.render.table import Exportable, Table

TERM = "term"  # the heading of the first column
_USUAL_STARS = (0.05, 0.01, 0.001)
_MOST_DIGITS = 15

Models = dict[str, Description]  # by their names in the comparison
Figures = dict[str, list[float]]  # each with a value for every model

Cells = dict[str, str]  # of one model, by the name of their row
Rows = list[list[str]]  # each a name, and a cell for every model

_RESPONSE = "response"
_R2_HEADINGS = {"adj_r2": "adjusted R-squared", "r2_within": "within R-squared"}
_IC_HEADINGS = {"aic": "AIC", "bic": "BIC"}  # the information criteria

_REASONS = {
    NoTest.RESPONSES_DIFFER: "the responses differ.",
    NoTest.NOT_NESTED: "going by their terms, neither is a smaller case of the other. Compare their AIC.",
    NoTest.SAME_FIT: "they have the same fitted values.",
    NoTest.NOT_CLASSICAL: "it needs classical errors. Test the added terms with the larger fit's test().",
}


@dataclass(frozen=True, kw_only=True)
class ComparisonParts:
    """The record inside a `Comparison`: the `fits` by name, and one of the `tests` for each after the first.

    `rows` has the name under which each fit's terms are shown: an interaction is spelt as in the first fit that has it.
    `keep` has the coefficients to show, or is None for the usual ones. `stars` has the p-value under which each further
    star is earned, and `digits` the decimal places.
    """

    fits: dict[str, Fit]
    rows: dict[str, list[str]]
    tests: tuple[NestedTest | NoTest, ...]
    keep: tuple[str, ...] | None
    labels: dict[str, str]
    stars: tuple[float, ...]
    digits: int | None


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Exportable):
    """Models side by side, from `leastwise.compare`. `comparison["f"]` is short for `comparison.models["f"]`.

    The exports hold the table and its footnotes. Printing adds each model's formula, and why any test is missing.
    """

    _parts: ComparisonParts

    @cached_property
    def coefficients(self) -> Table:
        """The coefficients, with a row for each term and a column for each model."""

        return coefficients(self._parts)

    @cached_property
    def models(self) -> Table:
        """A row for each model: `n`, `df_resid`, `rss`, `r2`, `adj_r2`, `aic`, `bic`, and the test against the model
        above (`df`, `sum_sq`, `f`, `p`), NaN where there is none."""

        return models(self._parts)

    def render(self, style: str) -> str:
        """The table and its footnotes as "text", "markdown", "latex" or "html"."""

        return table(self._parts).render(style)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.models[name]

    def __repr__(self) -> str:
        return self._with_remarks("text")

    def _repr_markdown_(self) -> str:
        return self._with_remarks("markdown")

    def _with_remarks(self, style: str) -> str:

        return with_remarks(self._parts).render(style)


def compare(
    *fits: Fit,
    names: Sequence[str] | None = None,
    keep: Sequence[str] | str | None = None,
    labels: Mapping[str, str] | None = None,
    stars: bool | Sequence[float] = False,
    digits: int | None = None,
) -> Comparison:
    """Set fitted models side by side in one table, with an F test between neighbours where that is valid.

    names: a heading for each model, in place of (1), (2) and so on.
    keep: the terms or coefficients to show, in this order.
    labels: what to call a coefficient, a response or any other row, by its usual name.
    stars: True marks p under 0.05, 0.01 and 0.001; or give your own thresholds, such as [0.1, 0.05, 0.01].
    digits: decimal places. By default numbers have four significant digits.

    >>> import leastwise as lw
    >>> rows = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 9, 14]}
    >>> both = lw.compare(lw.ols("y ~ x", rows), lw.ols("y ~ x + I(x^2)", rows))
    >>> both["r2"].round(2).tolist()
    [0.93, 0.99]
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise LeastwiseError(
            "compare needs fitted models, as in compare(small, large) or compare(*models). For the members of a Fits, "
            "use compare(*fits.values(), names=list(fits)), leaving out any that failed."
        )
    if digits is not None and not (isinstance(digits, Integral) and 0 <= digits <= _MOST_DIGITS):
        raise LeastwiseError(f"digits is {quoted(digits)}. Give a number of decimal places from 0 to {_MOST_DIGITS}.")
    if labels is not None and not isinstance(labels, Mapping):
        raise LeastwiseError('labels must be a dict from each name to its label, such as {"educ": "Years of school"}.')
    headings = _headings(names, len(fits))
    rows = _row_names(fits)
    respelt = {
        term: row
        for fit, shown in zip(fits, rows, strict=True)
        for term, row in zip(fit.describe().reported("term"), shown, strict=True)
    }
    parts = ComparisonParts(
        fits=dict(zip(headings, fits, strict=True)),
        rows=dict(zip(headings, rows, strict=True)),
        tests=tuple(consecutive_tests([parts_of(fit) for fit in fits])),
        keep=None if keep is None else _kept([keep] if isinstance(keep, str) else keep, fits, respelt),
        labels={respelt.get(name, str(name)): str(label) for name, label in (labels or {}).items()},
        stars=_thresholds(stars),
        digits=digits,
    )
    if parts.labels:
        check_labels(parts)
    return Comparison(parts)


def _headings(names: Sequence[str] | None, count: int) -> list[str]:
    if names is None:
        return [f"({k})" for k in range(1, count + 1)]
    headings = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(headings) != count:
        raise LeastwiseError(f"There are {counted(count, 'model')} and {counted(len(headings), 'name')}. Name each.")
    if len({TERM, *headings}) <= count:
        raise LeastwiseError(f"The names must differ from each other, and from {quoted(TERM)}. Rename one.")
    return headings


def _row_names(fits: Sequence[Fit]) -> list[list[str]]:
    """Each fit's row names, with an interaction spelt as in the first fit that has it."""
    first_names: dict[frozenset[str], str] = {}
    rows = []
    for fit in fits:
        parts = parts_of(fit)
        keys = parts.layout.unordered_names()[-len(parts.terms) :] if parts.terms else []
        rows.append([first_names.setdefault(key, name) for key, name in zip(keys, parts.terms, strict=True)])
        rows[-1] += fit.describe().reported("term")[len(keys) :]
    return rows


def _kept(wanted: Sequence[str], fits: Sequence[Fit], respelt: dict[str, str]) -> tuple[str, ...]:
    """The rows that `keep` asks for. A term stands for all its coefficients, in any of the models."""
    known: dict[str, list[str]] = {}
    for fit in fits:
        layout = parts_of(fit).layout
        for name, columns in layout.columns_by_reported_term().items():
            known.setdefault(name, []).extend(layout.names[k] for k in columns)
        for name in fit.describe().reported("term"):
            known.setdefault(name, []).append(name)
    for name in wanted:
        if name not in known:
            raise unknown("term", str(name), list(known), " to keep")
    return tuple(dict.fromkeys(respelt[coefficient] for name in wanted for coefficient in known[name]))


def _thresholds(stars: Any) -> tuple[float, ...]:
    if stars is True:
        return _USUAL_STARS
    if not stars:
        return ()
    if not isinstance(stars, list | tuple) or not all(isinstance(p, float) and 0 < p < 1 for p in stars):
        raise LeastwiseError(f"stars is {quoted(stars)}. Give True, or p-values such as [0.1, 0.05, 0.01].")
    return tuple(sorted(set(map(float, stars)), reverse=True))


def descriptions_of(comparison: ComparisonParts) -> Models:
    return {name: fit.describe() for name, fit in comparison.fits.items()}


def every_term(comparison: ComparisonParts) -> list[str]:
    return list(dict.fromkeys(term for terms in comparison.rows.values() for term in terms))


def about_estimates(comparison: ComparisonParts, shown: Collection[str]) -> Iterator[str]:
    """The notes that qualify the coefficients in these rows. One that several models share is given once."""
    names_by_note = defaultdict(list)
    for name, model in descriptions_of(comparison).items():
        terms = [term for term, row in zip(model.reported("term"), comparison.rows[name], strict=True) if row in shown]
        for note in about_coefficients(model, terms):
            names_by_note[note].append(name)
    return (f"In {listing(names, len(names))}: {note}" for note, names in names_by_note.items())


def coefficients(comparison: ComparisonParts) -> Table:
    """The table of estimates, with a row for each term and a column for each model."""
    terms = every_term(comparison)
    columns = {}
    for name, fit in comparison.fits.items():
        coef = dict(zip(comparison.rows[name], fit.describe().reported("coef"), strict=True))
        columns[name] = [coef.get(term, np.nan) for term in terms]
    return Table({TERM: terms} | columns, list(about_estimates(comparison, terms)), blank=True)


def models(comparison: ComparisonParts) -> Table:
    """The table of fit statistics and F tests, with a row for each model."""
    counts = {"model": list(comparison.fits), "n": [fit.n for fit in comparison.fits.values()]}
    formats = {"df_resid": degrees, "df": degrees, "p": p_value}
    return Table(
        counts | _fit_statistics(descriptions_of(comparison)) | _tests(comparison), formats=formats, blank=True
    )


def _fit_statistics(descriptions: Models) -> Figures:
    rows = []
    for model in descriptions.values():
        common = {"df_resid": float(model.parts.estimate.df_resid), "rss": model.fit.rss, "r2": model.fit.r2}
        rows.append(common | model.criteria())
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name, np.nan) for row in rows] for name in names}


def _tests(comparison: ComparisonParts) -> Figures:
    """The F test of each model against the one before; NaN where there is none, as for the first."""
    rows = [asdict(test) if isinstance(test, NestedTest) else {} for test in (None, *comparison.tests)]
    return {field.name: [row.get(field.name, np.nan) for row in rows] for field in fields(NestedTest)}


def table(comparison: ComparisonParts) -> Table:
    """The regression table: coefficients over their standard errors, then each model's settings and statistics."""
    models = descriptions_of(comparison)
    terms = _shown_terms(comparison, models)
    upper = _coefficient_rows(comparison, models, terms)
    lower = _model_rows(comparison, models, terms)
    rows = [[comparison.labels.get(name, name), *cells] for name, *cells in upper + lower]
    columns = dict(zip([TERM, *models], zip(*rows, strict=True), strict=True))
    notes = [*_table_key(comparison, models), *_caveats(models), *about_estimates(comparison, set(terms))]
    return Table(columns, notes, figures=list(models), rules=[len(upper)] if upper else [])


def check_labels(comparison: ComparisonParts) -> None:
    """Raise if a key of `labels` names nothing in the table, since a misspelling would otherwise be ignored."""
    row_names = table(replace(comparison, labels={}))[TERM].tolist()
    responses = [fit.response for fit in comparison.fits.values()]
    layouts = [model.parts.layout for model in descriptions_of(comparison).values()]
    absorbed = [name for layout in layouts for name in layout.absorbed_sizes()]
    clusters = [role.column for layout in layouts for role in layout.spec.roles.cluster_ways if not role.is_given]
    known = list(dict.fromkeys([*every_term(comparison), *responses, *absorbed, *clusters, *filter(None, row_names)]))
    for name in comparison.labels:
        if name not in known:
            raise unknown("coefficient or row", name, known, " to label")


def _shown_terms(comparison: ComparisonParts, models: Models) -> list[str]:
    """The coefficients asked for, or else all but the dummies of large factors."""
    if comparison.keep is not None:
        return list(comparison.keep)
    hidden: set[str] = set()
    for name, model in models.items():
        large = [term for term in TermStructure(model.parts.layout).terms if term.is_large]
        hidden.update(comparison.rows[name][k] for term in large for k in model.parts.positions(term.columns))
    return [term for term in every_term(comparison) if term not in hidden]


def _number(comparison: ComparisonParts, value: float) -> str:
    return formats.number(value) if comparison.digits is None else formats.decimals(value, comparison.digits)


def _coefficient_rows(comparison: ComparisonParts, models: Models, terms: list[str]) -> Rows:
    estimates = [_estimates(comparison, model, comparison.rows[name]) for name, model in models.items()]
    errors = [_standard_errors(comparison, model, comparison.rows[name]) for name, model in models.items()]
    rows = []
    for term in terms:
        rows.append([term, *(cells.get(term, "") for cells in estimates)])
        if any(errors):
            rows.append(["", *(cells.get(term, "") for cells in errors)])
    return rows


def _estimates(comparison: ComparisonParts, model: Description, terms: list[str]) -> Cells:
    cells = {term: _number(comparison, value) for term, value in zip(terms, model.reported("coef"), strict=True)}
    if comparison.stars and model.standard_errors():
        for term, p in zip(terms, model.reported("p"), strict=True):
            cells[term] += "*" * len([threshold for threshold in comparison.stars if p < threshold])
    return cells


def _standard_errors(comparison: ComparisonParts, model: Description, terms: list[str]) -> Cells:
    errors = model.standard_errors()
    if errors is None:
        return {}
    pairs = zip(terms, model.reported("se"), strict=True)
    return {term: f"({_number(comparison, error)})" for term, error in pairs}


def _model_rows(comparison: ComparisonParts, models: Models, terms: list[str]) -> Rows:
    every = list(models.values())
    rows = _side_by_side([{_RESPONSE: comparison.labels.get(m.fit.response, m.fit.response)} for m in every])
    rows += _side_by_side([_unshown(model, comparison.rows[name], set(terms)) for name, model in models.items()])
    rows += _side_by_side([_absorbed(comparison, model) for model in every])
    rows += _side_by_side([_offsets_and_filter(model) for model in every])
    rows += _side_by_side([_method(model) for model in every])
    rows += _side_by_side([_settings(comparison, model) for model in every])
    rows += _side_by_side([_n_and_r2(comparison, model) for model in every])
    if _are_comparable(models):
        rows += _side_by_side([_criteria(comparison, model, _IC_HEADINGS) for model in every])
    rows += _side_by_side([_held_out(comparison, model) for model in every])
    rows += _side_by_side([{}, *(_test(comparison, test) for test in comparison.tests)])
    return rows


def _side_by_side(cells_by_model: list[Cells]) -> Rows:
    names = dict.fromkeys(name for cells in cells_by_model for name in cells)
    return [[name, *(cells.get(name, "") for cells in cells_by_model)] for name in names]


def _absorbed(comparison: ComparisonParts, model: Description) -> Cells:
    return {f"{comparison.labels.get(name, name)} effects": "yes" for name in model.parts.layout.absorbed_sizes()}


def _settings(comparison: ComparisonParts, model: Description) -> Cells:
    roles = model.parts.layout.spec.roles
    if not roles.cluster_ways:
        return model.settings()
    return {"clustered by": clustered_by(roles, comparison.labels)} | model.settings()


def _offsets_and_filter(model: Description) -> Cells:
    spec = model.parts.layout.spec
    cells = {spec.variables[k].name: "yes" for k in spec.offsets}
    if spec.where:
        cells["rows where"] = spec.where.text
    return cells


def _unshown(model: Description, rows: list[str], shown: set[str]) -> Cells:
    """The cells for a model's hidden coefficients: each wholly hidden term of dummies, and a count of the rest."""
    layout = model.parts.layout
    cells = {}
    others = 0
    for term in TermStructure(layout).terms:
        unshown = [k for k in model.parts.positions(term.columns) if rows[k] not in shown]
        if term.cells and unshown and len(unshown) == len(term.columns):
            cells[term.name] = "yes"
        else:
            others += len(unshown)
    if others:
        cells["other coefficients"] = f"{others:,}"
    return cells


def _method(model: Description) -> Cells:
    cells = {}
    weights = model.parts.layout.spec.roles.weights
    if weights:
        cells["weights"] = "given" if weights.is_given else weights.column
    errors = model.standard_errors()
    if errors:
        cells["kind of errors"] = errors.kind
    return cells


def _n_and_r2(comparison: ComparisonParts, model: Description) -> Cells:
    cells = {"n": f"{model.fit.n:,}", "R-squared": _number(comparison, model.fit.r2)}
    return cells | _criteria(comparison, model, _R2_HEADINGS)


def _criteria(comparison: ComparisonParts, model: Description, headings: dict[str, str]) -> Cells:
    values = {heading: model.criteria().get(name, math.nan) for name, heading in headings.items()}
    return {heading: _number(comparison, value) for heading, value in values.items() if not math.isnan(value)}


def _held_out(comparison: ComparisonParts, model: Description) -> Cells:
    error = model.held_out_error()
    return {"held-out MSE": _number(comparison, error.mse)} if error else {}


def _test(comparison: ComparisonParts, test: NestedTest | NoTest) -> Cells:
    if isinstance(test, NoTest):
        return {}
    return {
        "F against the model before": _number(comparison, test.f),
        "its degrees of freedom": formats.degrees(test.df),
        "its p": formats.p_value(test.p),
    }


def _are_comparable(models: Models) -> bool:
    first, *others = models.values()
    return all(have_the_same_outcomes(first.parts, other.parts) for other in others)


def _table_key(comparison: ComparisonParts, models: Models) -> Iterator[str]:
    if any(model.standard_errors() for model in models.values()):
        marks = [f"{'*' * count} p < {threshold:g}" for count, threshold in enumerate(comparison.stars, 1)]
        yield "Standard errors are in brackets." + (f" {', '.join(marks)}." if marks else "")
    names_by_method: dict[str, list[str]] = {}
    for name, model in models.items():
        error = model.held_out_error()
        if error:
            names_by_method.setdefault(error.method, []).append(name)
    for method, names in names_by_method.items():
        yield f"The held-out mean squared error (MSE) of {listing(names, len(names))} is by {method}."


def _caveats(models: Models) -> Iterator[str]:
    if not _are_comparable(models):
        yield "The models differ in their response, rows or weights, so their R-squared does not rank them."
    about_zero = [name for name, model in models.items() if model.parts.df_total == model.fit.n]
    if 0 < len(about_zero) < len(models):
        yield f"With no intercept, R-squared in {listing(about_zero)} is measured from zero, and cannot be compared."
    optimistic = [name for name, model in models.items() if (error := model.held_out_error()) and error.is_too_low]
    if optimistic:
        names = listing(optimistic, len(optimistic))
        yield f"The error of {names} may be too low: the folds part neighbouring rows whose residuals are alike."
    for name, model in models.items():
        if (error := model.held_out_error()) and error.omission:
            yield f"The error of {name} {error.omission}, so it may not rank the models."


def with_remarks(comparison: ComparisonParts) -> Document:
    """The printout: each model's formula, the table, and why any F test is missing."""
    titles = tuple(
        f"{name} {model.short_model}; {model.variant}" for name, model in descriptions_of(comparison).items()
    )
    return Document((Bullets(titles), table(comparison), *_untested(comparison)))


def _untested(comparison: ComparisonParts) -> Iterator[str]:
    models = descriptions_of(comparison)
    pairs_by_reason = defaultdict(list)
    for (before, after), test in zip(pairwise(models), comparison.tests, strict=True):
        if isinstance(test, NoTest):
            pairs_by_reason[_reason(test, models[before], models[after])].append(f"{before} and {after}")
    for reason, pairs in pairs_by_reason.items():
        yield f"No F test of {', or of '.join(pairs)}: {reason}"


def _reason(obstacle: NoTest, before: Description, after: Description) -> str:
    if obstacle is NoTest.ROWS_DIFFER:
        cause = difference_in_rows(before.parts, after.parts)
        remedy = "Fit both on the same rows, with the same weights"
        if not (before.parts.has_classical_errors and after.parts.has_classical_errors):
            remedy += ", by least squares with classical errors"
        return f"they were fitted on different data ({cause}). {remedy}."
    if obstacle is NoTest.NOT_LEAST_SQUARES:
        at_fault = after if before.parts.IS_LEAST_SQUARES else before
        return f"{at_fault.NAME} has none. Compare held-out errors, measured with the same cv= or folds=."
    if obstacle is NoTest.NOT_CLASSICAL and (before.parts.is_selected or after.parts.is_selected):
        return f"{cause_of(None, Reason.SELECTED)}."
    return _REASONS[obstacle]
