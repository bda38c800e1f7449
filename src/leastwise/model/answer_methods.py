"""The questions that any fit answers about its terms."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from leastwise.errors import LeastwiseError, quoted
from leastwise.model.parts import FitParts
from leastwise.render.table import Table

Names = str | list[str] | tuple[str, ...]
_FIGURES = ("se", "t", "p", "lower", "upper")


@dataclass(frozen=True, kw_only=True)
class Coefficient:
    """One row of `fit.table()`. A penalised fit has only this much."""

    term: str
    coef: float
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        from leastwise.least_squares.reasons import FORMATS

        columns = {name: [value] for name, value in asdict(self).items() if name != "notes" and value is not None}
        return repr(Table(columns, self.notes, formats=FORMATS))

    def __float__(self) -> float:
        return self.coef

    def __getattr__(self, name: str) -> Any:
        reason = " A penalty biases it on purpose, so that would mislead. Use lw.ols." if name in _FIGURES else ""
        raise AttributeError(f"This coefficient has no {name!r}.{reason}", name=name, obj=self)


@dataclass(frozen=True, kw_only=True, repr=False)
class TestedCoefficient(Coefficient):
    """With its standard error, its test against zero, and its 95% interval. `df` is None unless it has its own."""

    se: float
    t: float
    p: float
    lower: float
    upper: float
    df: float | None = None


class Answers(ABC):
    """A part of `Fit`. Each table has `estimate`, and for least squares `se`, `t`, `p`, `lower` and `upper`, under the
    fit's own kind of errors. What the data cannot estimate is NaN, and the table's notes say why."""

    _parts: FitParts

    __iter__ = None  # or Python would try fit[0], fit[1] and so on

    @abstractmethod
    def table(self) -> Table:
        """The coefficients."""

    @abstractmethod
    def _caveats(self, terms: Collection[str] | None = None) -> list[str]:
        """The notes that qualify these terms' figures."""

    def __getitem__(self, term: str) -> Coefficient:
        """One coefficient, by its name in `terms`: `coef`, and for least squares `se`, `t`, `p`, `lower`, `upper`."""
        from leastwise.answers.expressions import coefficient_position

        if not isinstance(term, str):
            raise LeastwiseError(f"{quoted(term)} is no name of a term. For a position, use fit.coef[...].")
        position = coefficient_position(self._parts, term)
        table = self.table()
        figures = {name: float(table[name][position]) for name in (*_FIGURES, "df") if name in table}
        kind = TestedCoefficient if figures else Coefficient
        return kind(term=term, coef=float(table["coef"][position]), notes=tuple(self._caveats([term])), **figures)

    def __contains__(self, term: object) -> bool:
        return term in self._parts.terms

    def estimate(self, *expressions: str, level: float = 0.95) -> Table:
        """Arithmetic on the coefficients, a row for each expression: `estimate("a + b", "-x / (2 * I(x^2))")`.

        Where one is not linear, its error is by the delta method, with exact derivatives.
        """
        from leastwise.answers import tables

        return tables.of_expressions(self._parts, expressions, level)

    def means(
        self,
        data: Any,
        term: Names,
        by: Names | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        level: float = 0.95,
        weights: Any = None,
    ) -> Table:
        """The model's mean of y at each level of `term`, within each level of `by`.

        Other factors have their levels weighted equally, and numeric columns are at their means in `data`.
        `at` sets columns instead, each to a value or a list: `at={"age": [30, 50]}`.
        """
        from leastwise.answers import tables
        from leastwise.answers.means import MeansQuestion, adjusted_means

        question = MeansQuestion.of(self._parts.layout, term, by, at)
        return tables.of_means(self._parts, adjusted_means(question, question.grid(self._parts, data, weights)), level)

    def pairs(
        self,
        data: Any,
        term: Names,
        by: Names | None = None,
        adjust: str = "tukey",
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        weights: Any = None,
    ) -> Table:
        """The difference between every two of those `means`, named in `contrast` as "a - b".

        The p-values and intervals allow for the number of pairs in each group: `adjust` is "tukey", "holm" or "none".
        """
        from leastwise.answers import tables
        from leastwise.answers.means import MeansQuestion, adjusted_means

        question = MeansQuestion.of(self._parts.layout, term, by, at)
        return tables.of_pairs(
            self._parts, adjusted_means(question, question.grid(self._parts, data, weights)), adjust, level
        )

    def slopes(
        self,
        data: Any,
        column: str,
        by: Names | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        weights: Any = None,
    ) -> Table:
        """The derivative of the fitted y in a column of the data, through every term that reads that column.
        For a factor, it is the change from the baseline to each other level, named in `contrast`.

        It is averaged over the rows of `data`, or over those at each value of `by`, which may be any column.
        `at` gives all the rows other values first: `at={"age": [30, 50]}`. The rows count by `weights`, or else
        by the fit's frequency or sampling weights.
        """
        from leastwise.answers import tables
        from leastwise.answers.slopes import SlopeQuestion

        question = SlopeQuestion.of(self._parts.layout, column, by, at)
        return tables.of_slopes(self._parts, question, data, weights, level)
