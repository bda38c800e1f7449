"""The call that chooses variables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, get_args

from leastwise.access import parts_of
from leastwise.core.solve import TOLERANCE
from leastwise.design.spec import WeightKind
from leastwise.errors import LeastwiseError, counted, one_of, option, quoted
from leastwise.estimation.bounds import as_list
from leastwise.estimation.estimate import Estimate
from leastwise.estimation.least_squares import is_overdetermined, least_squares
from leastwise.keyword_hints import with_hints
from leastwise.least_squares.subsets.result import Criterion, HeldOutBySize, Subsets, SubsetsParts
from leastwise.least_squares.subsets.search import Method, SubsetSearch
from leastwise.least_squares.subsets.terms import Terms
from leastwise.model import options
from leastwise.model.options import asks_for_many, bind_scheme, dataset_of, model_and_data
from leastwise.model.summary import Summary
from leastwise.passes import guards
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import RandomFolds
from leastwise.passes.grams import Grams
from leastwise.threads import one_blas_thread
from leastwise.validation import row_splits
from leastwise.validation.from_grams import FoldGrams
from leastwise.validation.reading import read_folds
from leastwise.validation.schemes import EarlierFolds, KFold, Scheme


@with_hints
def subsets(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    method: Method = "best",
    criterion: Criterion = "bic",
    max_size: int | None = None,
    keep: Sequence[str | int] | str = (),
    intercept: bool = True,
    where: str | None = None,
    impute: bool = False,
    by: None = None,
    weights: Any = None,
    weight_kind: WeightKind = "precision",
    cv: Any = None,
    folds: Any = None,
    unit: str | None = None,
    time: Any = None,
    gap: int | None = None,
    seed: int = 0,
) -> Subsets:
    """Choose variables: find a model of each size among the formula's terms, and the size that a criterion favours.

    A term is taken whole, and an interaction only with the terms that it contains. A model's size is its number of
    coefficients besides the intercept.

    method: "best" finds the least RSS at each size. "forward" adds one term at a time, and "backward" drops one.
    criterion: "bic", "aic", "cp", "adj_r2", or "cv" for the held-out error, with the search repeated in each fold.
    max_size: the largest size to search.
    keep: the terms that every model has, by name or by position among the terms.
    cv, folds, time, gap, seed: the folds of "cv", as for `ridge`. There are 10 by default.
    impute: keep the rows with gaps, as in `ols`. An indicator of gaps is a term, which needs the one that it marks.
    by: is refused, since each group needs a search of its own.

    Data is given as for `ols`. Every model is fitted on the rows of the full one.

    >>> import leastwise as lw
    >>> rows = {"a": [1, 2, 3, 4, 5, 6], "b": [3, 1, 4, 1, 5, 2], "y": [2, 4, 7, 9, 10, 12]}
    >>> lw.subsets("y ~ a + b", rows).best().formula
    'y ~ a'
    """
    model, data = model_and_data(formula, data, X, y)
    one_of("method", method, get_args(Method))
    one_of("criterion", criterion, get_args(Criterion))
    if asks_for_many(model, data, by):
        raise LeastwiseError(
            f"A search for subsets takes no {option('by')}, and only one response. Search for each response by "
            f"itself, or in each group with {option('where')}."
        )
    if max_size is not None and (not isinstance(max_size, Integral) or isinstance(max_size, bool) or max_size < 1):
        raise LeastwiseError(f"max_size is {quoted(max_size)}. Give a whole number of coefficients, 1 or more.")
    has_lags = options.uses_lags(model, where)
    asked = {"cv": cv, "folds": folds, "time": None if has_lags else time, "gap": gap, "seed": seed or None}
    given = [keyword for keyword, value in asked.items() if value is not None]
    if given and criterion != "cv":
        raise LeastwiseError(f"{option(given[0])} is for cross-validation. Give {option('criterion', 'cv')} too.")
    cv = options.cv_for_time(time, cv, folds, serves_lags=has_lags)
    scheme = None
    if criterion == "cv":
        count = guards.USUAL_FOLDS if cv is None and folds is None else cv
        scheme = options.parse_scheme(count, folds, seed, gap=gap, names=["forward"])
    extras = Extras(
        where=where, impute=impute, weights=weights, weight_kind=weight_kind, folds=folds, unit=unit, time=time
    )
    rows = dataset_of(model, data, extras, intercept=intercept)
    call = _SubsetsCall(
        method=method,
        criterion=criterion,
        max_size=max_size,
        keep=as_list(keep),
        scheme=bind_scheme(scheme, rows, cv),
    )
    return Subsets(call.from_rows(rows) if rows else call.from_summary(model, cv))


@dataclass(frozen=True, kw_only=True)
class _SubsetsCall:
    """A checked call of `subsets`."""

    method: Method
    criterion: Criterion
    max_size: int | None
    keep: list[str | int]
    scheme: Scheme | None

    def from_rows(self, rows: Dataset) -> SubsetsParts:
        """Search on fast Grams, or on exact ones if those leave too few digits."""
        plan = self.scheme.fold_plan if self.scheme else None
        if plan:
            rows = row_splits.recording(rows)
        folds = read_folds(rows, plan, exact=False)
        parts = self._searched(folds, rows, math.inf if folds.grams.total.is_exact else TOLERANCE)
        parts = parts or self._searched(read_folds(rows, plan, exact=True), rows, math.inf)
        assert parts
        if not parts.held_out or parts.full.df_resid < parts.full.rank:  # too little is left of the residuals to tell
            return parts
        first_rows = row_splits.first_rows(rows).under(parts.grams.layout)
        dependence = row_splits.residual_dependence(first_rows, parts.full, plan)
        return replace(parts, held_out=replace(parts.held_out, dependence=dependence))

    def from_summary(self, summary: Summary, cv: Any) -> SubsetsParts:
        """Search on a summary, whose own folds serve unless `cv` says otherwise."""
        scheme = self.scheme
        if scheme and isinstance(scheme.fold_plan, RandomFolds) and cv is None and parts_of(summary).folds:
            options.check_seed_of_summary(scheme.fold_plan.seed, summary)
            scheme = KFold(EarlierFolds())
        call = replace(self, scheme=options.scheme_of_summary(scheme, summary))
        parts = call._searched(FoldGrams.of(parts_of(summary).grams.coded()), None, math.inf)
        assert parts
        return parts

    def _searched(self, folds: FoldGrams, rows: Dataset | None, tolerance: float) -> SubsetsParts | None:
        """The result from these Grams, or None if their relative error in it is over the `tolerance`."""
        search = self._search(folds.grams)
        full = least_squares(folds.grams, rows, refines=False)
        if full.error > tolerance:
            return None
        folds = folds.with_decimal_epsilons(full.grams.decimal_epsilons)
        grams = folds.grams
        self._check_rows(grams, full.estimate)
        held_out = None
        with one_blas_thread():
            path = search.path(grams.total, grams.epsilons)
            is_model = (path.sizes > 0) | grams.layout.spec.has_intercept
            if not is_model.any():
                raise LeastwiseError(f"No term has so few columns. Give a larger {option('max_size')}, or more rows.")
            if self.scheme:
                losses, error = search.cross_validate(folds, path.sizes[is_model])
                if error > tolerance:
                    return None
                held_out = HeldOutBySize(
                    scheme=self.scheme.unbound(), folds=losses.units, mse=losses.mse, se=losses.se, dependence=math.nan
                )
        return SubsetsParts(
            grams=grams,
            terms=search.terms,
            method=self.method,
            criterion=self.criterion,
            members=path.members[is_model],
            rss=path.rss[is_model],
            ranks=path.ranks[is_model],
            full=full.estimate,
            held_out=held_out,
        )

    def _search(self, grams: Grams) -> SubsetSearch:
        """The search, once it is known to be within the limits."""
        terms = Terms.of(grams.layout, self.keep)
        kept = int(terms.widths @ terms.kept)
        if self.max_size is not None and self.max_size < kept:
            raise LeastwiseError(
                f"max_size is {self.max_size}, and the terms that every model keeps have {kept} coefficients. "
                f"Give {option('max_size', kept)} or more."
            )
        most = grams.total.n - 1 - grams.layout.spec.has_intercept  # which leaves a residual degree of freedom
        if most < max(kept, 1):
            raise LeastwiseError(f"With {counted(grams.total.n, 'row')} there is nothing to choose. Give more rows.")
        search = SubsetSearch(
            terms=terms, method=self.method, max_size=int(min(self.max_size or most, most, grams.layout.width))
        )
        search.check_size()
        return search

    def _check_rows(self, grams: Grams, full: Estimate) -> None:
        """Raise LeastwiseError if the method or the criterion does not suit these rows."""
        by_cv = option("criterion", "cv")
        if full.is_constant:
            raise LeastwiseError(
                f"{quoted(grams.layout.spec.target)} is constant, so no term can help. Check the data."
            )
        if grams.layout.spec.roles.weight_kind == "sampling" and self.criterion != "cv":
            raise LeastwiseError(
                f"{option('criterion', self.criterion)} takes each weight as an inverse variance or a count, and "
                f"{option('weight_kind', 'sampling')} says that it is neither. Use {by_cv}."
            )
        if is_overdetermined(full, grams):
            return
        cause = f"With all its terms, the model passes through each of the {grams.total.n:,} rows"
        if self.method == "backward":
            raise LeastwiseError(f"{cause}, so none is the worst. Use {option('method', 'forward')} with {by_cv}.")
        if self.criterion != "cv":
            raise LeastwiseError(f"{cause}, so {option('criterion', self.criterion)} would mislead. Use {by_cv}.")
