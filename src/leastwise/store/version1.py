"""Migrate the content of a version 1 file to that of version 2, which the schema then checks like any other.

Version 1 stored a formula but no columns, so the rule by which it coded factors is kept here, and must never change.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.design import rounded_levels
from leastwise.design.coding import Coding
from leastwise.design.design import Design, Found
from leastwise.formula.functions import Variable
from leastwise.inference.axes import root_of
from leastwise.store import layout
from leastwise.store.records import Count, Packed, number, require
from leastwise.store.summary import every_level

Json = Any
_CANCELLED = 1e-13  # version 1 gave no clustered variance below this share of the classical one


def migrate(kind: str, content: Json) -> Json:
    convert = {"OLSFit": _least_squares, "RidgeFit": _ridge, "Summary": _summary}[kind]
    return msgspec.to_builtins(convert(content))


def _least_squares(old: Json) -> Json:
    new = _fit(old, clustered=True) | {"log_weight": old["log_weight"], "sigma2": old["sigma2"]}
    if old["robust"]:
        new["robust"] = _sandwich(old["robust"], old["estimate"])
    return new


def _sandwich(old: Json, estimate: Json) -> Json:
    df_resid = estimate["n"] - estimate["rank"]
    floor = math.sqrt(_CANCELLED * estimate["rss"] / df_resid) if old["clusters"] and df_resid else 0.0
    return {
        "kind": old["kind"],
        "root": Packed.of(root_of(_square(old["meat"]))),
        "floor": number(floor),
        "blind": Packed.of(root_of(_square(old["blind"]))),
        "clusters": old["clusters"],
    }


def _ridge(content: Json) -> Json:
    old = content["ridge"]
    penalty = _picked(old["penalty"], "standardize", "penalize_intercept", "unpenalized") | {"alpha": old["alpha"]}
    new = _fit(content, clustered=False) | _picked(old, "rule", "own_grid", "ols_gcv") | {"penalty": penalty}
    if old["dealer"]:
        new["random_folds"] = _picked(old["dealer"], "folds", "seed")
    if curve := old["curve"]:
        by_alpha = {name: curve[name]["values"] for name in ("alphas", "mse", "se", "gap_se")}
        new["curve"] = _picked(curve, "method", "folds", "ols_mse") | by_alpha
    if old["summary"]:
        new["gram"] = _gram(old["summary"])
    if old["wide"]:
        new["wide"] = _wide(old["wide"])
    if old["wide"] and not curve:  # its error was by leave-one-out, where today it would be GCV
        by_alpha = {"alphas": [old["alpha"]], "mse": [old["wide"]["loo_mse"]], "se": ["nan"], "gap_se": ["nan"]}
        new["curve"] = {"method": "loo", "folds": 0, "ols_mse": "nan"} | by_alpha
        new |= {"alpha_given": True, "own_grid": False}
    if old["ols"]:
        new["ols_coef"] = old["ols"]["values"]
    return new


def _wide(old: Json) -> Json:
    spectrum = old["spectrum"]
    return {
        "squared_values": _packed(spectrum["values"]),
        "signal": _packed(spectrum["signal"]),
        **_picked(spectrum, "free", "rss"),
        "alphas": old["alphas"]["values"],
        "path": _packed(old["coef"]),
        **_picked(old, "columns", "loo_mse"),
    }


def _summary(content: Json) -> Json:
    tally = content["tally"]
    design = _design(tally["design"] | {"found": tally["found"]})
    grams = {key: _gram(old) for key, old in tally["summaries"].items()}
    return {
        "layout": layout.record(design, _bounded(every_level(design), tally["summaries"]), clustered=False),
        "rows": _rows(tally["counts"]),
        "folds": "labels" if content["folds"] == -1 else content["folds"],
        "grams": grams,
    }


def _bounded(coding: Coding, summaries: Json) -> Coding:
    """Checked before the columns are named, since a damaged file could ask for billions."""
    require(all(len(old["low"]["values"]) == sum(coding.widths) + 2 for old in summaries.values()), "terms")
    return coding


def _fit(old: Json, *, clustered: bool) -> Json:
    design = _design(old["design"])
    coding = _bounded(_treatment_coding(design), {"": old["estimate"]["moments"]})
    return {
        "layout": layout.record(design, coding, clustered=clustered),
        "rows": _rows(old["counts"]),
        "estimate": _estimate(old["estimate"]),
        "error": old["error"],
    }


def _design(old: Json) -> Design:
    design = Design(
        formula=msgspec.convert(old["formula"], str),
        form=old["form"],
        dot=msgspec.convert(old["dot"], tuple[str, ...]),
        width=msgspec.convert(old["width"], Count),
        weights=old["weights"],
        weight_kind=old["weight_kind"],
        groups=old["groups"],
        given=old["given"],
        learnt=msgspec.convert(old["learnt"], dict[str, tuple[float, ...]]),
    )
    require(design.width <= 10**7, "width")
    if old["found"] is None:
        return design
    found = Found(
        kinds=old["found"]["kinds"],
        levels=msgspec.convert(old["found"]["levels"], dict[str, tuple[str, ...]]),
        orders=old["found"]["orders"],
        precision=old["found"]["precision"],
    )
    return replace(design, found=found, has_rounded_levels=bool(found.levels))


def _treatment_coding(design: Design) -> Coding:
    """A factor loses its baseline if an earlier term holds the rest of its term, unless it replaces the intercept."""
    require(design.found, "design")
    assert design.found
    model = design.model
    terms = every_level(design).terms
    terms_holding = [set[int]() for _ in model.variables]
    lacks_intercept = not model.intercept
    for t, (term, parts) in enumerate(zip(model.terms, terms, strict=True)):
        for position, k in enumerate(term):
            levels = design.found.levels.get(model.variables[k].name)
            if levels is None:
                continue
            others = [terms_holding[j] for j in term if j != k]
            if not lacks_intercept and (not others or set.intersection(*others)):
                baseline = _baseline(model.variables[k], levels)
                parts[position] = (k, tuple(level for level in levels if level != baseline))
            lacks_intercept = False
        for k in term:
            terms_holding[k].add(t)
    return Coding.of(model, terms)


def _baseline(variable: Variable, levels: tuple[str, ...]) -> str:
    if variable.baseline is None:
        return levels[0]
    return variable.baseline if variable.baseline in levels else rounded_levels.rounded(variable.baseline)


def _rows(old: Json) -> Json:
    renamed = {"missing": old["by_column"], "unused_checksum": old["gaps"]}
    return _picked(old, "read", "dropped", "weightless", "notes") | renamed


def _estimate(old: Json) -> Json:
    moments = old["moments"]
    columns = {name: _packed(moments[name]) for name in ("mean", "sd", "low", "high")}
    new = _picked(old, "n", "rank", "rss", "tss") | {
        "coef": old["coef"]["values"],
        "coordinates": _coordinates(old["coordinates"]),
        "slopes": Packed.of(_exact(old["slopes"])),
        "columns": columns | {"weight": moments["weight"], "epsilon": _packed(old["precision"])},
    }
    if factor := old["factor"]:
        vectors = {name: _packed(factor[name]) for name in ("pivots", "constants", "variances", "effects")}
        basis = Packed.of(_exact(factor["basis"]), lower=True)
        new["factor"] = vectors | {"coordinates": _coordinates(factor["coordinates"]), "basis": basis}
    return new


def _gram(old: Json) -> Json:
    return {
        "rows": old["n"],
        "coordinates": _coordinates(old["coordinates"]),
        "products": Packed.of(_exact(old["gram"]), lower=True),
        **{name: _packed(old[name]) for name in ("error", "low", "high")},
        "log_weight": old["log_weight"],
    }


def _coordinates(old: Json) -> Json:
    return {"origin": _packed(old["origin"]), "scale": _packed(old["scale"]), "weight_scale": old["weight_scale"]}


def _picked(old: Json, *names: str) -> Json:
    return {name: old[name] for name in names}


def _array(old: Json) -> Floats:
    return np.array([float(value) for value in old["values"]]).reshape(old["shape"])


def _square(old: Json) -> Floats:
    array = _array(old)
    require(array.ndim == 2 and len(array) == len(array.T), "robust covariance")
    return array


def _exact(old: Json) -> DD:
    return DD(_array(old["hi"]), _array(old["lo"]))


def _packed(old: Json) -> Packed:
    return Packed.of(_array(old))
