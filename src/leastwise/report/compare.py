"""`compare`: several models side by side, with F tests between nested neighbours. `regression_table` lays them out."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import pairwise
from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from leastwise.access import parts_of
from leastwise.caching import cached_property
from leastwise.errors import LeastwiseError, checked_bool, counted, listing, option, quoted, unknown
from leastwise.formula.lags import spaced
from leastwise.least_squares.nested_tests import NestedTest, NoTest, consecutive_tests, difference_in_rows
from leastwise.least_squares.tables import cause as cause_of
from leastwise.model.covariance import Reason
from leastwise.model.description import CoefficientRow, Description, Statistic
from leastwise.model.fit import Fit
from leastwise.render.document import Bullets, Document
from leastwise.render.formats import as_text, degrees, p_value
from leastwise.render.table import Table, Tabular
from leastwise.report.regression_table import TERM, ComparisonParts, Model, RegressionTable, about_estimates

_USUAL_STARS = (0.05, 0.01, 0.001)
_MOST_DIGITS = 15

_REASONS = {
    NoTest.RESPONSES_DIFFER: "the responses differ.",
    NoTest.NOT_NESTED: "going by their terms, neither is a smaller case of the other. Compare their AIC.",
    NoTest.SAME_FIT: "they have the same fitted values.",
    NoTest.NOT_CLASSICAL: "it needs classical standard errors. Test the added terms with the larger fit's test().",
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabular):
    """Models side by side, from `leastwise.compare`. `comparison["f"]` is short for `comparison.models["f"]`.

    The exports hold the table and its footnotes. Printing adds each model's formula, and why any test is missing.
    """

    _parts: ComparisonParts

    @cached_property
    def coefficients(self) -> Table:
        """The coefficients, with a row for each term and a column for each model."""
        terms = self._parts.every_row()
        columns = {
            name: [model.rows[term].coef if term in model.rows else math.nan for term in terms]
            for name, model in self._parts.models.items()
        }
        return Table({TERM: list(terms)} | columns, list(about_estimates(self._parts, terms, labels={})), blank=True)

    @cached_property
    def models(self) -> Table:
        """A row for each model: `n`, `df_resid`, `rss`, `r2`, `adj_r2`, `aic`, `bic`, the test against the model above
        (`df`, `sum_sq`, `f`, `p`), and any other of the usual statistics that a model has. NaN is where it has none."""
        models = self._parts.models
        columns: dict[str, Any] = {"model": list(models), "n": [model.description.fit.n for model in models.values()]}
        rows = map(_figures, models.values(), (None, *self._parts.tests))
        for group in map(_by_name, zip(*rows, strict=True)):
            columns |= {name: values for name, values in group.items() if name not in columns}
        formats = dict.fromkeys(["df_resid", "df", "clusters"], degrees) | {"p": p_value}
        return Table(columns, formats=formats, blank=True)

    def render(self, style: str) -> str:
        """The table and its footnotes as "text", "markdown", "latex" or "html"."""
        return self._as_table(style).render(style)

    def _as_table(self, style: str) -> Table:
        return RegressionTable(self._parts, style).table()

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.models[name]

    def __repr__(self) -> str:
        return _printout(self._parts).render("text")

    def _repr_markdown_(self) -> str:
        return _printout(self._parts).render("markdown")


def compare(
    *fits: Fit,
    names: Sequence[str] | None = None,
    keep: Sequence[str] | str | None = None,
    labels: Mapping[str, str] | None = None,
    stars: bool | Sequence[float] = False,
    digits: int | None = None,
    stats: Sequence[str] | str | None = None,
    rows: Mapping[str, Sequence[Any] | None] | None = None,
    notes: Sequence[str] | str | None = None,
    replace_notes: bool = False,
) -> Comparison:
    """Set fitted models side by side in one table, with an F test between neighbours where that is valid.

    names: a heading for each model, in place of (1), (2) and so on.
    keep: the terms or coefficients to show, in this order.
    labels: what to call a variable, a coefficient or any other row, by its usual name. Some may go unused.
    stars: True marks p under 0.05, 0.01 and 0.001; or give your own thresholds, such as [0.1, 0.05, 0.01].
    digits: decimal places. By default numbers have four significant digits.
    stats: the statistics to show, in this order, such as ["n", "clusters", "r2_within"].
    rows: your own rows, each with a cell for every model. One replaces a row of the same name, and None removes that.
    notes: sentences to add below the table. With `replace_notes`, they are the only ones.

    Your text is escaped in every format, unless it is a `leastwise.Latex`.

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
    descriptions = [fit.describe() for fit in fits]
    tests = tuple(consecutive_tests([parts_of(fit) for fit in fits]))
    coefficients = [description.coefficient_rows() for description in descriptions]
    spellings = _spellings(coefficients)
    models = [
        Model(description, {spellings[row.name]: row for row in own}, description.statistics() | _test_rows(test))
        for description, own, test in zip(descriptions, coefficients, (None, *tests), strict=True)
    ]
    parts = ComparisonParts(
        models=dict(zip(_headings(names, len(fits)), models, strict=True)),
        tests=tests,
        keep=None if keep is None else _kept(_texts("keep", keep), models),
        labels={spellings.get(name, spaced(str(name))): as_text(label) for name, label in (labels or {}).items()},
        stars=_thresholds(stars),
        digits=digits,
        stats=None if stats is None else _statistics(_texts("stats", stats), models),
        rows=_own_rows({} if rows is None else rows, len(fits)),
        notes=() if notes is None else _texts("notes", notes),
        replace_notes=checked_bool("replace_notes", replace_notes),
    )
    _check_removed_rows(parts)
    return Comparison(parts)


def _texts(keyword: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, Iterable) or isinstance(value, Mapping):
        raise LeastwiseError(f"{keyword} is {quoted(value)}. Give text, or a list of texts.")
    return (value,) if isinstance(value, str) else tuple(map(as_text, value))


def _headings(names: Sequence[str] | None, count: int) -> list[str]:
    if names is None:
        return [f"({k})" for k in range(1, count + 1)]
    headings = list(_texts("names", names))
    if len(headings) != count:
        raise LeastwiseError(f"There are {counted(count, 'model')} and {counted(len(headings), 'name')}. Name each.")
    if len({TERM, *headings}) <= count:
        raise LeastwiseError(f"The names must differ from each other, and from {quoted(TERM)}. Rename one.")
    return headings


def _spellings(coefficients: list[list[CoefficientRow]]) -> dict[str, str]:
    """The row of each coefficient's name. An interaction is spelt as in the first fit that has it."""
    first_names: dict[frozenset[str], str] = {}
    return {
        row.name: first_names.setdefault(frozenset([each.name for each in row.multiplicands] or [row.name]), row.name)
        for rows in coefficients
        for row in rows
    }


def _kept(wanted: Sequence[str], models: list[Model]) -> tuple[str, ...]:
    """The rows that `keep` asks for. A term stands for all its coefficients, in any of the models."""
    known = defaultdict(list)
    for model in models:
        for shown, row in model.rows.items():
            known[row.term].append(shown)
            known[row.name].append(shown)
    for name in wanted:
        if name not in known:
            raise unknown("term", name, list(known), " to keep")
    return tuple(dict.fromkeys(shown for name in wanted for shown in known[name]))


def _thresholds(stars: Any) -> tuple[float, ...]:
    if stars is True:
        return _USUAL_STARS
    if not stars:
        return ()
    if not isinstance(stars, list | tuple) or not all(isinstance(p, float) and 0 < p < 1 for p in stars):
        raise LeastwiseError(f"stars is {quoted(stars)}. Give True, or p-values such as [0.1, 0.05, 0.01].")
    return tuple(sorted(set(map(float, stars)), reverse=True))


def _statistics(wanted: Sequence[str], models: list[Model]) -> tuple[str, ...]:
    known = dict.fromkeys(name for model in models for name in model.statistics)
    for name in wanted:
        if name not in known:
            raise LeastwiseError(f"There is no statistic {quoted(name)}. Choose from: {listing(known, len(known))}.")
    return tuple(dict.fromkeys(wanted))


def _own_rows(rows: Any, count: int) -> dict[str, tuple[Any, ...] | None]:
    if not isinstance(rows, Mapping):
        raise LeastwiseError('rows must be a dict from each name to its cells, such as {"Controls": ["No", "Yes"]}.')
    checked = {}
    for name, row in rows.items():
        cells = tuple(row) if isinstance(row, Iterable) and not isinstance(row, str | Mapping) else (row,)
        if row is not None and len(cells) != count:
            raise LeastwiseError(
                f"The row {quoted(name)} has {counted(len(cells), 'cell')}, for {counted(count, 'model')}. "
                "Give it a cell for each, which may be empty."
            )
        checked[as_text(name)] = None if row is None else cells
    return checked


def _check_removed_rows(parts: ComparisonParts) -> None:
    """Raise if a row to remove is not there, since a misspelling would otherwise be ignored."""
    removed = [name for name, cells in parts.rows.items() if cells is None]
    known = [row.name for row in RegressionTable(replace(parts, rows={}), "text").foot()] if removed else []
    for name in removed:
        if name not in known:
            raise unknown("row", name, known, f" below the coefficients for {option('rows')} to remove")


def _test_rows(test: NestedTest | NoTest | None) -> dict[str, Statistic]:
    f, df, p = (test.f, test.df, test.p) if isinstance(test, NestedTest) else (math.nan,) * 3
    return {
        "f": Statistic("F against the model before", f),
        "df": Statistic("its degrees of freedom", df, degrees),
        "p": Statistic("its p", p, p_value),
    }


def _figures(model: Model, test: NestedTest | NoTest | None) -> tuple[dict[str, float], ...]:
    """A model's row of `models`, in three groups: its fit, its test, and its other statistics."""
    statistics = model.statistics
    fit = {name: float(statistics[name].value) for name in ("df_resid", "rss", "r2") if name in statistics}
    tested = asdict(test) if isinstance(test, NestedTest) else {field.name: math.nan for field in fields(NestedTest)}
    others = {name: each.value for name, each in statistics.items() if each.is_usual and not math.isnan(each.value)}
    return fit | model.description.criteria(), tested, others


def _by_name(rows: Sequence[dict[str, float]]) -> dict[str, list[float]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name, math.nan) for row in rows] for name in names}


def _printout(comparison: ComparisonParts) -> Document:
    """Each model's formula, the table, any warnings that its own notes replaced, and why any F test is missing."""
    models = comparison.descriptions
    titles = tuple(f"{name} {model.short_model}; {model.variant}" for name, model in models.items())
    layout = RegressionTable(comparison, "text")
    replaced = layout.warnings() if comparison.replace_notes else ()
    untested = _untested(comparison) if comparison.stats is None or "f" in comparison.stats else ()
    return Document((Bullets(titles), layout.table(), *replaced, *untested))


def _untested(comparison: ComparisonParts) -> Iterator[str]:
    models = comparison.descriptions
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
            remedy += ", by least squares with classical standard errors"
        return f"they were fitted on different data ({cause}). {remedy}."
    if obstacle is NoTest.NOT_LEAST_SQUARES:
        at_fault = after if before.parts.IS_LEAST_SQUARES else before
        remedy = (
            " Compare held-out errors, measured with the same cv= or folds=." if at_fault.parts.is_penalised else ""
        )
        return f"{at_fault.NAME} has none.{remedy}"
    if obstacle is NoTest.NOT_CLASSICAL and (before.parts.is_selected or after.parts.is_selected):
        return f"{cause_of(None, Reason.SELECTED)}."
    return _REASONS[obstacle]
