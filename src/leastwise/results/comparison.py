"""Models side by side."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from leastwise.errors import LeastwiseError
from leastwise.inference.comparison import NestedTest, NoTest, between_neighbours
from leastwise.inference.nesting import require_same_rows
from leastwise.results.exports import Printable
from leastwise.results.fit import Fit
from leastwise.results.parts import parts_of
from leastwise.results.table import Table

_FEWEST_MODELS = 2


@dataclass(frozen=True)
class ComparisonParts:
    """There is one of the `tests` for each fit after the first."""

    fits: tuple[Fit, ...]
    tests: tuple[NestedTest | NoTest, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printable):
    """What `leastwise.compare` returns. `comparison["f"]` is short for `comparison.models["f"]`."""

    _parts: ComparisonParts

    @cached_property
    def coefficients(self) -> Table:
        """A row for each term, and a column for each model."""
        from leastwise.present import comparison

        return comparison.coefficients(self._parts)

    @cached_property
    def models(self) -> Table:
        """A row for each model: `df_resid`, `rss`, `r2`, `adj_r2`, `aic`, `bic`, and the test against the model
        above (`df`, `sum_sq`, `f`, `p`), NaN where there is none."""
        from leastwise.present import comparison

        return comparison.models(self._parts)

    def render(self, style: str) -> str:
        """As "text", "markdown", "latex" or "html"."""
        from leastwise.present import comparison

        return comparison.document(self._parts).render(style)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.models[name]


def compare(*fits: Fit) -> Comparison:
    """Set fitted models side by side, with an F test between neighbours where one is nested in the other.

    As in R, every F uses the residual mean square of the largest model. Fits on different rows are refused.
    """
    if len(fits) < _FEWEST_MODELS or not all(isinstance(fit, Fit) for fit in fits):
        raise LeastwiseError("compare needs two or more fitted models, as in compare(small, large) or compare(*fits).")
    first, *others = map(parts_of, fits)
    for number, other in enumerate(others, 2):
        require_same_rows(first, other, number)
    return Comparison(ComparisonParts(fits, tuple(between_neighbours([first, *others]))))
