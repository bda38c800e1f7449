"""Models side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from leastwise.access import parts_of
from leastwise.caching import cached_property
from leastwise.errors import LeastwiseError, counted, quoted, unknown
from leastwise.least_squares.nested_tests import NestedTest, NoTest, between_neighbours
from leastwise.model.fit import Fit
from leastwise.render.exports import Exportable
from leastwise.render.table import Table

TERM = "term"  # the heading of the first column
_USUAL_STARS = (0.05, 0.01, 0.001)
_MOST_DIGITS = 15


@dataclass(frozen=True, kw_only=True)
class ComparisonParts:
    """`fits` are by name, and there is one of the `tests` for each after the first.

    `rows` has the name under which each fit's terms are shown: an interaction is spelt as in the first fit that has it.
    `keep` has the coefficients to show, or is None for the usual ones. `stars` has the p-value under which each
    further star is earned, and `digits` the decimal places.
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
    """What `leastwise.compare` returns. `comparison["f"]` is short for `comparison.models["f"]`.

    The exports hold the table and its footnotes. Printing adds each model's formula, and why any test is missing.
    """

    _parts: ComparisonParts

    @cached_property
    def coefficients(self) -> Table:
        """A row for each term, and a column for each model."""
        from leastwise.report.comparison import table

        return table.coefficients(self._parts)

    @cached_property
    def models(self) -> Table:
        """A row for each model: `n`, `df_resid`, `rss`, `r2`, `adj_r2`, `aic`, `bic`, and the test against the model
        above (`df`, `sum_sq`, `f`, `p`), NaN where there is none."""
        from leastwise.report.comparison import table

        return table.models(self._parts)

    def render(self, style: str) -> str:
        """As "text", "markdown", "latex" or "html"."""
        from leastwise.report.comparison import table

        return table.table(self._parts).render(style)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.models[name]

    def __repr__(self) -> str:
        return self._with_remarks("text")

    def _repr_markdown_(self) -> str:
        return self._with_remarks("markdown")

    def _with_remarks(self, style: str) -> str:
        from leastwise.report.comparison.table import with_remarks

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
    rows = _rows(fits)
    respelt = {
        own: row for fit, shown in zip(fits, rows, strict=True) for own, row in zip(fit.terms, shown, strict=True)
    }
    parts = ComparisonParts(
        fits=dict(zip(headings, fits, strict=True)),
        rows=dict(zip(headings, rows, strict=True)),
        tests=tuple(between_neighbours([parts_of(fit) for fit in fits])),
        keep=None if keep is None else _kept([keep] if isinstance(keep, str) else keep, fits, respelt),
        labels={respelt.get(name, str(name)): str(label) for name, label in (labels or {}).items()},
        stars=_thresholds(stars),
        digits=digits,
    )
    if parts.labels:
        from leastwise.report.comparison.table import check_labels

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


def _rows(fits: Sequence[Fit]) -> list[list[str]]:
    first_names: dict[frozenset[str], str] = {}
    rows = []
    for parts in map(parts_of, fits):
        keys = parts.layout.unordered_names()[-len(parts.terms) :] if parts.terms else []
        rows.append([first_names.setdefault(key, name) for key, name in zip(keys, parts.terms, strict=True)])
    return rows


def _kept(wanted: Sequence[str], fits: Sequence[Fit], respelt: dict[str, str]) -> tuple[str, ...]:
    """A term stands for all its coefficients, in any of the models."""
    known: dict[str, list[str]] = {}
    for fit in fits:
        layout = parts_of(fit).layout
        for name, columns in layout.columns_by_reported_term().items():
            known.setdefault(name, []).extend(layout.names[k] for k in columns)
        for name in fit.terms:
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
