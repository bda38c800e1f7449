"""What was asked about alpha, a `Search`, and what came of it, a `Selection`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted
from leastwise.passes.folds import FoldPlan, RandomFolds
from leastwise.validation.curve import AlphaRule, Curve, error_curve
from leastwise.validation.schemes import Scheme
from leastwise.validation.validator import Validator

_MOST_ALPHAS = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection:
    """Unless `is_tuned`, a `curve` measures the one alpha that was given. `own_grid` means that the data gave the grid.

    `dependence` is that of neighbouring rows in different folds (see `neighbours`); NaN where it was not looked at.
    """

    alpha: float
    is_tuned: bool
    rule: AlphaRule
    own_grid: bool
    curve: Curve | None
    dependence: float = math.nan

    @property
    def search_curve(self) -> Curve | None:
        """None if alpha was given."""
        return self.curve if self.is_tuned else None

    @property
    def is_held_out(self) -> bool:
        return self.curve is not None and self.curve.scheme.holds_out

    @property
    def random_folds(self) -> RandomFolds | None:
        """How the rows were dealt to folds, if they were."""
        plan = self.curve.scheme.fold_plan if self.curve else None
        return plan if isinstance(plan, RandomFolds) else None

    def alpha_by(self, rule: AlphaRule) -> float | None:
        """What this rule would have chosen; None if alpha was given."""
        curve = self.search_curve
        return float(curve.alphas[curve.chosen(rule)]) if curve else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Search:
    """A fixed `alpha`; or else a `grid` (None for the data's own), in which `rule` chooses.

    Only a fixed alpha can go without a `scheme`, and it is then not measured.
    """

    alpha: float | None = None
    grid: Floats | None = None
    scheme: Scheme | None
    rule: AlphaRule = AlphaRule.MIN

    @property
    def holds_out(self) -> bool:
        return self.scheme is not None and self.scheme.holds_out

    @property
    def fold_plan(self) -> FoldPlan | None:
        return self.scheme.fold_plan if self.scheme else None

    def select(self, validator: Validator) -> tuple[Selection, float]:
        """Also returns the estimated relative error of the curve."""
        alphas = self.grid if self.alpha is None else np.array([self.alpha])
        curve = None
        error = 0.0
        if self.scheme:
            curve, error = error_curve(validator, self.scheme, alphas)
        alpha = self.alpha
        if alpha is None:
            assert curve
            alpha = float(curve.alphas[curve.chosen(self.rule)])
        selection = Selection(
            alpha=alpha, is_tuned=self.alpha is None, rule=self.rule, own_grid=alphas is None, curve=curve
        )
        return selection, error


def require_few_alphas(alphas: Any, responses: int = 1) -> None:
    """Before NumPy looks at them: a range takes no memory until it is made an array. Each response may have one."""
    most = max(_MOST_ALPHAS, responses)
    pending = [alphas]
    count = 0
    while pending and count <= most:
        entry = pending.pop()
        if isinstance(entry, list | tuple | range):
            inner = entry[: most + 1]
            count += len(inner)
            pending += inner
    if count > most:
        raise LeastwiseError(
            f"The grid has over {_MOST_ALPHAS:,} alphas. Give a flat list of 1 to {_MOST_ALPHAS:,} numbers, such as "
            "np.geomspace(low, high, 100)."
        )


def checked_grid(alphas: Any) -> Floats:
    require_few_alphas(alphas)
    try:
        grid = np.array(alphas, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        raise LeastwiseError(f"alpha is {quoted(alphas)}. Give a number, a list of numbers, or None.") from None
    if grid.ndim != 1 or not 0 < len(grid) <= _MOST_ALPHAS:
        raise LeastwiseError(
            f"The grid of alphas has shape {grid.shape}. Give a flat list of 1 to {_MOST_ALPHAS:,} numbers."
        )
    wrong = grid[~(np.isfinite(grid) & (grid >= 0))]
    if len(wrong):
        raise LeastwiseError(f"alpha is {wrong[0]:g}. It must be finite and not negative; 0 gives least squares.")
    return grid
