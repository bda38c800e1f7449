"""The steps of conjugate gradients, and how a run of them asks for its products.

A run is a generator, which yields a mix of [1 X y] and is sent the reply. So whoever drives it can serve several runs
by one reading of the rows.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from leastwise.core.jit import Floats
from leastwise.penalised.ridge.iterative.equations import Equations
from leastwise.penalised.sparse.design import Product

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Reply:
    """A mix's `product` on the training rows, and what the driver `observed` of it, which is linear in it."""

    product: Product
    observed: Floats


Asking = Generator[Floats, Reply, T]


def reply_to(equations: Equations, mix: Floats) -> Asking[Reply]:
    """With its product reduced, so that for the slopes of b it is A b."""
    reply = yield mix
    return Reply(equations.reduced_product(reply.product), reply.observed)


class ConjugateGradients:
    """Conjugate gradients on (A + alpha) b = residual, from b = 0. The caller adds up b, or what it needs of b.

    direction = evened residual + memory * the last direction, and squares = residual' evened residual.
    Given A's `diagonal`, it divides by that, which evens out columns in unlike units and common words beside rare ones.
    """

    def __init__(self, alpha: float, residual: Floats, diagonal: Floats | None = None) -> None:
        self.alpha = alpha
        self.residual = residual.copy()
        self._evening = None if diagonal is None else 1 / (diagonal + alpha)
        self.direction = self._evened().copy()
        self.squares = float(residual @ self.direction)
        self.memory = 0.0

    def length(self, product: Product) -> float:
        """Of the step along the direction, whose product with A this is."""
        return float(self.squares / (product.squares + self.alpha * (self.direction @ self.direction)))

    def step(self, length: float, product: Product) -> None:
        change = self.alpha * self.direction
        change += product.with_columns
        change *= length
        self.residual -= change
        evened = self._evened()
        squares = self.residual @ evened
        self.memory = float(squares / self.squares)
        self.squares = float(squares)
        self.direction *= self.memory
        self.direction += evened

    @property
    def left(self) -> float:
        """The residual's length."""
        return float(np.linalg.norm(self.residual))

    def _evened(self) -> Floats:
        return self.residual if self._evening is None else self._evening * self.residual
