"""A summary of rows that can be added to another, saved, and fitted."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from leastwise.design.layout import Layout
from leastwise.design.terms.absorbed import Levels
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm, upgraded_levels
from leastwise.errors import LeastwiseError, counted, printable, quoted
from leastwise.formula.syntax import Name
from leastwise.model.saveable import Saveable
from leastwise.passes.folds import FoldPlan, RandomFolds
from leastwise.passes.grams import Grams
from leastwise.sources import times
from leastwise.sources.columns import PLAIN_NUMBER, Labels
from leastwise.sources.levels import text_level


@dataclass(frozen=True, eq=False)
class SummaryParts:
    """The frozen record inside a summary: its Grams, and the plan by which rows were assigned to folds."""

    grams: Grams
    folds: FoldPlan | None


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Saveable):
    """What `leastwise.summarize` returns. Add it to another, `save` it, or pass it to `ols` or `ridge`."""

    _parts: SummaryParts

    @property
    def n(self) -> int:
        """The number of rows that it summarises."""
        return self._parts.grams.counts.used

    def __add__(self, other: Summary) -> Summary:
        if not isinstance(other, Summary):
            return NotImplemented
        theirs = other._signature()
        for aspect, value in self._signature().items():
            if theirs[aspect] != value:
                raise LeastwiseError(
                    f"These summaries are of different models: they differ in their {aspect}. Make both with the same "
                    "formula and options. With scale(), poly(), cut() without a list of breaks, or a spline without "
                    "knots and Boundary.knots, which learn from the rows, use summarize(after=first) in place of +: "
                    "it gives the total of both."
                )
        left = self._parts.grams
        right = _with_folds_shuffled(other._parts, seed=self.n)
        return Summary(replace(self._parts, grams=_spelt_like(left, right) + _spelt_like(right, left)))

    def __radd__(self, other: int) -> Summary:
        return self if other == 0 else NotImplemented  # for sum()

    def __repr__(self) -> str:
        return f"Summary of {counted(self.n, 'row')} for {printable(self._parts.grams.layout.spec.formula)}"

    def _signature(self) -> dict[str, Any]:
        """The aspects of the model that two summaries must share to be added, each under its name in messages."""
        spec = self._parts.grams.layout.spec
        weights = spec.roles.weights
        folds = self._parts.folds
        return {
            "response": spec.response.name,
            "imputation": spec.imputes,
            "terms": ([variable.name for variable in spec.variables], spec.crossings, spec.has_intercept, spec.form),
            "absorbed factors": spec.absorbed,
            "columns, centres or bases": [variable.definition for variable in (spec.response, *spec.variables)],
            "weights": (weights.column, spec.roles.weight_kind) if weights else None,
            "conditions on the rows": spec.where,
            "folds": folds.count if isinstance(folds, RandomFolds) else folds,
        }


def _with_folds_shuffled(parts: SummaryParts, seed: int) -> Grams:
    """The Grams with their random folds renumbered, unless they went on from an earlier summary's.

    Summaries that were made apart put their i-th rows in one fold. Daily batches that list the same shops in the same
    order would then hold out whole shops.
    """
    grams, plan = parts.grams, parts.folds
    if not isinstance(plan, RandomFolds) or plan.rows_before or not seed:
        return grams
    shuffled = RandomFolds(plan.count, seed).folds_at(0, plan.count)
    names = {name: plan.names[k] for name, k in zip(plan.names, shuffled, strict=True)}
    return replace(grams, by_fold={names[fold]: gram for fold, gram in grams.by_fold.items()})


def _spelt_like(grams: Grams, other: Grams) -> Grams:
    """The Grams, with any levels from an older file spelt as the `other` spells them."""
    layout = grams.layout
    if any(factor.has_rounded_levels for factor in layout.factors.values()):
        variables = tuple(map(_respelt, layout.spec.variables, other.layout.spec.variables))
        layout = Layout.of_every_level(replace(layout.spec, variables=variables), layout.inputs)
    if layout.spec.is_verbatim and not other.layout.spec.is_verbatim:
        variables = tuple(map(_with_canonical_levels, layout.spec.variables, other.layout.spec.variables))
        where = other.layout.spec.where
        layout = Layout.of_every_level(
            replace(layout.spec, variables=variables, where=where, is_verbatim=False), layout.inputs
        )
        if grams.by_level:
            parts = [
                replace(part, levels=tuple(map(_canonical_absorbed_levels, part.levels)))
                for part in grams.by_level.parts
            ]
            grams = replace(grams, by_level=replace(grams.by_level, parts=tuple(parts)))
    return replace(grams, layout=layout)


def _canonical_levels(name: str, stored: tuple[str, ...]) -> tuple[str, ...]:
    """The stored levels as they are now spelt. It raises LeastwiseError if two of them become one."""
    levels = tuple(map(text_level, stored))
    for level, count in Counter(levels).most_common(1):
        if count > 1:
            raise LeastwiseError(
                f"A summary saved by an earlier leastwise holds {name} {quoted(level)} in {count} spellings, which are "
                "now one level. Summarise its rows again."
            )
    return levels


def _with_canonical_levels(variable: Variable, other: Variable) -> Variable:
    if not (isinstance(variable, FactorTerm) and isinstance(variable.expression, Name)):
        return variable
    are_durations = isinstance(other, FactorTerm) and other.levels and all(map(times.DURATION.fullmatch, other.levels))
    if are_durations and all(map(PLAIN_NUMBER.fullmatch, variable.levels)):  # which were spelt as their days
        return replace(variable, levels=tuple(times.duration_level(Fraction(level)) for level in variable.levels))
    declared = variable.declared and tuple(map(text_level, variable.declared))
    return replace(
        variable, levels=_canonical_levels(f"the level of {variable.name}", variable.levels), declared=declared
    )


def _canonical_absorbed_levels(levels: Levels) -> Levels:
    columns = list(levels.columns)
    for k, column in enumerate(columns):
        if isinstance(column, Labels):
            columns[k] = replace(column, levels=_canonical_levels("the absorbed level", column.levels))
    return Levels(tuple(columns))


def _respelt(variable: Variable, other: Variable) -> Variable:
    if not (isinstance(variable, FactorTerm) and isinstance(other, FactorTerm)):
        return variable
    new_levels = other.declared or other.levels
    return replace(
        variable,
        levels=upgraded_levels(variable.name, variable.levels, new_levels),
        declared=variable.declared and upgraded_levels(variable.name, variable.declared, new_levels),
    )
