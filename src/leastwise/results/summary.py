"""A summary of rows that can be added to another, saved, and fitted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from leastwise.atomic import FilePath
from leastwise.design.layout import Layout
from leastwise.design.rounded_levels import respelt
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import LeastwiseError, counted, printable
from leastwise.passes.folds import FoldPlan, RandomFolds
from leastwise.passes.grams import Grams


@dataclass(frozen=True, eq=False)
class SummaryParts:
    grams: Grams
    folds: FoldPlan | None


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `leastwise.summarize` returns. Add it to another, `save` it, or pass it to `ols` or `ridge`."""

    _parts: SummaryParts

    @property
    def n(self) -> int:
        """The rows that it holds."""
        return self._parts.grams.counts.used

    def __add__(self, other: Summary) -> Summary:
        if not isinstance(other, Summary):
            return NotImplemented
        theirs = other._identity()
        for aspect, value in self._identity().items():
            if theirs[aspect] != value:
                raise LeastwiseError(
                    f"These summaries are of different models: they differ in their {aspect}. Make both with the same "
                    "formula and options, and with nothing that learns from each part's own rows: scale(), poly(), "
                    "cut() without a list of breaks, or a spline without knots and Boundary.knots."
                )
        own = self._parts.grams
        added = other._parts.grams
        return Summary(replace(self._parts, grams=_spelt_like(own, added) + _spelt_like(added, own)))

    def __radd__(self, other: int) -> Summary:
        return self if other == 0 else NotImplemented  # for sum()

    def save(self, path: FilePath) -> None:
        """Write it as JSON that `leastwise.load` reads."""
        from leastwise.store.files import save

        save(self, path)

    def __repr__(self) -> str:
        return f"Summary of {counted(self.n, 'row')} for {printable(self._parts.grams.layout.spec.formula)}"

    def _identity(self) -> dict[str, Any]:
        spec = self._parts.grams.layout.spec
        weights = spec.roles.weights
        folds = self._parts.folds
        return {
            "response": spec.response.name,
            "terms": ([variable.name for variable in spec.variables], spec.crossings, spec.has_intercept, spec.form),
            "absorbed factors": spec.absorbed,
            "columns, centres or bases": [variable.definition for variable in (spec.response, *spec.variables)],
            "weights": (weights.column, spec.roles.weight_kind) if weights else None,
            "conditions on the rows": spec.where,
            "folds": folds.count if isinstance(folds, RandomFolds) else folds,
        }


def _spelt_like(grams: Grams, other: Grams) -> Grams:
    """With any levels that an old file had rounded spelt as the other spells them."""
    layout = grams.layout
    if not any(factor.has_rounded_levels for factor in layout.factors.values()):
        return grams
    variables = tuple(map(_respelt, layout.spec.variables, other.layout.spec.variables))
    return replace(grams, layout=Layout.of_every_level(replace(layout.spec, variables=variables), layout.inputs))


def _respelt(variable: Variable, other: Variable) -> Variable:
    if not (isinstance(variable, FactorTerm) and isinstance(other, FactorTerm)):
        return variable
    new_levels = other.declared or other.levels
    return replace(
        variable,
        levels=respelt(variable.name, variable.levels, new_levels),
        declared=variable.declared and respelt(variable.name, variable.declared, new_levels),
    )
