"""scale(x), which can stand anywhere in an expression, and learns its mean and spread from the training rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.block import Block
from leastwise.core.gram import Gram
from leastwise.core.products import gram_of
from leastwise.design.terms.base import as_dense
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.syntax import Call, Chain, Node, Scaled, show, walk
from leastwise.sources.columns import Numbers


@dataclass(frozen=True)
class MeanAndSD:
    """A mean, and a standard deviation with the divisor n - 1."""

    mean: float
    sd: float

    @staticmethod
    def of(gram: Gram | None) -> MeanAndSD | None:
        """From the Gram of one column; None if that is constant or empty."""
        if gram is None:
            return None
        moments = gram.moments()
        if not moments.sd[1]:
            return None
        return MeanAndSD(float(moments.mean[1]), float(moments.sd[1]) * math.sqrt(gram.n / (gram.n - 1)))


def gram_where_present(numbers: Numbers) -> Gram | None:
    """Of one or more columns, over the rows in which the first has a value."""
    columns = as_dense(numbers)
    rows = np.flatnonzero(np.isfinite(columns.hi[:, 0]))
    return gram_of(Block((columns,), len(columns.hi), rows=rows), exact=True) if len(rows) else None


def unlearnt_scales(node: Node) -> Iterator[Call]:
    """Innermost first."""
    for part in walk(node):
        if isinstance(part, Call) and part.function == "scale" and not isinstance(part, Scaled):
            yield part


def with_spreads(node: Node, spreads: Mapping[str, MeanAndSD]) -> Node:
    """The expression with each call of scale() that is in `spreads`, by its text, knowing its own."""
    if isinstance(node, Chain):
        rest = tuple((sign, with_spreads(operand, spreads)) for sign, operand in node.rest)
        return Chain(with_spreads(node.first, spreads), rest)
    if not isinstance(node, Call):
        return node
    arguments = tuple(with_spreads(argument, spreads) for argument in node.arguments)
    if node.function == "scale" and (spread := spreads.get(show(node))):
        return Scaled("scale", arguments, mean=spread.mean, sd=spread.sd)
    return replace(node, arguments=arguments)


def too_few_values(name: str, expression: Node, degree: int | None = None) -> LeastwiseError:
    fewest = degree + 1 if degree else 2
    remedy = "Lower the degree, or leave the term out." if degree else "Leave the term out."
    return LeastwiseError(
        f"{quoted(name)} needs at least {fewest} different values of {quoted(show(expression))}, "
        f"and the data has fewer. {remedy}"
    )
