"""Models side by side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.summary import Moments
from leastwise.data.formula.functions import Variable
from leastwise.data.formula.syntax import Call, Chain, Literal, Name, Node, show
from leastwise.errors import LeastwiseError, listing, quoted
from leastwise.results.document import Bullets, Document, Part
from leastwise.results.fit import Fit
from leastwise.results.markup import degrees, number, p_value
from leastwise.results.ols import OLSFit
from leastwise.results.table import Table
from leastwise.stats.inference import f_tail

Monomial = frozenset[tuple[str, float]]  # (column, power); an infinite power is any function of it
_FORMATS = {"df_resid": degrees, "df": degrees, "p": p_value}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Document):
    """`coefficients` has a column for each model. `models` has a row for each: `df_resid`, `rss`, `r2`,
    `adj_r2`, `aic`, `bic`, and the test against the model above (`df`, `sum_sq`, `f`, `p`), NaN where there
    is none. `comparison["f"]` is short for `comparison.models["f"]`."""

    coefficients: Table
    models: Table

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.models[name]


def compare(*fits: Fit) -> Comparison:
    """Set fitted models side by side, with an F test between neighbours where one is nested in the other.

    As in R, every F uses the residual mean square of the largest model. Fits on different rows are refused.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise LeastwiseError("compare needs two or more fitted models, as in compare(small, large) or compare(*fits).")
    for k, fit in enumerate(fits[1:], 2):
        _require_same_rows(fits[0], fit, k)
    labels = [f"({k})" for k in range(1, len(fits) + 1)]
    terms = list(dict.fromkeys(term for fit in fits for term in fit.terms))
    by_term = [dict(zip(fit.terms, fit.coef, strict=True)) for fit in fits]
    coefficients = Table(
        {"term": terms}
        | {label: [own.get(term, np.nan) for term in terms] for label, own in zip(labels, by_term, strict=True)},
        blank=True,
    )
    figures = {"df_resid": [float(fit.estimate.df_resid) for fit in fits]}
    figures |= {name: [getattr(fit, name, np.nan) for fit in fits] for name in ("rss", "r2", "adj_r2", "aic", "bic")}
    tests, notes = _tests(fits)
    models = Table(
        {"model": labels} | figures | dict(zip(("df", "sum_sq", "f", "p"), tests.T, strict=True)),
        formats=_FORMATS,
        blank=True,
    )
    titles = (
        f"{label} {fit.formula}" + ("" if isinstance(fit, OLSFit) else ", by ridge")
        for label, fit in zip(labels, fits, strict=True)
    )
    shown = [
        Table({name: models[name] for name in ("model", *names)}, formats=_FORMATS, blank=True, figures=["model"])
        for names in (figures, ("df", "sum_sq", "f", "p"))
    ]
    parts: list[Part] = [
        Bullets(tuple(titles)),
        _with_errors(fits, labels, terms),
        *shown[: 1 + bool(np.isfinite(tests).any())],
        *notes,
    ]
    return Comparison(tuple(parts), coefficients, models)


def _with_errors(fits: Sequence[Fit], labels: list[str], terms: list[str]) -> Table:
    columns = {"term": [cell for term in terms for cell in (term, "")]}
    for label, fit in zip(labels, fits, strict=True):
        errors = [f"({number(se)})" for se in fit.se] if isinstance(fit, OLSFit) else [""] * len(fit.terms)
        cells = {term: (number(b), se) for term, b, se in zip(fit.terms, fit.coef, errors, strict=True)}
        columns[label] = [cell for term in terms for cell in cells.get(term, ("", ""))]
    return Table(columns, [f"Standard errors are in brackets. Each model has n = {fits[0].n:,}."], figures=labels)


def _same_column(one: Moments, j: int, two: Moments, k: int | slice) -> bool:
    """Whether column j of one is among the k of the other. With no rows, it is known by its mean, spread and range."""
    allowed = 1e-9 * one.sd[j] + 1e-14 * abs(one.mean[j])
    pairs = ((one.low, two.low), (one.high, two.high), (one.mean, two.mean), (one.sd, two.sd))
    return bool(np.all([np.abs(own[j] - theirs[k]) <= allowed for own, theirs in pairs], axis=0).any())


def _require_same_rows(first: Fit, other: Fit, number: int) -> None:
    one, two = first.estimate.moments, other.estimate.moments
    own, theirs = ({name: k for k, name in enumerate([*fit.coding.names(), fit.response], 1)} for fit in (first, other))
    # Arrays' columns are named by position alone, so only y is known to be the same column.
    shared = [first.response] if "array" in (first.design.form, other.design.form) else list(own)
    changed = [name for name in shared if name in theirs and not _same_column(one, own[name], two, theirs[name])]
    counts, others = first.counts, other.counts
    if counts.used != others.used or (counts.read == others.read and counts.gaps != others.gaps):
        gaps = [
            name
            for name in counts.by_column | others.by_column
            if counts.by_column.get(name) != others.by_column.get(name)
        ]
        cause = (
            f"{counts.used:,} and {others.used:,} rows" if counts.used != others.used else "as many, but not the same"
        )
        cause += f", because of missing cells in {listing(map(quoted, gaps))}" * bool(gaps)
    elif not math.isclose(one.weight, two.weight, rel_tol=1e-9) or changed:
        cause = f"the values of {quoted(changed[0])}, or the weights, differ" if changed else "the weights differ"
    else:
        return
    raise LeastwiseError(
        f"Models 1 and {number} were fitted on different rows ({cause}), so they cannot be compared. "
        "Drop the incomplete rows first, and fit both on the same data."
    )


def _tests(fits: Sequence[Fit]) -> tuple[NDArray[Any], list[str]]:
    tests = np.full((len(fits), 4), np.nan)
    if len({fit.response for fit in fits}) > 1:
        return tests, [
            "The responses differ, so RSS, R-squared, AIC and BIC cannot be compared, and there is no F test."
        ]
    plain = [fit for fit in fits if isinstance(fit, OLSFit) and fit.cov == "classical" and fit.sigma2 is None]
    largest, notes = min(plain, key=lambda fit: fit.df_resid, default=None), []
    for k, pair in enumerate(pairwise(fits), 1):
        small, large = sorted(pair, key=lambda fit: fit.estimate.rank)
        if largest is None or not all(fit in plain for fit in pair):
            notes.append(
                f"No F test of ({k}) and ({k + 1}): it needs classical least squares. With robust errors, "
                "use fit.test()."
            )
        elif small.estimate.rank == large.estimate.rank or not _is_nested(small, large):
            notes.append(
                f"No F test of ({k}) and ({k + 1}): neither is a smaller case of the other. Compare their AIC."
            )
        else:
            scale = largest if _is_nested(large, largest) else large
            df, squares = (large.estimate.rank - small.estimate.rank, max(small.estimate.rss - large.estimate.rss, 0.0))
            f = squares / df / (scale.estimate.variance or np.nan)
            tests[k] = df, large.estimate.unscaled(squares), f, f_tail(f, df, scale.estimate.df_resid)
    return tests, notes


def _is_nested(small: Fit, large: Fit) -> bool:
    """Whether every product of powers that the small model spans is spanned by the large one."""
    if small.estimate.rss < large.estimate.rss - 1e-9 * small.estimate.tss:
        return False
    if "array" in (small.design.form, large.design.form):
        one, two = small.estimate.moments, large.estimate.moments
        same = all(_same_column(one, j, two, slice(1, -1)) for j in range(1, len(one.sd) - 1))
        return same and small.has_intercept <= large.has_intercept
    spanned = _monomials(large)
    return all(one in spanned or any(_covers(wider, one) for wider in spanned) for one in _monomials(small))


def _covers(wider: Monomial, one: Monomial) -> bool:
    free = {name for name, power in wider if power == math.inf}
    own, theirs = ({part for part in monomial if part[0] not in free} for monomial in (wider, one))
    return bool(free) and own == theirs


def _monomials(fit: Fit) -> set[Monomial]:
    """Centring mixes in lower powers. A term whose lower powers the model lacks is therefore only itself."""
    assert fit.design.found
    model, levels = fit.design.model, fit.design.found.levels
    powers = [_powers(variable, variable.name in levels) for variable in model.variables]
    constant: set[Monomial] = {frozenset()} if fit.has_intercept else set()

    def products(term: tuple[int, ...], lowest: int) -> set[Monomial]:
        choices = ([part for part in powers[k] if part[1] or not lowest] for k in term)
        return {frozenset(part for part in parts if part[1]) for parts in product(*choices)}

    present = constant.union(*(products(term, 1) for term in model.terms))
    return constant.union(
        *(
            products(term, 1) if products(term, 0) <= present else {frozenset([(model.label(term), 1)])}
            for term in model.terms
        )
    )


def _powers(variable: Variable, is_factor: bool) -> list[tuple[str, float]]:
    """Power 0 is there if the variable is centred."""
    node: Node = variable.inner
    centred = bool(variable.degree) and not variable.raw
    while isinstance(node, Call) and node.function in ("I", "", "scale"):
        centred |= node.function == "scale"
        node = node.arguments[0]
    if is_factor:
        return [(show(node), math.inf)]
    match node:
        case Chain(Name() as base, (("^", Literal(float(power))),)) if not variable.degree:
            return [(show(base), power), *[(show(base), 0.0)] * centred]
    return [(show(node), power) for power in range(not centred, max(variable.degree, 1) + 1)]
