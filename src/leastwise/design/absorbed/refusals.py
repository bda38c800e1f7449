"""What cannot be done under absorbed effects, with the formula under which it can."""

from __future__ import annotations

from leastwise.design.absorbed.factor import AbsorbedFactor
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.errors import LeastwiseError, printable
from leastwise.formula.parser import parse
from leastwise.formula.syntax import show


def refuse_absorbed(spec: Spec) -> None:
    """For a penalised fit."""
    if spec.absorbed:
        raise LeastwiseError(
            f"Only least squares absorbs effects. With a penalty, fit them as dummies: {_with_dummies(spec, kept=None)}"
        )


def has_leverage(layout: Layout) -> bool:
    """One factor adds w / (its level's weight) to a row's leverage. With several, each row would need a solve."""
    return len(layout.spec.absorbed) <= 1


def require_leverage(layout: Layout, feature: str) -> None:
    if not has_leverage(layout):
        raise LeastwiseError(
            f"{feature} needs each row's leverage, which is computed under one absorbed factor, but not under several. "
            f"Absorb only the largest: {with_one_absorbed(layout)}"
        )


def with_one_absorbed(layout: Layout) -> str:
    """A formula for the same fit, with dummies for all but the largest factor."""
    assert layout.effects
    sizes = list(map(len, layout.effects.levels))
    return _with_dummies(layout.spec, kept=layout.spec.absorbed[sizes.index(max(sizes))])


def _with_dummies(spec: Spec, kept: AbsorbedFactor | None) -> str:
    formula = parse(spec.formula)
    terms = [show(formula.terms)]
    for factor in spec.absorbed:
        if factor != kept:
            terms.append(":".join(f"factor({show(expression)})" for expression in factor.expressions))
    ending = f" | {kept.name}" if kept else ""
    return printable(f"{show(formula.response)} ~ {' + '.join(terms)}{ending}")
