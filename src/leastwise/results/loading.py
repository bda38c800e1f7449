"""Load a saved result, and make sure that its parts fit together: the kernels trust their shapes."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from leastwise.atomic import FilePath
from leastwise.core import summary as core
from leastwise.data.coding import full_coding
from leastwise.data.design import Design, Found
from leastwise.data.learn import lessons
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.results import saved
from leastwise.results.ols import OLSFit
from leastwise.results.ridge import RidgeFit
from leastwise.results.summary import Summary

_KINDS = {kind.__name__: kind for kind in (OLSFit, RidgeFit, Summary)}


def load(path: FilePath) -> Any:
    """Read a model or a summary that `save` wrote. Nothing in the file is run, and damage is detected."""
    if not isinstance(path, str | os.PathLike):
        raise LeastwiseError(f"{quoted(path)} is not a path. Give the name of a saved model.")
    result = None
    try:
        result = saved.read(path, _KINDS)
        with np.errstate(all="ignore"):
            _verify_summary(result) if isinstance(result, Summary) else _verify_fit(result)
    except (
        saved.Damaged,
        ValueError,
        LookupError,
        ArithmeticError,
        AssertionError,
        TypeError,
        RecursionError,
    ) as error:
        if isinstance(error, LeastwiseError) and result is None:
            raise
        cause = (
            str(error).rstrip(".")
            if isinstance(error, saved.Damaged | LeastwiseError)
            else "its parts do not fit together"
        )
        raise LeastwiseError(
            f"{printable(str(path))} is damaged: {cause}. Restore it from a copy, or fit and save again."
        ) from None
    return result


def _require(holds: Any) -> None:
    if not holds:
        raise saved.Damaged("its parts do not fit together")


def _shaped(shape: tuple[int, ...], *arrays: Any) -> None:
    _require(all(array.shape == shape for array in arrays))


def _verify_design(design: Design, found: Found) -> None:
    model = design.model
    _require(0 <= design.width <= 10**7 and bool(design.width) <= (design.form == "array"))
    _require(design.form != "array" or not {design.weights, design.groups} & {"x"})
    _require(found.kinds.keys() == {*model.columns, *model.response_columns} and all(found.levels.values()))
    _require(found.levels.keys() | found.precision.keys() == {v.name for v in (model.response, *model.variables)})
    _require(all(v.name in found.levels for v in model.variables if v.is_factor))
    _require(
        all(
            len(design.learnt[name]) == 2 + (2 * it.degree + 1) * bool(it.degree) for name, it in lessons(model).items()
        )
    )
    _require(
        all(
            value > 0
            for name, it in lessons(model).items()
            for value in (design.learnt[name][1], *design.learnt[name][2 + it.degree :])
        )
    )


def _verify_coordinates(place: core.Coordinates, m: int) -> None:
    _shaped((m,), place.origin, place.scale)
    _require(all(np.frexp(scale)[0] == 0.5 for scale in (*place.scale, place.weight_scale)))


def _verify_sums(sums: core.Summary, m: int) -> None:
    _verify_coordinates(sums.coordinates, m)
    _shaped((m,), sums.error, sums.low, sums.high)
    _shaped((m, m), sums.gram.hi, sums.gram.lo)
    _require(0 < sums.n < 2**63 and sums.weight > 0 and np.isfinite(sums.gram.hi + sums.gram.lo).all())


def _verify_summary(summary: Summary) -> None:
    tally = summary.tally
    _require(tally.design.model and tally.design.found is None and bool(tally.found) == bool(tally.summaries))
    if tally.found:
        _verify_design(tally.design, tally.found)
        for sums in tally.summaries.values():
            _verify_sums(sums, sum(full_coding(tally.design, tally.found.levels).widths) + 2)


def _verify_fit(fit: OLSFit | RidgeFit) -> None:
    assert fit.design.found
    _verify_design(fit.design, fit.design.found)
    estimate, m = fit.estimate, sum(fit.coding.widths) + 2
    moments, factor = estimate.moments, estimate.factor
    _require(0 < estimate.n < 2**63 and 0 < moments.weight < np.inf and estimate.rss >= 0)
    _verify_coordinates(estimate.coordinates, m)
    _shaped((m - 1,), estimate.coef, estimate.slopes.hi, estimate.slopes.lo)
    _shaped((m,), estimate.precision, moments.mean, moments.sd, moments.low, moments.high)
    if factor:
        _verify_coordinates(factor.coordinates, m)
        _shaped((m, m), factor.basis.hi, factor.basis.lo)
        _shaped((m,), factor.pivots, factor.constants)
        _shaped((m - 1,), factor.variances, factor.effects)
    if isinstance(fit, RidgeFit):
        ridge = fit.ridge
        _require(bool(ridge.summary) == bool(factor) != bool(ridge.wide))
        if ridge.summary:
            _verify_sums(ridge.summary, m)
        _require(len(fit.path))
    elif fit.robust and factor:
        _shaped((int(factor.kept.sum()),) * 2, fit.robust.meat, fit.robust.blind)
    fit.to_dict()  # every figure can be computed
