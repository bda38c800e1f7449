"""What every fitted model offers."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from leastwise.adding import added
from leastwise.atomic import FilePath
from leastwise.core.block import Block
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, one_of
from leastwise.inference import influence, prediction
from leastwise.inference.aliasing import Relations, constant_within
from leastwise.inference.distributions import critical
from leastwise.inference.parts import FitParts
from leastwise.inference.prediction import Compute, Score
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.new_rows import new_rows, training_rows, training_weights
from leastwise.results import notes
from leastwise.results.checks import Checks, checked
from leastwise.results.document import Document
from leastwise.results.table import Table, read_only

_HABITS = {
    "summary": "print(fit)", "params": "coef", "coef_": "coef", "bse": "se", "pvalues": "p", "rsquared": "r2",
    "resid": "residuals(data)", "fittedvalues": "predict(data)",
} | dict.fromkeys(("se", "t", "p", "confint"), ("lw.ols: ridge is biased on purpose, "
"so these would mislead"))  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """A fitted model. It is frozen and holds no rows, so a method that needs rows takes them again:
    `data` after a formula, or `X, y` after arrays, and `weights=` if those were an array."""

    _parts: FitParts

    _PUBLIC: ClassVar[tuple[str, ...]] = ()
    _OLS_ONLY: ClassVar[tuple[str, ...]] = ()

    @property
    def _names(self) -> list[str]:
        return self._parts.layout.names

    def _by_term(self, values: Any) -> Floats:
        return read_only(values if self.has_intercept else values[1:])

    @property
    def has_intercept(self) -> bool:
        """Whether the first of the `terms` is "(Intercept)"."""
        return self._parts.layout.spec.has_intercept

    @property
    def intercept(self) -> float:
        """The coefficient of "(Intercept)", or 0.0 if the model has none."""
        return float(self._parts.estimate.coef[0]) if self.has_intercept else 0.0

    @property
    def constant_term(self) -> str | None:
        """The term that acts as the intercept: "(Intercept)", or failing that a constant column of the data."""
        column = self._constant_column
        return None if column is None else self._names[column]

    @property
    def _constant_column(self) -> int | None:
        return 0 if self.has_intercept else self._parts.estimate.constant_column

    @cached_property
    def confounded(self) -> dict[str, str]:
        """The terms that do not vary within the levels of a factor in the model, each with that factor's name.

        The factor accounts for all that such a term could, so the data says nothing of the term's own effect.
        """
        if not (self._parts.estimate.ldl and np.isnan(self._parts.estimate.coef[1:]).any()):
            return {}
        groups = self._parts.layout.columns_by_term
        factors = {name: groups[name] for name in self._parts.layout.factors if name in groups}
        within = constant_within(Relations.of(self._parts.estimate), factors, list(groups.values()))
        return {self._names[column]: factor for column, factor in sorted(within.items())}

    @property
    def formula(self) -> str:
        """The formula as it was given; for X and y, one that describes the model."""
        return self._parts.layout.spec.formula

    @property
    def response(self) -> str:
        """The name of y, with any transform."""
        return self._parts.layout.spec.response.name

    @property
    def terms(self) -> list[str]:
        """The coefficients' names, as R gives them, "(Intercept)" first."""
        return self._names[not self.has_intercept :]

    @property
    def coef(self) -> Floats:
        """The coefficients, in the order of `terms` and the units of the data. NaN where aliased."""
        return self._by_term(self._parts.estimate.coef)

    @property
    def n(self) -> int:
        """The rows fitted, or the sum of frequency weights."""
        return self._parts.estimate.n

    @property
    def n_dropped(self) -> int:
        """The rows left out for a missing value."""
        return self._parts.counts.dropped

    @property
    def dropped(self) -> dict[str, int]:
        """The missing cells, by column."""
        return dict(self._parts.counts.missing)

    @property
    def rss(self) -> float:
        """The (weighted) residual sum of squares."""
        return float(self._parts.estimate.unscaled(self._parts.estimate.rss))

    @property
    def tss(self) -> float:
        """The (weighted) total sum of squares: about the mean, or about zero without a `constant_term`."""
        return float(self._parts.estimate.unscaled(self._parts.estimate.variation))

    @property
    def r2(self) -> float:
        """R-squared, 1 - rss / tss. NaN if y is constant."""
        return (
            math.nan
            if self._parts.estimate.is_constant
            else 1 - self._parts.estimate.rss / self._parts.estimate.variation
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """What you must know about this fit: rows dropped, terms aliased and the like."""
        return notes.about_fit(self, self._own_notes())

    def predict(self, new: Any) -> Any:
        """An array with one prediction for each row of `new`, whose columns are matched by name.

        A row with a missing cell or an unseen level, or that an aliased fit cannot answer, gets NaN, and one
        LeastwiseWarning says which. Dask data gives a lazy column; a Spark frame gains the column `fit`.
        """
        return _one_column(prediction.per_row(self._parts.estimate, *self.predictor(new, None)))

    def interval(self, new: Any, kind: str = "prediction", level: float = 0.95, weights: Any = None) -> Any:
        """A Table of `fit`, `lower` and `upper` for each row of `new`.

        A "prediction" interval holds a new observation, a "confidence" interval the mean. After a weighted
        fit, the first needs the new rows' `weights`: a number, an array or a column's name.
        """
        one_of("kind", kind, ("prediction", "confidence"))
        rows, outputs, compute = self.predictor(new, kind, level, weights)
        found = prediction.per_row(self._parts.estimate, rows, outputs, compute)
        if not isinstance(found, np.ndarray):
            return found
        return Table(dict(zip(outputs, found.T, strict=True)), list(notes.about_scale(self._parts.layout)))

    def write_predictions(
        self, files: Any, path: FilePath, interval: str | None = None, level: float = 0.95, weights: Any = None
    ) -> None:
        """Stream `files` to a CSV at `path`: their columns, then `fit`, and `lower` and `upper` for an `interval`."""
        from leastwise.present.predictions import write_file

        write_file(self, files, path, interval, level, weights)

    def predictor(
        self, new: Any, kind: str | None, level: float = 0.95, weights: Any = None
    ) -> tuple[CodedDataset, list[str], Compute]:
        """The rows, output names and block function behind `predict` and `interval`."""
        estimate = self._parts.estimate
        if kind is None:
            return self._rows(new, response=False), ["fit"], lambda block: estimate.fitted(block)[:, None]
        one_of("interval", kind, ("prediction", "confidence"))
        multiple = critical(level, self._interval_df(kind))
        if kind == "confidence":
            weights = None
        elif weights is None and self._parts.layout.spec.roles.weight_kind == "precision":
            weights = training_weights(
                self._parts.layout.spec.roles, "a prediction interval depends on the new rows' weights"
            )
        fixed = isinstance(weights, int | float | np.number)
        if fixed and not 0 < weights < math.inf:
            raise LeastwiseError(f"The weight is {weights}. A new row's weight must be more than zero.")
        compute = partial(self._bounds, multiple, (1 / weights if fixed else 1.0) * (kind == "prediction"))
        return (self._rows(new, weights=None if fixed else weights, response=False), ["fit", "lower", "upper"], compute)

    def _bounds(self, multiple: float, new_noise: float, block: Block) -> Floats:
        estimate = self._parts.estimate
        variance = self._mean_variance(block) + new_noise * self._noise() / estimate.weights(block)
        fitted, reach = estimate.fitted(block), multiple * np.sqrt(variance) / estimate.coordinates.scale[-1]
        return np.column_stack([fitted, fitted - reach, fitted + reach])

    def residuals(self, data: Any, y: Any = None) -> Any:
        """y less its prediction, unweighted, for each row of the data; NaN where there is none."""
        estimate = self._parts.estimate

        def compute(block: Block) -> Floats:
            return np.asarray(estimate.residuals(block)[:, None] / estimate.coordinates.scale[-1])

        return _one_column(prediction.per_row(estimate, self._rows(data, y), ["residual"], compute))

    def score(self, data: Any, y: Any = None, *, weights: Any = None) -> float:
        """R-squared on these rows: 1 - RSS/TSS about the mean of their y. Unweighted unless `weights` is given."""
        return self.errors(data, y, weights=weights).r2

    def errors(self, data: Any, y: Any = None, *, weights: Any = None) -> Score:
        """The `n`, `r2`, `rmse` and `mae` of the predictions for these rows."""
        return prediction.score(self._parts.estimate, self._rows(data, y, weights))

    def influence(self, data: Any, y: Any = None, *, weights: Any = None) -> Table:
        """For each training row that was fitted: its `row` (from 0; also its `line` in a text file), `fitted`,
        `residual`, `leverage` and `loo_residual`; for least squares also `standardized`, `studentized` and
        `cooks_distance`. Other data than the training rows is refused."""
        rows = self.training_rows(data, y, weights)
        parts, frequency = [], self._parts.layout.spec.roles.weights_are_copies
        for piece, squares in self._with_leverage(rows):
            measures = influence.measures(self._parts.estimate, piece.block, frequency, squares)
            parts.append(
                (
                    piece.batch.name,
                    influence.places(piece) | measures,
                    influence.fingerprint(self._parts.estimate, piece.block),
                )
            )
        influence.require_training_rows(
            self._parts.estimate, self._parts.counts.used, added(sums for _, _, sums in parts)
        )
        names = [name for name in parts[0][1] if name not in self._OLS_ONLY and all(name in part[1] for part in parts)]
        columns = {name: np.concatenate([part[1][name] for part in parts]) for name in names}
        if len(files := [name for name, _, _ in parts]) > 1 and len(set(files)) > 1:
            columns["file"] = np.array(files, dtype=object).repeat([len(part[1]["row"]) for part in parts])
        return Table(columns)

    def _with_leverage(self, rows: CodedDataset) -> Iterator[tuple[Piece, Floats]]:
        return rows.map(lambda piece: (piece, np.square(self._parts.estimate.whitened(piece.block)).sum(axis=1)))

    def check(self, data: Any, y: Any = None, *, weights: Any = None) -> Checks:
        """Test the model's assumptions on its training rows. Each finding has a figure, a sentence and a remedy."""
        return checked(self, self.training_rows(data, y, weights))

    def explain(self, data: Any, y: Any = None, *, weights: Any = None) -> Document:
        """The fit worked by hand on its training rows. Print it, or use `to_markdown` or `to_latex`."""
        from leastwise.present.explain import explain

        return explain(self, self.training_rows(data, y, weights))

    def report(self, data: Any, *rest: Any, path: FilePath | None = None, weights: Any = None) -> None:
        """Write one self-contained HTML page: `report(data, path)`, or `report(X, y, path)`."""
        from leastwise.present.report.page import write_report

        *y, target = rest if path is None and rest else (*rest, path)
        if len(y) > 1 or not isinstance(target, str | os.PathLike):
            raise LeastwiseError(
                'The report needs the data and a path. Call report(data, "report.html") or report(X, y, "report.html").'
            )
        write_report(self, data, next(iter(y), None), weights, target)

    def save(self, path: FilePath) -> None:
        """Write the model, without any rows, as JSON that `leastwise.load` reads."""
        from leastwise.store.files import save

        save(self, path)

    def to_dict(self) -> dict[str, Any]:
        """The main attributes as plain values, ready for strict JSON: NaN and infinity are None."""
        names = ("formula", "terms", "coef", *self._PUBLIC, "n", "n_dropped", "dropped", "rss", "tss", "r2", "notes")
        return {name: plain(getattr(self, name)) for name in names}

    def document(self) -> Document:
        """What `print` shows, for export to Markdown, LaTeX or HTML."""
        from leastwise.present.printout import printout

        return printout(self)

    if not TYPE_CHECKING:  # or any misspelt attribute would pass the type checker

        def __getattr__(self, name):
            if hasattr(type(self), name):
                # A property failed with an AttributeError of its own, which Python has dropped. This raises it again.
                return object.__getattribute__(self, name)
            hint = f" Use {_HABITS[name]}." if name in _HABITS else ""
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{hint}", name=name, obj=self)

    def __repr__(self) -> str:
        return self.document().render("text")

    def _repr_html_(self) -> str:
        return self.document().to_html()

    def training_rows(self, data: Any, y: Any = None, weights: Any = None) -> CodedDataset:
        """The data bound as it was for fitting."""
        return training_rows(self._parts.layout, data, y, weights)

    def _rows(self, data: Any, y: Any = None, weights: Any = None, response: bool = True) -> CodedDataset:
        return new_rows(self._parts.layout, data, y, weights, with_response=response)

    @abstractmethod
    def _own_notes(self) -> Iterator[str]: ...

    @abstractmethod
    def _interval_df(self, kind: str) -> float: ...

    @abstractmethod
    def _noise(self) -> float:
        """The variance of a new observation of weight 1, scaled."""

    @abstractmethod
    def _mean_variance(self, block: Block) -> Floats:
        """The variance of each row's prediction, scaled."""


def _one_column(found: Any) -> Any:
    return found[:, 0] if isinstance(found, np.ndarray) else found


def plain(value: Any) -> Any:
    if isinstance(value, Table):
        value = value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
