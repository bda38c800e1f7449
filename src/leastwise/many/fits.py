"""Many fits of one model: by group, by response, or both."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.atomic import FilePath
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, one_of, quoted, unknown
from leastwise.many.members import FitsParts, NoFit
from leastwise.model.fit import AttributeHints
from leastwise.model.fit_methods import bounds_table
from leastwise.model.predictor import INTERVALS, PredictOptions, Request
from leastwise.model.saveable import Saveable
from leastwise.render.table import Table, json_ready, read_only
from leastwise.sources import convert

if TYPE_CHECKING:
    from leastwise.model.score import Score
    from leastwise.render.document import Document


class _NoSuchKey(LeastwiseError, KeyError):
    """A KeyError whose message is shown without quotes."""

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Mapping[Any, Any], AttributeHints, Saveable):
    """A read-only mapping from each group or response to its fit. Arrays have a row for each, in the same order.

    A key is a group's value, a response's name, or a tuple of those. A member that could not be fitted is NaN in
    every array, and `failed` has its reason.
    """

    _parts: FitsParts

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __len__(self) -> int:
        return self._parts.count

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts.keys)

    def __contains__(self, key: object) -> bool:
        return self._position(key) is not None

    def __getitem__(self, key: Any) -> Any:
        parts = self._parts
        position = self._position(key)
        if position is None:
            raise _NoSuchKey(self._unknown(key))
        fit = parts.fit_at(position)
        return NoFit(parts.name_of(position), parts.failures[position], self.terms) if fit is None else fit

    @property
    def formula(self) -> str:
        """The formula as it was given; for X and y, one that describes the model."""
        return self._parts.formula

    @property
    def by(self) -> tuple[str, ...]:
        """The columns that make the groups."""
        return self._parts.by_columns

    @property
    def responses(self) -> tuple[str, ...]:
        """The names of the responses, with any transforms."""
        return self._parts.responses

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients that any member has."""
        return list(self._parts.statistics.terms)

    @property
    def coef(self) -> Floats:
        """The coefficients, (fits, terms). NaN where a term is aliased, or where a group has no such level."""
        return read_only(self._parts.statistics.coef)

    @property
    def se(self) -> Floats:
        """The standard errors of least squares, (fits, terms)."""
        self._require_least_squares("se")
        return read_only(self._parts.statistics.se)

    @property
    def t(self) -> Floats:
        """The t statistics, coef / se, (fits, terms)."""
        self._require_least_squares("t")
        return self._parts.statistics.t

    @property
    def p(self) -> Floats:
        """The two-sided p-values, (fits, terms). They are not adjusted for the number of fits."""
        self._require_least_squares("p")
        return self._parts.statistics.p

    @property
    def n(self) -> Ints:
        """The rows that each member fitted, or the sum of its frequency weights; 0 if it failed."""
        return np.nan_to_num(self._parts.statistics.n).astype(np.int64)

    @property
    def r2(self) -> Floats:
        """Each member's R-squared."""
        return read_only(self._parts.statistics.r2)

    @property
    def alpha(self) -> Floats:
        """Each member's own penalty."""
        if not self._parts.has_alpha:
            method = "least squares, which" if self._parts.is_least_squares else "a method that"
            raise AttributeError(f"These fits are by {method} has no alpha.")
        return read_only(self._parts.statistics.alpha)

    @property
    def mse(self) -> Floats:
        """Each member's `mse`."""
        return read_only(self._parts.statistics.mse)

    @property
    def failed(self) -> dict[Any, str]:
        """The members that could not be fitted, each with the reason."""
        parts = self._parts
        return {parts.keys[position]: parts.failures[position] for position in sorted(parts.failures)}

    @property
    def notes(self) -> tuple[str, ...]:
        """What you must know about the fits together. Each member has `notes` of its own too."""
        from leastwise.many import printout

        return printout.about_fits(self._parts)

    def table(self, level: float = 0.95) -> Table:
        """A row for each term of each member: its key, `term` and `coef`; for least squares also `se`, `t`, `p`,
        `lower` and `upper`."""
        from leastwise.many import printout

        return printout.coefficients(self._parts, level)

    def figures(self) -> Table:
        """A row for each member: its key, `n`, `n_dropped` and `r2`; `sigma` or `alpha`; and any `mse`."""
        from leastwise.many import printout

        return printout.statistics_table(self._parts)

    def predict(self, new: Any, *, by: Any = None, scale: str = "model", unseen: str = "nan") -> Any:
        """Predict each row of `new` by its own group's model: an (n,) array, or (n, responses) for several.

        A row of a group that has no fit gets NaN, and one LeastwiseWarning says so. If the groups were given as an
        array, give those of the new rows as `by`. Dask and Spark data give lazy columns, as for one fit. `scale` and
        `unseen` are as for one fit too.
        """
        from leastwise.many.prediction import Prediction

        prediction = Prediction.of(self._parts, new, Request(options=PredictOptions(scale=scale, unseen=unseen)), by=by)
        values = prediction.values()
        is_one_column = isinstance(values, np.ndarray) and not self._parts.has_responses
        return values[:, 0] if is_one_column else values

    def interval(
        self,
        new: Any,
        kind: str = "prediction",
        level: float = 0.95,
        weights: Any = None,
        *,
        by: Any = None,
        method: str | None = None,
        scale: str = "model",
        unseen: str = "nan",
    ) -> Any:
        """Each row's interval by its own group's model. The arguments are as for one fit, and `by` as for `predict`.

        It gives a Table of `fit`, `lower` and `upper`, or of `fit_a` and so on for each response a.
        """
        from leastwise.many.prediction import Prediction

        one_of("kind", kind, INTERVALS)
        request = Request(
            interval=kind,
            level=level,
            method=method,
            weights=weights,
            options=PredictOptions(scale=scale, unseen=unseen),
        )
        prediction = Prediction.of(self._parts, new, request, by=by)
        return bounds_table(prediction.values(), prediction.outputs, self._parts.layouts(), scale)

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
        """Stream `files` to a CSV at `path`: their columns, then those of `predict` or of an `interval`."""
        from leastwise.many.prediction import write
        from leastwise.model.predictor import write_file

        request = Request(
            interval=interval,
            level=level,
            method=method,
            weights=weights,
            options=PredictOptions(scale=scale, unseen=unseen),
        )
        write_file(partial(write, self._parts, request), files, path)

    def to_sql(
        self,
        table: str,
        dialect: str = "duckdb",
        *,
        name: str = "prediction",
        scale: str = "model",
        unseen: str = "nan",
    ) -> str:
        """A SQL query as for one fit, in which each row has its own group's model. Response a gives `prediction_a`."""
        from leastwise.sql.query import to_sql

        return to_sql(self._parts, table, dialect, name, PredictOptions(scale=scale, unseen=unseen))

    def errors(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        by: Any = None,
        level: float = 0.95,
        method: str | None = None,
        scale: str = "model",
        unseen: str = "nan",
    ) -> Table:
        """A row for each member: its key, and its `errors` on its own rows, as for one fit."""
        options = PredictOptions(scale=scale, unseen=unseen)
        request = Request(interval="prediction", level=level, method=method, weights=weights, options=options)
        request.check()
        return self._table_of(self._scores(data, y, request, by))

    def score(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        by: Any = None,
        scale: str = "model",
        unseen: str = "nan",
    ) -> Floats:
        """Each member's R-squared on its own rows of the data; NaN if it has none there."""
        request = Request(weights=weights, options=PredictOptions(scale=scale, unseen=unseen))
        return np.asarray(self._scores(data, y, request, by).r2)

    def to_dict(self) -> dict[str, Any]:
        """The main attributes as plain values, ready for strict JSON. `failed` has a reason or None for each key."""
        by_method = ["se", "t", "p"] if self._parts.is_least_squares else []
        by_method += ["alpha"] if self._parts.has_alpha else []
        names = ("formula", "by", "responses", "terms", "coef", *by_method, "n", "r2", "mse", "notes")
        reasons = [self._parts.failures.get(position) for position in range(len(self))]
        return (
            {"keys": json_ready(list(self))}
            | {name: json_ready(getattr(self, name)) for name in names}
            | {"failed": reasons}
        )

    def document(self) -> Document:
        """What `print` shows, for export to Markdown, LaTeX or HTML."""
        from leastwise.many.printout import printout

        return printout(self._parts)

    def __repr__(self) -> str:
        return self.document().render("text")

    def _repr_html_(self) -> str:
        return self.document().to_html()

    def _hint(self, name: str) -> str:
        if not name.startswith("_") and hasattr(self._parts.kind, name):
            return f" It belongs to one fit, so take that first: fits[{self._parts.key_at(0)!r}].{name}"
        return super()._hint(name) if hasattr(Fits, self._HINTS.get(name, name)) else ""

    def _unknown(self, key: Any) -> str:
        parts = self._parts
        noun = "response"
        if parts.by:
            noun = "fit for" if parts.has_responses else "group"
        return str(unknown(noun, str(key), list(map(str, parts.keys))))

    def _scores(self, data: Any, y: Any, request: Request, by: Any) -> Score:
        from leastwise.many.scores import scores

        return scores(self._parts, data, y, request, by=by)

    def _table_of(self, score: Score) -> Table:
        from leastwise.many import printout

        return printout.scores(self._parts, score)

    def _require_least_squares(self, name: str) -> None:
        if not self._parts.is_least_squares:
            raise AttributeError(f"These fits have no {quoted(name)}: they are biased on purpose. Use lw.ols.")

    def _position(self, key: Any) -> int | None:
        """The position of a key's member, or None. 3, 3.0 and "3" are one group; a response may be a position."""
        parts = self._parts
        values = list(key) if isinstance(key, tuple) else [key]
        if len(values) != len(parts.by) + (1 if parts.has_responses else 0):
            return None
        response = values.pop() if parts.has_responses else 0
        if isinstance(response, str) and response in parts.responses:
            response = parts.responses.index(response)
        group = parts.position_of(tuple(convert.stored_label(value) or "" for value in values))
        if group is None or not isinstance(response, int | np.integer) or not 0 <= response < len(parts.responses):
            return None
        return group * len(parts.responses) + int(response)
