"""The result of a search for subsets: the criteria at each size, and the fit of any one of the models."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import ONES
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.errors import LeastwiseError, listing, option, quoted
from leastwise.estimation import fit_statistics
from leastwise.estimation.estimate import Estimate
from leastwise.estimation.least_squares import is_overdetermined, least_squares
from leastwise.least_squares.covariances.undefined import AfterSelection, SearchCall
from leastwise.least_squares.result import OLSFit
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.subsets.search import Method
from leastwise.least_squares.subsets.terms import Terms, on_same_rows
from leastwise.model.saveable import Saveable
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.render.document import Document
from leastwise.render.table import Table, json_ready
from leastwise.validation.schemes import Scheme

Criterion = Literal["bic", "aic", "cp", "adj_r2", "cv"]


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutBySize:
    """The held-out `mse` at each size and its `se`, scaled. `dependence` is as in `validation.row_splits`."""

    scheme: Scheme
    folds: int
    mse: Floats
    se: Floats
    dependence: float


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetsParts:
    """The record inside `Subsets`. `grams` are of the full model, and `members` is (models, terms).

    `rss` is scaled, and `ranks` count each model's estimated coefficients.
    """

    grams: Grams
    terms: Terms
    method: Method
    criterion: Criterion
    members: Bools
    rss: Floats
    ranks: Ints
    full: Estimate
    held_out: HeldOutBySize | None

    @cached_property
    def sizes(self) -> Ints:
        return np.asarray(self.members @ self.terms.widths)

    @cached_property
    def criteria(self) -> dict[str, Floats]:
        """Each model's figures, in the user's units. With k coefficients, and s^2 the full model's variance,

        Cp = RSS / s^2 - n + 2 k (Mallows, 1973),  AIC = n log(RSS / TSS) + 2 k,  BIC = n log(RSS / TSS) + k log n.
        """
        full = self.full
        n = full.n
        unexplained = self.rss / (full.tss if self.sizes[0] else self.rss[0])
        df_total = n - 1 if self.grams.layout.spec.has_intercept else n
        with np.errstate(divide="ignore", invalid="ignore"):
            deviance = n * np.log(unexplained)
            criteria = {
                "rss": full.unscaled(self.rss),
                "r2": 1 - unexplained,
                "adj_r2": 1 - df_total * fit_statistics.residual_variance(unexplained, n - self.ranks * 1.0),
                "cp": np.where(self.rss > 0, self.rss / full.variance, full.df_resid) - n + 2 * self.ranks,
                "aic": deviance + 2 * self.ranks,
                "bic": deviance + math.log(n) * self.ranks,
            }
        if self.held_out:
            for name, values in (("mse", self.held_out.mse), ("se", self.held_out.se)):
                criteria[name] = full.in_units_of_y(full.in_units_of_y(values))
        return criteria

    @property
    def chosen(self) -> int:
        """The position of the model that the criterion favours. Of equals, it is the smallest."""
        if self.held_out:
            return int(self.held_out.mse.argmin())
        values = self.criteria[self.criterion]
        return int(values.argmax() if self.criterion == "adj_r2" else values.argmin())

    def fit(self, position: int) -> OLSFit:
        """The least squares fit of one model, from the Gram alone."""
        grams = self.grams
        terms = self.terms
        chosen = self.members[position]
        columns = np.concatenate([[ONES], terms.columns(chosen), [grams.layout.width + 1]])
        layout, counts = on_same_rows(terms.layout_of(chosen), terms.layout, grams.counts)
        gram = grams.total.take(columns)
        fitted = least_squares(Grams(layout, {ALL_ROWS: gram}, counts, decimal_epsilons=grams.epsilons[columns]), None)
        variance, df = self._noise(position, fitted.estimate)
        search = SearchCall(
            formula=grams.layout.spec.formula,
            method=self.method,
            criterion=self.criterion,
            keep=tuple(terms.names(terms.kept)),
        )
        parts = OLSParts(
            layout=layout,
            counts=counts,
            estimate=fitted.estimate,
            error=fitted.error,
            log_weight=gram.log_weight,
            covariance=AfterSelection(fitted.estimate, search=search, variance=variance, variance_df=df),
        )
        return OLSFit(parts)

    def _noise(self, position: int, estimate: Estimate) -> tuple[float, float]:
        """The scaled variance behind a model's prediction intervals, and its degrees of freedom.

        The search makes the model's own residuals too small. So this is the full model's variance, if that is larger,
        with about the leverage that the columns left out would add. If the full model has none, it is the held-out one.
        """
        full = self.full
        if self.held_out and not is_overdetermined(full, self.grams):
            mse = self.held_out.mse[position] * estimate.scaled_weight / estimate.n
            return max(float(mse), estimate.variance), estimate.df_resid
        return max(full.variance, estimate.variance) * estimate.df_resid / full.df_resid, full.df_resid


@dataclass(frozen=True, eq=False, repr=False)
class Subsets(Saveable):
    """What `leastwise.subsets` returns: a model of each size, and the size that the criterion favours.

    A size is a number of coefficients besides the intercept. It holds no rows.
    """

    _parts: SubsetsParts

    @property
    def method(self) -> str:
        """How the models were found: "best", "forward" or "backward"."""
        return self._parts.method

    @property
    def criterion(self) -> str:
        """What chose among them: "bic", "aic", "cp", "adj_r2" or "cv"."""
        return self._parts.criterion

    @property
    def size(self) -> int:
        """The size that the criterion favours."""
        return int(self._parts.sizes[self._parts.chosen])

    @property
    def n(self) -> int:
        """The rows that every model was fitted on, or the sum of their frequency weights."""
        return self._parts.full.n

    @property
    def notes(self) -> tuple[str, ...]:
        """What you must know about the search: rows dropped, and the like."""
        from leastwise.least_squares.subsets.description import notes_on

        return tuple(notes_on(self._parts))

    def table(self) -> Table:
        """A row for each model: `size`, `rss`, `r2`, `adj_r2`, `cp`, `aic`, `bic`, and its `terms` joined by " + ".

        After cross-validation it also has the held-out `mse` and its `se`.
        """
        parts = self._parts
        terms = np.array([" + ".join(parts.terms.names(chosen)) for chosen in parts.members], dtype=object)
        return Table({"size": parts.sizes, **parts.criteria, "terms": terms}, self.notes)

    def best(self, size: int | None = None) -> OLSFit:
        """The fit of the model of this size, or else of the one that the criterion favours.

        It predicts from its own columns alone. Since these rows chose its terms, it has no standard errors or tests.
        """
        parts = self._parts
        if size is None:
            return parts.fit(parts.chosen)
        sizes = parts.sizes.tolist()
        if not isinstance(size, Integral) or isinstance(size, bool) or size not in sizes:
            is_run = sizes[-1] - sizes[0] == len(sizes) - 1 > 0
            known = f"{sizes[0]} to {sizes[-1]}" if is_run else listing(sizes, 40)
            raise LeastwiseError(
                f"{option('size')} is {quoted(size)}, and no model has that size. Choose from: {known}."
            )
        return parts.fit(sizes.index(size))

    def to_dict(self) -> dict[str, Any]:
        """The main attributes and the `table` as plain values, ready for strict JSON."""
        values = {name: getattr(self, name) for name in ("method", "criterion", "size", "n", "notes")}
        return {name: json_ready(value) for name, value in (values | {"table": self.table()}).items()}

    def document(self) -> Document:
        """What `print` shows, for export to Markdown, LaTeX or HTML."""
        from leastwise.least_squares.subsets.description import printout

        return printout(self._parts)

    def __repr__(self) -> str:
        return self.document().render("text")

    def _repr_html_(self) -> str:
        return self.document().to_html()
