"""Check the keywords of the calls that fit a model, and turn them into what the estimators take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from leastwise.design.roles import Role, Roles
from leastwise.errors import LeastwiseError, one_of, option, quoted, unknown
from leastwise.estimators.ridge.fitting import Search
from leastwise.estimators.ridge.spectrum import Penalty
from leastwise.inference.covariances.kinds import meats_for
from leastwise.passes import guards
from leastwise.passes.folds import RandomFolds
from leastwise.passes.grams import Grams
from leastwise.results.parts import parts_of
from leastwise.results.ridge import checked_grid
from leastwise.results.summary import Summary

DEFAULT_FOLDS = 10


def checked_cov(cov: str | None, cluster: Any, sigma2: float | None) -> str:
    if cov == "classical" and cluster is not None:
        raise LeastwiseError(
            f"{option('cov', 'classical')} takes the errors as independent, and {option('cluster')} says that they "
            "are not. Give only one."
        )
    if cov is None:
        cov = "classical" if cluster is None else "HC1"
    elif cov != "classical":
        cov = str(cov).upper()
        if cluster is None:
            one_of("cov", cov, ["classical", *meats_for(Roles())])
        else:
            one_of("With cluster, cov", cov, list(meats_for(Roles(clusters=Role("cluster")))))
    if sigma2 is not None and not (isinstance(sigma2, Real) and 0 < sigma2 < math.inf):
        raise LeastwiseError(f"sigma2 is {quoted(sigma2)}. A known error variance must be a positive number.")
    if sigma2 is not None and cov != "classical":
        raise LeastwiseError("sigma2 says that the variance is known, and robust errors that it is not. Give only one.")
    return cov


def ridge_search(alpha: Any, cv: int | str | None, folds: Any, rule: str, seed: int) -> Search:
    one_of("rule", rule, ("min", "1se"))
    grid = None if alpha is None else checked_grid(alpha)
    methods = ("loo", "gcv")
    if grid is not None and np.ndim(alpha) == 0:
        return replace(_measurement(cv, folds, seed, methods), alpha=float(grid[0]), rule=rule)
    search = _measurement(DEFAULT_FOLDS if cv is None else cv, folds, seed, methods)
    return replace(search, alpha=None, grid=grid, rule=rule)


def ols_search(cv: int | str | None, folds: Any, seed: int) -> Search:
    """Least squares is measured as ridge at alpha 0."""
    return _measurement(cv, folds, seed, ("loo",))


def _measurement(cv: int | str | None, folds: Any, seed: int, methods: Sequence[str]) -> Search:
    unmeasured = Search(alpha=0.0, grid=None, method=None, dealer=None, rule="min")
    if isinstance(cv, str):
        one_of("cv, if not a number of folds,", cv, methods)
        if folds is not None:
            raise LeastwiseError(f"{option('cv', cv)} uses no folds. Give either cv or folds.")
        return replace(unmeasured, method=cv)
    if folds is not None:
        return replace(unmeasured, method="kfold")
    if cv is not None:
        return replace(unmeasured, method="kfold", dealer=dealer(cv, seed))
    return unmeasured


def for_summary(search: Search, summary: Summary) -> Search:
    """A summary's folds were made with it. A search takes those, or GCV; a measurement must name their number."""
    if search.dealer is None:
        return search
    if search.alpha is None:
        return replace(search, dealer=None, method="kfold" if parts_of(summary).folds else "gcv")
    asked = search.dealer.count
    parts = parts_of(summary)
    if not parts.folds:
        raise LeastwiseError(
            f"This summary kept no folds apart, so none can be held out. Make it with lw.summarize(..., cv={asked})."
        )
    count = parts.folds.count if isinstance(parts.folds, RandomFolds) else len(parts.grams.by_fold)
    if asked != count:
        raise LeastwiseError(f"cv is {asked}, and this summary was made with {count} folds. Give cv={count}.")
    return replace(search, dealer=None)


def dealer(cv: Any, seed: Any) -> RandomFolds:
    if not isinstance(cv, Integral) or not 2 <= int(cv) <= guards.MAX_FOLDS:
        raise LeastwiseError(f'cv is {quoted(cv)}. Give from 2 to {guards.MAX_FOLDS:,} folds, or "loo".')
    if not isinstance(seed, Integral):
        raise LeastwiseError(f"seed is {quoted(seed)}. Give a whole number.")
    return RandomFolds(int(cv), int(seed) % 2**63)


def penalty(
    grams: Grams, *, standardize: bool, penalize_intercept: bool, unpenalized: Sequence[str | int] | str | None
) -> Penalty:
    wanted = [] if unpenalized is None else np.array(unpenalized, dtype=object).ravel().tolist()
    return Penalty(
        intercept=grams.layout.spec.has_intercept,
        standardize=bool(standardize),
        penalize_intercept=bool(penalize_intercept),
        unpenalized=_columns_of(wanted, grams) if wanted else (),
    )


def _columns_of(wanted: list[Any], grams: Grams) -> tuple[int, ...]:
    """The column numbers of terms, of single columns by name, and of positions in X."""
    names = grams.layout.names
    known: dict[Any, list[int]] = {name: [k] for k, name in enumerate(names)}
    known |= {position: [position + 1] for position in range(len(names) - 1)}
    known |= {name: group.tolist() for name, group in grams.layout.columns_by_term.items()}
    columns = set[int]()
    for name in wanted:
        if name not in known:
            raise unknown("term", str(name), [key for key in known if isinstance(key, str)], " to leave unpenalised")
        columns.update(known[name])
    return tuple(sorted(columns))
