"""Which inputs a report speaks of: those that were asked for, and those that could matter most."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.answers.inputs import Inputs, columns_of
from leastwise.answers.means import input_names
from leastwise.core.numbering import PREDICTORS
from leastwise.design.layout import Layout
from leastwise.design.terms.numeric import NumericTerm
from leastwise.model.parts import FitParts

_MOST_EXAMINED = 30


@dataclass(frozen=True, kw_only=True)
class Subjects:
    """Each entry of the `focus` is one input, or those of an interaction. The `others` are in the model's order.

    `unexamined` counts the inputs that are left out, since their coefficients are the weakest of very many.
    """

    inputs: Inputs
    focus: list[list[str]]
    others: list[str]
    unexamined: int

    @staticmethod
    def of(parts: FitParts, focus: Any) -> Subjects:
        usual = Inputs(parts.layout, _ratios(parts.layout))
        entries = focus if isinstance(focus, list | tuple) else [focus]
        named = [_named(usual, entry) for entry in entries if entry is not None]
        chosen = {name for names in named for name in names if name not in usual.readers}
        ratios = [name for name in _ratios(parts.layout) if chosen.isdisjoint(columns_of(usual.variables[name]))]
        inputs = Inputs(parts.layout, {*ratios, *chosen})
        strengths = _strengths(parts, inputs)
        leads = {names[0] for names in named}
        others = [name for name in strengths if name not in leads and not parts.estimate.is_constant]
        # People put first what they came for.
        examined = {*others[:1], *sorted(others, key=lambda name: -strengths[name])[:_MOST_EXAMINED]}
        return Subjects(
            inputs=inputs,
            focus=named,
            others=[name for name in others if name in examined],
            unexamined=len(others) - len(examined),
        )

    def with_partners(self) -> list[str]:
        """Every input that is needed to move them: all that share a term with one, however indirectly."""
        names = [*(name for names in self.focus for name in names), *self.others]
        names += [name for term in self.inputs.offsets for name in self.inputs.of_term(term)]
        reached = dict.fromkeys(names)
        while names:
            new = [name for name in self.inputs.partners(names.pop()) if name not in reached]
            reached |= dict.fromkeys(new)
            names += new
        return list(reached)


def _ratios(layout: Layout) -> list[str]:
    """The variables such as I(a / b) that can move alone, since one of their columns is in no other."""
    inputs = Inputs(layout)
    return [
        name
        for name, variable in inputs.variables.items()
        if isinstance(variable, NumericTerm)
        and len(columns_of(variable)) > 1
        and any(inputs.uses[column] == 1 for column in columns_of(variable))
    ]


def _named(inputs: Inputs, text: Any) -> list[str]:
    """From the name of a column, a term or a coefficient."""
    names = inputs.layout.names
    if text in names and text not in inputs.uses:
        for term in inputs.terms:
            if names.index(text) in term.columns:
                return inputs.of_term(term)
    chosen = []
    for name in input_names(inputs, text):
        holders = [each for each, variable in inputs.alone.items() if name in columns_of(variable)]
        is_only_there = name not in inputs.readers and len(holders) == 1
        chosen.append(holders[0] if is_only_there else name)
    return chosen


def _strengths(parts: FitParts, inputs: Inputs) -> dict[str, float]:
    """For each input that varies, the most that a standard deviation of any of its columns moves y."""
    estimate = parts.estimate
    spreads = estimate.moments.sd[PREDICTORS]
    by_column = np.nan_to_num(np.abs(estimate.coef)) * spreads
    strengths = {}
    for name, terms in inputs.readers.items():
        columns = [column for term in terms if term not in inputs.offsets for column in term.columns.tolist()]
        if spreads[columns].any():
            strengths[name] = float(by_column[columns].max())
    return strengths
