"""The methods by which any fit predicts new rows and estimates contrasts, adjusted means and average slopes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from leastwise.atomic import FilePath
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, one_of, quoted
from leastwise.model import predictor
from leastwise.model.parts import FitParts
from leastwise.model.predictor import PredictOptions, Request
from leastwise.model.score import Score, score
from leastwise.render.table import Table

Names = str | list[str] | tuple[str, ...]
_FIGURES = ("se", "t", "p", "lower", "upper")


class PredictionMethods:
    """The mixin that gives `Fit` its methods for predicting and scoring rows."""

    _parts: FitParts

    def predict(self, new: Any, *, scale: str = "model", unseen: str = "nan") -> Any:
        """An array with one prediction for each row of `new`, whose columns are matched by name.

        A row with a missing cell or an unseen level, or that an aliased fit cannot answer, gets NaN, and one
        LeastwiseWarning says which. Dask data gives a lazy column; a Spark frame gains the column `fit`.

        scale: "response" undoes a transform of y, such as log(y). The result is then a median, not a mean.
        unseen: "average" takes a level that training did not have as the average of those that it did.
        """
        return predictor.means(self._parts, new, PredictOptions(scale=scale, unseen=unseen))

    def interval(
        self,
        new: Any,
        kind: str = "prediction",
        level: float = 0.95,
        weights: Any = None,
        *,
        method: str | None = None,
        scale: str = "model",
        unseen: str = "nan",
    ) -> Any:
        """A Table of `fit`, `lower` and `upper` for each row of `new`.

        A "prediction" interval holds a new observation, a "confidence" interval the mean. After a weighted
        fit, the first needs the new rows' `weights`: a number, an array or a column's name.
        `scale` and `unseen` are as for `predict`.

        method: of a prediction interval. "normal" takes the errors as normal, with one variance. "empirical" follows
            the width and skew of held-out residuals. That is the default from 100 rows on for ridge, the lasso and
            robust standard errors, and for any fit after `calibrate`.
        """
        one_of("kind", kind, predictor.INTERVALS)
        request = Request(
            interval=kind,
            level=level,
            method=method,
            weights=weights,
            options=PredictOptions(scale=scale, unseen=unseen),
        )
        bounds = predictor.of_request(self._parts, new, request)
        return bounds_table(bounds.values(), bounds.outputs, [self._parts.layout], scale)

    def write_predictions(
        self,
        files: Any,
        path: FilePath,
        interval: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        *,
        method: str | None = None,
        scale: str = "model",
        unseen: str = "nan",
    ) -> None:
        """Stream `files` to a CSV at `path`: their columns, then `fit`, and `lower` and `upper` for an `interval`."""
        from leastwise.model.predictor import write, write_file

        request = Request(
            interval=interval,
            level=level,
            method=method,
            weights=weights,
            options=PredictOptions(scale=scale, unseen=unseen),
        )
        write_file(partial(write, self._parts, request), files, path)

    def contributions(self, new: Any, *, unseen: str = "nan") -> Any:
        """A Table that splits each row's prediction into `base` and a column for each term, offset and absorbed factor.

        A term's part is measured from its mean in training, so these are its linear SHAP values. A row that `predict`
        cannot answer is NaN, and `unseen` is as for that.
        """
        from leastwise.answers.contributions import contributions

        return contributions(self._parts, new, unseen)

    def inverse(
        self,
        y: Any,
        replicates: Any = 1,
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        weights: Any = None,
    ) -> Table:
        """A Table of the x that gives each reading in `y`, with an interval that includes the reading's own noise.

        Readings are in the units of the data, even after a model of log(y). Each is the mean of so many `replicates`.

        at: values for all the model's columns but x. A list gives rows for each of its values.
        weights: after a weighted fit, those of single readings: numbers, or a formula such as "1 / x^2".
        """
        from leastwise.answers.inverse import inverse

        return inverse(self._parts, y, replicates, at=at, level=level, weights=weights)

    def to_sql(
        self,
        table: str,
        dialect: str = "duckdb",
        *,
        name: str = "prediction",
        scale: str = "model",
        unseen: str = "nan",
    ) -> str:
        """A SQL query that selects every column of `table` and each row's prediction, which is NULL in place of NaN.

        dialect: "duckdb", "sqlite" or "postgres".
        name: of the new column. `scale` and `unseen` are as for `predict`.
        """
        from leastwise.sql.query import to_sql

        return to_sql(self._parts, table, dialect, name, PredictOptions(scale=scale, unseen=unseen))

    def residuals(self, data: Any, y: Any = None) -> Any:
        """The residual of each row of the data: y less its prediction, unweighted; NaN where there is none."""
        return predictor.of_residuals(self._parts, data, y).column()

    def score(
        self, data: Any, y: Any = None, *, weights: Any = None, scale: str = "model", unseen: str = "nan"
    ) -> float:
        """R-squared on these rows: 1 - RSS/TSS about the mean of their y. Unweighted unless `weights` is given.

        `scale` and `unseen` are as for `predict`.
        """
        request = Request(weights=weights, options=PredictOptions(scale=scale, unseen=unseen))
        return float(score(self._parts, data, y, request).r2)

    def errors(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        level: float = 0.95,
        method: str | None = None,
        scale: str = "model",
        unseen: str = "nan",
    ) -> Score:
        """The `n`, `r2`, `rmse` and `mae` of the predictions for these rows, and the `coverage` of their intervals.

        The keywords are those of `score` and `interval`.
        """
        options = PredictOptions(scale=scale, unseen=unseen)
        request = Request(interval="prediction", level=level, method=method, weights=weights, options=options)
        return score(self._parts, data, y, request)


def bounds_table(values: Any, outputs: Sequence[str], layouts: Iterable[Layout], scale: str) -> Any:
    """A Table of the predictions and their bounds, with notes on their scale. A cluster's lazy columns stay lazy."""
    from leastwise.model import notes

    if not isinstance(values, np.ndarray):
        return values
    return Table(dict(zip(outputs, values.T, strict=True)), notes.about_predictions(layouts, scale))


@dataclass(frozen=True, kw_only=True)
class Coefficient:
    """One row of `fit.table()`. A penalised fit has only this much."""

    term: str
    coef: float
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        from leastwise.least_squares.tables import FORMATS

        columns = {name: [value] for name, value in asdict(self).items() if name != "notes" and value is not None}
        return repr(Table(columns, self.notes, formats=FORMATS))

    def __float__(self) -> float:
        return self.coef

    def __getattr__(self, name: str) -> Any:
        reason = " It is biased on purpose, so that would mislead. Use lw.ols." if name in _FIGURES else ""
        raise AttributeError(f"This coefficient has no {name!r}.{reason}", name=name, obj=self)


@dataclass(frozen=True, kw_only=True, repr=False)
class TestedCoefficient(Coefficient):
    """A coefficient with its standard error, t test and 95% interval. `df` is None unless it has its own."""

    se: float
    t: float
    p: float
    lower: float
    upper: float
    df: float | None = None


class ContrastMethods(ABC):
    """The mixin that gives `Fit` its methods for estimating functions of the coefficients.

    Each table has `estimate`, and for least squares `se`, `t`, `p`, `lower` and `upper`, under the fit's kind of
    standard errors. What the data cannot estimate is NaN, and the table's notes say why.
    """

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
        from leastwise.answers.delta_method import coefficient_position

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

        Where one is not linear, its standard error is by the delta method, with exact derivatives.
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
        from leastwise.answers.means import MeansQuestion, marginal_means

        question = MeansQuestion.of(self._parts.layout, term, by, at)
        return tables.of_means(self._parts, marginal_means(question, question.grid(self._parts, data, weights)), level)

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
        from leastwise.answers.means import MeansQuestion, marginal_means

        question = MeansQuestion.of(self._parts.layout, term, by, at)
        return tables.of_pairs(
            self._parts, marginal_means(question, question.grid(self._parts, data, weights)), adjust, level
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
