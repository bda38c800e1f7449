"""What any fit says of new rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from leastwise.atomic import FilePath
from leastwise.design.layout import Layout
from leastwise.errors import one_of
from leastwise.model import predictor
from leastwise.model.parts import FitParts
from leastwise.model.predictor import Manner, Request
from leastwise.model.score import Score, score
from leastwise.render.table import Table


class Predictions:
    """A part of `Fit`."""

    _parts: FitParts

    def predict(self, new: Any, *, scale: str = "model", unseen: str = "nan") -> Any:
        """An array with one prediction for each row of `new`, whose columns are matched by name.

        A row with a missing cell or an unseen level, or that an aliased fit cannot answer, gets NaN, and one
        LeastwiseWarning says which. Dask data gives a lazy column; a Spark frame gains the column `fit`.

        scale: "response" undoes a transform of y, such as log(y). The result is then a median, not a mean.
        unseen: "average" takes a level that training did not have as the average of those that it did.
        """
        return predictor.means(self._parts, new, Manner(scale=scale, unseen=unseen))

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
            interval=kind, level=level, method=method, weights=weights, manner=Manner(scale=scale, unseen=unseen)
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
        from leastwise.model.prediction_files import write, write_file

        request = Request(
            interval=interval, level=level, method=method, weights=weights, manner=Manner(scale=scale, unseen=unseen)
        )
        write_file(partial(write, self._parts, request), files, path)

    def residuals(self, data: Any, y: Any = None) -> Any:
        """y less its prediction, unweighted, for each row of the data; NaN where there is none."""
        return predictor.of_residuals(self._parts, data, y).column()

    def score(
        self, data: Any, y: Any = None, *, weights: Any = None, scale: str = "model", unseen: str = "nan"
    ) -> float:
        """R-squared on these rows: 1 - RSS/TSS about the mean of their y. Unweighted unless `weights` is given.

        `scale` and `unseen` are as for `predict`.
        """
        return score(self._parts, data, y, Request(weights=weights, manner=Manner(scale=scale, unseen=unseen))).r2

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
        manner = Manner(scale=scale, unseen=unseen)
        request = Request(interval="prediction", level=level, method=method, weights=weights, manner=manner)
        return score(self._parts, data, y, request)


def bounds_table(values: Any, outputs: Sequence[str], layouts: Iterable[Layout], scale: str) -> Any:
    """A cluster's lazy columns stay as they are."""
    from leastwise.model import notes

    if not isinstance(values, np.ndarray):
        return values
    return Table(dict(zip(outputs, values.T, strict=True)), notes.about_predictions(layouts, scale))
