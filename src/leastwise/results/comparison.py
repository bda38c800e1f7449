"""Models side by side."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.moments import Moments
from leastwise.design.structure import Structure
from leastwise.design.terms.base import Variable
from leastwise.errors import LeastwiseError, counted, listing, quoted
from leastwise.formula.syntax import Call, Chain, Literal, Name, Node, show
from leastwise.inference.checks import is_perfect
from leastwise.inference.distributions import f_tail
from leastwise.results.document import Bullets, Document, Part
from leastwise.results.fit import Fit
from leastwise.results.markup import degrees, number, p_value
from leastwise.results.notes import about_confounding
from leastwise.results.ols import OLSFit
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit
from leastwise.results.table import Table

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
    figures = {"df_resid": [float(parts_of(fit).estimate.df_resid) for fit in fits]}
    figures |= {name: [getattr(fit, name, np.nan) for fit in fits] for name in ("rss", "r2", "adj_r2", "aic", "bic")}
    tests, notes = _tests(fits)
    test_columns = dict(zip(("df", "sum_sq", "f", "p"), tests.T, strict=True))
    models = Table({"model": labels} | figures | test_columns, formats=_FORMATS, blank=True)
    titles = tuple(f"{label} {_model(fit)}; {_method(fit)}" for label, fit in zip(labels, fits, strict=True))
    if any(is_perfect(parts_of(fit).estimate) for fit in fits):
        figures["rss"] = [0.0 if is_perfect(parts_of(fit).estimate) else fit.rss for fit in fits]
    parts: list[Part] = [Bullets(titles), _with_errors(fits, labels, terms), _by_model(labels, figures)]
    if np.isfinite(tests).any():
        parts.append(_by_model(labels, test_columns))
    parts += [*_held_out(fits, labels), *notes, *_caveats(fits, labels)]
    return Comparison(tuple(parts), coefficients, models)


def cluster_name(fit: Fit) -> str:
    clusters = parts_of(fit).layout.spec.roles.clusters
    assert clusters
    return "the labels given" if clusters.is_given else clusters.column


def _model(fit: Fit) -> str:
    if parts_of(fit).layout.spec.form == "formula":
        return fit.formula
    return f"{fit.response} on {counted(parts_of(fit).layout.width, 'column')}"


def _method(fit: Fit) -> str:
    if isinstance(fit, RidgeFit):
        columns = "standardised columns" if fit.standardize else "the columns as given"
        return f"ridge on {columns}, alpha = {fit.alpha:.6g}"
    assert isinstance(fit, OLSFit)
    if fit.robust and fit.robust.groups:
        return f"{fit.cov} errors clustered by {cluster_name(fit)}"
    if fit.sigma2 is not None:
        return f"a known error variance of {fit.sigma2:g}"
    return f"{fit.cov} errors"


def _kind_of_errors(fit: Fit) -> str:
    if not isinstance(fit, OLSFit):
        return ""
    if fit.robust and fit.robust.groups:
        return "clustered"
    return fit.cov if fit.sigma2 is None else "known"


def _by_model(labels: list[str], columns: dict[str, Any]) -> Table:
    """Those of the columns that have a figure for any model."""
    filled = {name: values for name, values in columns.items() if not np.isnan(values).all()}
    return Table({"model": labels} | filled, formats=_FORMATS, blank=True, figures=["model"])


def _with_errors(fits: Sequence[Fit], labels: list[str], terms: list[str]) -> Table:
    """Each coefficient above its standard error; then a line for each large factor, and what each column is."""
    large = [[term for term in Structure(parts_of(fit).layout).terms if term.is_large] for fit in fits]
    hidden: set[str] = set()
    for fit, own in zip(fits, large, strict=True):
        names = parts_of(fit).layout.names
        hidden.update(names[column] for term in own for column in term.columns)
    cells = [_cells(fit) for fit in fits]
    has_errors = any(isinstance(fit, OLSFit) for fit in fits)
    rows = []
    for name in terms:
        if name not in hidden:
            coefficients, errors = zip(*(own.get(name, ("", "")) for own in cells), strict=True)
            rows.append([name, *coefficients])
            if has_errors:
                rows.append(["", *errors])
    for label in dict.fromkeys(term.label for own in large for term in own):
        rows.append([label, *("yes" if label in [term.label for term in own] else "" for own in large)])
    if has_errors:
        rows.append(["kind of errors", *map(_kind_of_errors, fits)])
    if any(isinstance(fit, RidgeFit) for fit in fits):
        rows.append(["ridge alpha", *(number(fit.alpha) if isinstance(fit, RidgeFit) else "" for fit in fits)])
    note = f"Each model has n = {fits[0].n:,}."
    if has_errors:
        note = f"Standard errors are in brackets. {note}"
    return Table(dict(zip(["term", *labels], zip(*rows, strict=True), strict=True)), [note], figures=labels)


def _cells(fit: Fit) -> dict[str, tuple[str, str]]:
    errors = [f"({number(se)})" for se in fit.se] if isinstance(fit, OLSFit) else [""] * len(fit.terms)
    return {term: (number(coef), se) for term, coef, se in zip(fit.terms, fit.coef, errors, strict=True)}


def _held_out(fits: Sequence[Fit], labels: list[str]) -> Iterator[Part]:
    """The error on held-out rows, for the models that measured it. GCV is no such error."""
    measured = {label: held for label, fit in zip(labels, fits, strict=True) if (held := held_out_error(fit))}
    if measured:
        errors, methods = zip(*measured.values(), strict=True)
        notes = [
            f"The error of {label} may be too low: its folds part neighbouring rows whose residuals are alike."
            for label, fit in zip(labels, fits, strict=True)
            if isinstance(fit, RidgeFit) and fit.rows_are_dependent
        ]
        yield Table({"model": list(measured), "held-out MSE": errors, "by": methods}, notes, figures=["model"])


def held_out_error(fit: Fit) -> tuple[float, str] | None:
    """The mean squared error on held-out rows and its method, if that was measured."""
    if isinstance(fit, RidgeFit) and fit.is_held_out and not math.isnan(fit.mse):
        return fit.mse, fit.error_method
    if isinstance(fit, OLSFit) and fit.error_method and not math.isnan(fit.mse):
        return fit.mse, fit.error_method
    return None


def _caveats(fits: Sequence[Fit], labels: list[str]) -> Iterator[str]:
    about_zero = [label for label, fit in zip(labels, fits, strict=True) if not fit.constant_term]
    if 0 < len(about_zero) < len(fits):
        yield f"With no intercept, R-squared is about zero in {listing(about_zero)}, and cannot be compared."
    for label, fit in zip(labels, fits, strict=True):
        yield from (f"In {label}, {note}" for note in about_confounding(fit))


def _same_column(one: Moments, j: int, two: Moments, k: int | slice) -> bool:
    """Whether column j of one is among the k of the other. With no rows, it is known by its mean, spread and range."""
    allowed = 1e-9 * one.sd[j] + 1e-14 * abs(one.mean[j])
    pairs = ((one.low, two.low), (one.high, two.high), (one.mean, two.mean), (one.sd, two.sd))
    return bool(np.all([np.abs(own[j] - theirs[k]) <= allowed for own, theirs in pairs], axis=0).any())


def _require_same_rows(first: Fit, other: Fit, number: int) -> None:
    one, two = parts_of(first).estimate.moments, parts_of(other).estimate.moments
    own, theirs = (
        {name: k for k, name in enumerate([*parts_of(fit).layout.names[1:], fit.response], 1)} for fit in (first, other)
    )
    # Arrays' columns are named by position alone, so only y is known to be the same column.
    shared = (
        [first.response]
        if "array" in (parts_of(first).layout.spec.form, parts_of(other).layout.spec.form)
        else list(own)
    )
    changed = [name for name in shared if name in theirs and not _same_column(one, own[name], two, theirs[name])]
    counts, others = parts_of(first).counts, parts_of(other).counts
    if counts.used != others.used or (counts.read == others.read and counts.unused_checksum != others.unused_checksum):
        gaps = [
            name for name in counts.missing | others.missing if counts.missing.get(name) != others.missing.get(name)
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
    largest = min(plain, key=lambda fit: fit.df_resid, default=None)
    untested = defaultdict(list)
    for k, pair in enumerate(pairwise(fits), 1):
        small, large = sorted(pair, key=lambda fit: parts_of(fit).estimate.rank)
        if reason := _why_no_test(small, large, is_classical=all(fit in plain for fit in pair)):
            untested[reason].append(f"({k}) and ({k + 1})")
            continue
        scale = largest if largest and _is_nested(large, largest) else large
        df = parts_of(large).estimate.rank - parts_of(small).estimate.rank
        squares = max(parts_of(small).estimate.rss - parts_of(large).estimate.rss, 0.0)
        f = squares / df / (parts_of(scale).estimate.variance or np.nan)
        tests[k] = df, parts_of(large).estimate.unscaled(squares), f, f_tail(f, df, parts_of(scale).estimate.df_resid)
    return tests, [f"No F test of {', or of '.join(pairs)}: {reason}" for reason, pairs in untested.items()]


def _why_no_test(small: Fit, large: Fit, is_classical: bool) -> str | None:
    if isinstance(small, RidgeFit) or isinstance(large, RidgeFit):
        return "ridge has none. Compare held-out errors, measured with the same cv= or folds=."
    if not _is_nested(small, large):
        return "neither is a smaller case of the other. Compare their AIC."
    if parts_of(small).estimate.rank == parts_of(large).estimate.rank:
        return "they have the same fitted values."
    if not is_classical:
        return "it needs classical errors. Test the added terms with the larger fit's test()."
    return None


def _is_nested(small: Fit, large: Fit) -> bool:
    """Whether every product of powers that the small model spans is spanned by the large one."""
    if parts_of(small).estimate.rss < parts_of(large).estimate.rss - 1e-9 * parts_of(small).estimate.tss:
        return False
    if "array" in (parts_of(small).layout.spec.form, parts_of(large).layout.spec.form):
        one, two = parts_of(small).estimate.moments, parts_of(large).estimate.moments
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
    layout = parts_of(fit).layout
    powers = [_powers(variable, variable.name in layout.factors) for variable in layout.spec.variables]
    constant: set[Monomial] = {frozenset()} if fit.has_intercept else set()

    def products(term: tuple[int, ...], lowest: int) -> set[Monomial]:
        choices = ([part for part in powers[k] if part[1] or not lowest] for k in term)
        return {frozenset(part for part in parts if part[1]) for parts in product(*choices)}

    present = constant.union(*(products(term, 1) for term in layout.spec.crossings))
    return constant.union(
        *(
            products(term, 1) if products(term, 0) <= present else {frozenset([(named.name, 1)])}
            for term, named in zip(layout.spec.crossings, layout.terms, strict=True)
        )
    )


def _powers(variable: Variable, is_factor: bool) -> list[tuple[str, float]]:
    """Power 0 is there if the variable is centred."""
    node: Node = variable.expression
    centred = 0 in variable.powers
    while isinstance(node, Call) and node.function in ("I", "", "scale"):
        centred |= node.function == "scale"
        node = node.arguments[0]
    if is_factor:
        return [(show(node), math.inf)]
    if not variable.powers:  # a curve that no other term is known to span
        return [(variable.name, 1)]
    match node:
        case Chain(Name() as base, (("^", Literal(float(power))),)) if not variable.is_curve:
            return [(show(base), power), *[(show(base), 0.0)] * centred]
    return [(show(node), power) for power in range(not centred, max(variable.powers) + 1)]
