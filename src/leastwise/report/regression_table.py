"""The regression table of a comparison: its rows, cells and notes. `labels` names the rows."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from leastwise.caching import cached_property
from leastwise.design.layout import INTERCEPT
from leastwise.errors import listing
from leastwise.least_squares.covariances.clustered import clustered_by
from leastwise.least_squares.nested_tests import NestedTest, NoTest, have_the_same_outcomes
from leastwise.model.description import CoefficientRow, Description, Statistic
from leastwise.model.notes import about_coefficients
from leastwise.render import formats
from leastwise.render.formats import Latex, as_text, joined
from leastwise.render.table import Table
from leastwise.report.labels import Labels, effects_in, relabelled, variable_of

TERM = "term"  # the name of the first column
_YES_OR_NO = {True: "Yes", False: "No"}
_R_SQUARED = {"r2", "adj_r2", "r2_within"}
_INFORMATION_CRITERIA = {"aic", "bic"}


@dataclass(frozen=True)
class Model:
    """A column of the table. Its `rows` go by their names in the table, where b:a may be spelt a:b."""

    description: Description
    rows: dict[str, CoefficientRow]
    statistics: dict[str, Statistic]


@dataclass(frozen=True, kw_only=True)
class ComparisonParts:
    """The record inside a `Comparison`: the `models` by name, and one of the `tests` for each after the first.

    The other fields are the keywords of `compare`, checked. `keep` has coefficients, and `stars` the p-value under
    which each further star is earned.
    """

    models: dict[str, Model]
    tests: tuple[NestedTest | NoTest, ...]
    keep: tuple[str, ...] | None
    labels: dict[str, str]
    stars: tuple[float, ...]
    digits: int | None
    stats: tuple[str, ...] | None
    rows: dict[str, tuple[Any, ...] | None]
    notes: tuple[str, ...]
    replace_notes: bool

    @property
    def descriptions(self) -> dict[str, Description]:
        return {name: model.description for name, model in self.models.items()}

    def every_row(self) -> dict[str, CoefficientRow]:
        """Each coefficient of any model, as the first that has it gives it."""
        rows: dict[str, CoefficientRow] = {}
        for model in self.models.values():
            rows |= {name: row for name, row in model.rows.items() if name not in rows}
        return rows


def about_estimates(comparison: ComparisonParts, shown: Collection[str], labels: Mapping[str, str]) -> Iterator[str]:
    """The notes that qualify the coefficients in these rows. One that several models share is given once."""
    names_by_note = defaultdict(list)
    for name, model in comparison.models.items():
        terms = [row.name for spelling, row in model.rows.items() if spelling in shown]
        for note in about_coefficients(model.description, terms):
            names_by_note[note].append(name)
    for note, names in names_by_note.items():
        yield joined([f"In {listing(names, len(names))}: ", relabelled(note, labels)])


class Row(NamedTuple):
    """A row below the coefficients: its usual `name`, the `label` that is shown, and a cell for each model."""

    name: str
    label: str
    cells: list[str]


class RegressionTable:
    """Lays out a comparison for one `style` of output: estimates over their errors, then settings and statistics."""

    def __init__(self, comparison: ComparisonParts, style: str) -> None:
        self.comparison = comparison
        self.models = list(comparison.models.values())
        self.labels = Labels(comparison.labels, is_typeset=style in ("latex", "html", "docx"))
        self.brackets = "[{}]" if style == "csv" else "({})"  # a spreadsheet would read (0.5) as -0.5

    def table(self) -> Table:
        names = list(self.comparison.models)
        upper = list(self._estimates())
        rows = upper + [[row.label, *row.cells] for row in self.foot()]
        responses = [self.labels.variable(model.description.fit.response) for model in self.models]
        own_notes = () if self.comparison.replace_notes else (*self._key(), *self.warnings())
        return Table(
            {name: [row[k] for row in rows] for k, name in enumerate([TERM, *names])},
            [*own_notes, *self.comparison.notes],
            figures=names,
            rules=[len(upper)] if upper else [],
            head=[[self.labels.corner("response"), *responses], [self.labels.corner(TERM), *names]],
            centred=True,
        )

    @cached_property
    def _labels_by_name(self) -> dict[str, str]:
        """What to call each fixed effect, term and coefficient where a note or a cell names it."""
        if not self.labels.given:
            return {}
        rows = [row for model in self.models for row in model.rows.values()]
        absorbed = [name for model in self.models for name in model.description.parts.layout.absorbed_sizes()]
        of_terms = {name: self.labels.term(name) for name in {*absorbed, *(row.term for row in rows)}}
        return of_terms | {row.name: self.labels.coefficient(row) for row in rows}

    # The coefficients.

    @cached_property
    def _shown(self) -> dict[str, CoefficientRow]:
        """The coefficients asked for, or else all but the dummies of large factors."""
        rows = self.comparison.every_row()
        if self.comparison.keep is not None:
            return {name: rows[name] for name in self.comparison.keep}
        hidden = {name for model in self.models for name, row in model.rows.items() if not row.is_usual}
        return {name: row for name, row in rows.items() if name not in hidden}

    def _estimates(self) -> Iterator[list[str]]:
        for name, first in self._shown.items():
            rows = [model.rows.get(name) for model in self.models]
            if all(row is None or math.isnan(row.coef) for row in rows):
                continue
            yield [self.labels.coefficient(first), *(self._estimate(row) if row else "" for row in rows)]
            errors = [self._number(row.se) if row else "" for row in rows]
            if any(errors):
                yield ["", *(error and self.brackets.format(error) for error in errors)]

    def _estimate(self, row: CoefficientRow) -> str:
        if math.isnan(row.coef):
            return "omitted"
        return self._number(row.coef) + "*" * sum(row.p < threshold for threshold in self.comparison.stars)

    def _number(self, value: float) -> str:
        if math.isnan(value):
            return ""
        digits = self.comparison.digits
        return formats.number(value) if digits is None else formats.decimals(value, digits)

    # The rows below them.

    def foot(self) -> list[Row]:
        """What else each model holds, the user's rows, how each was fitted, and the statistics."""
        held = [*self._yes_or_no(), *self._side_by_side([self._other_coefficients(model) for model in self.models])]
        methods = [self._method(model.description) for model in self.models]
        rest = [row for group in zip(*methods, strict=True) for row in self._side_by_side(list(group))]
        rest += [self._statistic(name) for name in self._statistics]
        own = self.comparison.rows
        usual = {row.name for row in held + rest}
        added = [Row(name, self.labels.given.get(name, name), []) for name in own if name not in usual]
        rows = [
            row._replace(cells=list(map(self._cell, own[row.name] or ()))) if row.name in own else row
            for row in held + added + rest
        ]
        return [row for row in rows if any(row.cells)]

    def _cell(self, value: Any) -> str:
        """A cell of one of the user's rows."""
        if isinstance(value, bool | np.bool_):
            return _YES_OR_NO[bool(value)]
        if isinstance(value, Real):
            return formats.count(float(value)) if isinstance(value, Integral) else self._number(float(value))
        return "" if value is None else as_text(value)

    def _side_by_side(self, cells_by_model: list[dict[str, str]]) -> list[Row]:
        names = dict.fromkeys(name for cells in cells_by_model for name in cells)
        return [Row(name, self.labels.row(name), [cells.get(name, "") for cells in cells_by_model]) for name in names]

    def _yes_or_no(self) -> Iterator[Row]:
        """A row for each term of dummies that is left out, each absorbed factor, and each offset.

        A model has a factor's effects whether it absorbs them or fits dummies.
        """
        layouts = [model.description.parts.layout for model in self.models]
        absorbed = [[part for name in layout.absorbed_sizes() for part in effects_in(name)] for layout in layouts]
        dummies = [{_unordered(row.term) for row in model.rows.values() if row.is_dummy} for model in self.models]
        effects = [set(map(_unordered, names)) | terms for names, terms in zip(absorbed, dummies, strict=True)]
        offsets = [[layout.spec.variables[k].name for k in layout.spec.offsets] for layout in layouts]
        factors = {_unordered(name): name for names in absorbed for name in names}
        hidden = {_unordered(term): term for model in self.models for term in self._hidden_terms(model)}
        for key, term in hidden.items():
            if key not in factors:
                yield Row(term, self.labels.term(term), [_YES_OR_NO[key in held] for held in effects])
        for key, name in factors.items():
            yield Row(f"{name} effects", self.labels.effects(name), [_YES_OR_NO[key in held] for held in effects])
        for name in dict.fromkeys(name for names in offsets for name in names):
            yield Row(name, self.labels.variable(name), [_YES_OR_NO[name in names] for names in offsets])

    def _hidden_terms(self, model: Model) -> list[str]:
        """The model's terms of dummies that have no coefficient in the table."""
        shown = {row.term for name, row in model.rows.items() if name in self._shown}
        return list(dict.fromkeys(row.term for row in model.rows.values() if row.is_dummy and row.term not in shown))

    def _other_coefficients(self, model: Model) -> dict[str, str]:
        uncounted = {INTERCEPT, *self._hidden_terms(model)}
        count = sum(name not in self._shown and row.term not in uncounted for name, row in model.rows.items())
        return {"other coefficients": f"{count:,}"} if count else {}

    def _method(self, model: Description) -> tuple[dict[str, str], ...]:
        """The cells that say how a model was fitted, in groups whose order is the same for all."""
        spec = model.parts.layout.spec
        weights, ways = spec.roles.weights, spec.roles.cluster_ways
        errors = model.standard_errors()
        clusters = [self.labels.term(way.column) for way in ways if not way.is_given]
        return (
            {"rows where": spec.where.text} if spec.where else {},
            {"weights": "given" if weights.is_given else self.labels.variable(weights.column)} if weights else {},
            {"standard errors": errors.kind} if errors else {},
            {"clustered by": joined(clusters, " and ") if len(clusters) == len(ways) else clustered_by(spec.roles)}
            if ways
            else {},
            {name: relabelled(cell, self._labels_by_name) for name, cell in model.settings().items()},
        )

    @cached_property
    def _statistics(self) -> dict[str, Statistic]:
        """Those to show, each as a model that has it gives it. The tests between the models come last."""
        present = {
            name: statistic
            for model in self.models
            for name, statistic in model.statistics.items()
            if not math.isnan(statistic.value)
        }
        if self.comparison.stats is not None:
            return {name: present[name] for name in self.comparison.stats if name in present}
        names = dict.fromkeys(name for model in self.models for name in model.statistics)
        unfit = set() if self._are_comparable else _INFORMATION_CRITERIA
        in_order = sorted(names, key=lambda name: name in ("f", "df", "p"))
        return {
            name: present[name] for name in in_order if name in present and present[name].is_usual and name not in unfit
        }

    def _statistic(self, name: str) -> Row:
        first = self._statistics[name]
        values = [model.statistics[name].value if name in model.statistics else math.nan for model in self.models]
        cells = ["" if math.isnan(value) else (first.format or self._number)(float(value)) for value in values]
        return Row(first.heading, self.labels.row(first.heading), cells)

    # The notes.

    @cached_property
    def _are_comparable(self) -> bool:
        first, *others = (model.description.parts for model in self.models)
        return all(have_the_same_outcomes(first, other) for other in others)

    def _key(self) -> Iterator[str]:
        """How to read the table."""
        descriptions = self.comparison.descriptions
        if any(not math.isnan(row.se) for model in self.models for row in model.rows.values()):
            marks = [
                Latex(rf"$^{{{'*' * count}}}\,p<{threshold:g}$", f"{'*' * count} p < {threshold:g}")
                for count, threshold in enumerate(self.comparison.stars, 1)
            ]
            sentence = "Standard errors are in brackets."
            yield joined([sentence, " ", joined(marks, ", "), "."]) if marks else sentence
        two_way = [name for name, model in descriptions.items() if len(model.parts.layout.spec.roles.cluster_ways) > 1]
        if two_way and "clusters" in self._statistics:
            yield f"In {listing(two_way, len(two_way))}, the clusters are counted in the way that has fewer."
        names_by_method = defaultdict(list)
        for name, model in descriptions.items():
            if "mse" in self._statistics and (error := model.held_out_error()):
                names_by_method[error.method].append(name)
        for method, names in names_by_method.items():
            yield f"The held-out mean squared error (MSE) of {listing(names, len(names))} is by {method}."

    def warnings(self) -> Iterator[str]:
        """The notes that qualify the statistics and the coefficients that are shown."""
        models = self.comparison.descriptions
        if not self._are_comparable:
            for names, words in ((_R_SQUARED, "R-squared"), (_INFORMATION_CRITERIA, "AIC or BIC")):
                if names & self._statistics.keys():
                    yield f"The models differ in their response, rows or weights, so their {words} does not rank them."
        about_zero = [name for name, model in models.items() if model.parts.df_total == model.fit.n]
        if 0 < len(about_zero) < len(models) and _R_SQUARED & self._statistics.keys():
            listed = listing(about_zero)
            yield f"With no intercept, R-squared in {listed} is measured from zero, and cannot be compared."
        if "mse" in self._statistics:
            yield from _about_held_out_errors(models)
        yield from about_estimates(self.comparison, self._shown, self._labels_by_name)


def _unordered(term: str) -> frozenset[str]:
    """A term's variables, which are the same for a:b and for factor(b):a."""
    return frozenset(map(variable_of, term.split(":")))


def _about_held_out_errors(models: dict[str, Description]) -> Iterator[str]:
    optimistic = [name for name, model in models.items() if (error := model.held_out_error()) and error.is_too_low]
    if optimistic:
        names = listing(optimistic, len(optimistic))
        yield f"The error of {names} may be too low: the folds part neighbouring rows whose residuals are alike."
    for name, model in models.items():
        if (error := model.held_out_error()) and error.omission:
            yield f"The error of {name} {error.omission}, so it may not rank the models."
