"""The terms that a search chooses among, and the layout of a model that has only some of them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.jit import Bools, Ints
from leastwise.design.condition import Condition
from leastwise.design.imputation import twin_pairs
from leastwise.design.layout import Layout
from leastwise.design.spec import ARRAY, Spec
from leastwise.design.terms.base import Measurement
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import NumericTerm
from leastwise.errors import unknown
from leastwise.formula.syntax import Name, show
from leastwise.passes.audit import Counts


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms of a `layout` in which each column of an array is one. Every model has those that are `kept`.

    needs[t, u] says that term t is only allowed beside the earlier u.
    """

    layout: Layout
    needs: Bools
    kept: Bools

    @staticmethod
    def of(layout: Layout, keep: Sequence[str | int]) -> Terms:
        """The terms of a full model. `keep` has names, or positions among the terms."""
        layout = _by_column(layout)
        names = [term.name for term in layout.terms]
        needs = _marginality(layout)
        kept = np.zeros(len(names), np.bool_)
        positions: dict[str | int, int] = {key: t for t, name in enumerate(names) for key in (name, t)}
        for name in keep:
            if not isinstance(name, Hashable) or name not in positions:
                raise unknown("term", str(name), names, " to keep")
            kept[positions[name]] = True
        if not layout.spec.has_intercept:  # the first factor stands in for it, and the others are coded to suit
            kept |= [isinstance(term, FactorTerm) and term.baseline is None for term in layout.terms]
        return Terms(layout, needs, kept | needs[kept].any(axis=0))

    @cached_property
    def widths(self) -> Ints:
        return np.array([term.width for term in self.layout.terms], np.int64)

    def names(self, chosen: Bools) -> list[str]:
        return [self.layout.terms[t].name for t in np.flatnonzero(chosen)]

    def columns(self, chosen: Bools) -> Ints:
        """The numbers of these terms' columns in [1 X]."""
        return np.flatnonzero(chosen.repeat(self.widths)) + 1

    def layout_of(self, chosen: Bools) -> Layout:
        """The layout of a model with only these terms, coded as in the full one. It reads no other column."""
        layout = self.layout
        written = chosen.copy()
        written[[twin for _, twin in twin_pairs(layout)]] = False  # no formula names an indicator
        smaller = layout.only(np.flatnonzero(chosen).tolist(), _formula(layout.spec, self.names(written)))
        return replace(smaller, spec=replace(smaller.spec, ignored_powers=()))


def _formula(spec: Spec, names: list[str]) -> str:
    right = " + ".join([*names, *(spec.variables[k].name for k in spec.offsets)]) or "1"
    return f"{spec.response.name} ~ {right}" + ("" if spec.has_intercept else " - 1")


def _by_column(layout: Layout) -> Layout:
    """The layout of an array as that of a frame, whose columns x1, x2 and so on are each a term."""
    spec = layout.spec
    if spec.form != "array":
        return layout
    if not spec.array_width:
        return replace(layout, spec=replace(spec, form="frame"))
    (matrix,) = spec.variables
    assert isinstance(matrix, Measurement)
    names = matrix.column_names()
    variables = tuple(NumericTerm(name, Name(name), epsilon=matrix.epsilon) for name in names)
    spec = replace(spec, form="frame", variables=variables, crossings=tuple((k,) for k in range(len(names))))
    inputs = dict.fromkeys(names, layout.inputs[ARRAY]) | {name: layout.inputs[name] for name in spec.response_inputs}
    return Layout(spec, inputs, variables)


def _marginality(layout: Layout) -> Bools:
    """Which terms each needs: those that it contains or marks the gaps of, and any on which its coding relies."""
    crossings = [set(crossing) for crossing in layout.spec.crossings]
    needs = np.zeros((len(crossings), len(crossings)), np.bool_)
    for t, twin in twin_pairs(layout):
        needs[twin, t] = True
    for t, crossing in enumerate(crossings):
        if len(crossing) == 1:
            continue
        needs[t, :t] |= [earlier < crossing for earlier in crossings[:t]]
        for k, variable in zip(layout.spec.crossings[t], layout.terms[t].variables, strict=True):
            if isinstance(variable, FactorTerm) and variable.baseline is not None:
                first = next(u for u, earlier in enumerate(crossings) if crossing - {k} <= earlier)
                needs[t, first] |= first != t and not variable.has_own_coding
        needs[t] |= needs[needs[t]].any(axis=0)
    return needs


def on_same_rows(smaller: Layout, full: Layout, counts: Counts) -> tuple[Layout, Counts]:
    """The smaller model's layout and counts, on the rows of the full one.

    If a column that it does not read has missing cells, a condition leaves those rows out, so that the methods which
    take the training rows again find the same ones.
    """
    spec = smaller.spec
    if spec.imputes or not (counts.missing.keys() & full.inputs.keys() - smaller.inputs.keys()):
        return smaller, counts
    lacked = [name for name in counts.missing if name in full.needs(with_response=True)]
    present = [f"!is.na({show(full.spec.lags.get(name, Name(name)))})" for name in lacked]
    where = Condition.of(" & ".join([f"({spec.where.text})", *present] if spec.where else present))
    counts = replace(
        counts, read=counts.read - counts.dropped, excluded=counts.excluded + counts.dropped, dropped=0, missing={}
    )
    return replace(smaller, spec=replace(spec, where=where)), counts
