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
from leastwise.design.layout import Layout
from leastwise.design.spec import Role, Roles, Spec, array_spec, spec_of
from leastwise.design.terms.base import Measurement, Variable, term_of
from leastwise.design.terms.factor import FactorTerm, version1_label
from leastwise.design.terms.numeric import MeanAndSD, NumericTerm, untrained_scales, with_scalings
from leastwise.design.terms.polynomial import OrthogonalTerm
from leastwise.least_squares.covariances.square_roots import root_of
from leastwise.model.saved import layout
from leastwise.model.saved.records import Count, Packed, number, require

Json = Any
_MOST_COLUMNS = 10**7
_CANCELLED = 1e-13  # version 1 gave no clustered variance below this share of the classical one


def migrate(kind: str, content: Json) -> Json:
    """The version 2 content of a version 1 result of this `kind`."""
    convert = {"OLSFit": _least_squares, "RidgeFit": _ridge, "Summary": _summary}[kind]
    return msgspec.to_builtins(convert(content))


def _least_squares(old: Json) -> Json:
    new = _fit(old, groups_are="clusters") | {"log_weight": old["log_weight"], "sigma2": old["sigma2"]}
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
        "groups": old["clusters"],
    }


def _ridge(content: Json) -> Json:
    old = content["ridge"]
    penalty = _picked(old["penalty"], "standardize", "penalize_intercept", "unpenalized") | {"alpha": old["alpha"]}
    new = _fit(content, groups_are="folds") | _picked(old, "rule", "own_grid", "ols_gcv") | {"penalty": penalty}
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
    every_level = _every_level(tally["design"], tally["found"], groups_are="folds")
    return {
        "layout": _layout_record(every_level, list(tally["summaries"].values())),
        "rows": _rows(tally["counts"]),
        "folds": {0: None, -1: "labels"}.get(content["folds"], content["folds"]),
        "grams": {fold: _gram(old) for fold, old in tally["summaries"].items()},
    }


def _fit(old: Json, groups_are: str) -> Json:
    require(old["design"]["found"], "design")
    every_level = _every_level(old["design"], old["design"]["found"], groups_are)
    return {
        "layout": _layout_record(_with_baselines(every_level), [old["estimate"]["moments"]]),
        "rows": _rows(old["counts"]),
        "estimate": _estimate(old["estimate"]),
        "error": old["error"],
    }


def _layout_record(columns: Layout, with_ranges: list[Json]) -> layout.LayoutRecord:
    """The layout's record. Its width is checked before the columns are named, as damage could ask for billions."""
    require(all(len(old["low"]["values"]) == columns.width + 2 for old in with_ranges), "terms")
    require(with_ranges or columns.width <= _MOST_COLUMNS, "terms")
    return layout.LayoutRecord.of(columns)


def _every_level(old: Json, observed: Json, groups_are: str) -> Layout:
    """The layout with a column for every level. `observed` is what the rows showed; None for a summary of no rows."""
    spec = _spec(old)
    learnt = msgspec.convert(old["learnt"], dict[str, tuple[float, ...]])
    response, *variables = (_variable(each, learnt, observed) for each in (spec.response, *spec.variables))
    assert isinstance(response, NumericTerm)
    columns = {"weights": old["weights"], groups_are: old["groups"]}
    named = {name: Role(column, column in old["given"]) for name, column in columns.items() if column is not None}
    roles = Roles(weight_kind=old["weight_kind"], **named)
    spec = replace(spec, response=response, variables=tuple(variables), roles=roles, is_verbatim=True)
    return Layout.of_every_level(spec, observed["kinds"] if observed else {})


def _spec(old: Json) -> Spec:
    formula = msgspec.convert(old["formula"], str)
    spec = spec_of(formula, old["form"], msgspec.convert(old["dot"], tuple[str, ...]))
    if spec.form == "array":
        return array_spec(msgspec.convert(old["width"], Count), has_intercept=spec.has_intercept)
    return spec


def _variable(asked: Variable, learnt: dict[str, tuple[float, ...]], observed: Json) -> Variable:
    """The variable with its trained state.

    `learnt` has a mean and sd by the call's text; for poly, then its centres and squared norms.
    """
    scalings = {text: MeanAndSD(*values[:2]) for text, values in learnt.items()}
    variable = replace(asked, expression=with_scalings(asked.expression, scalings))
    require(not any(untrained_scales(variable.expression)), "centres")
    if isinstance(variable, OrthogonalTerm):
        recurrence = learnt[variable.name][2:]
        centres = recurrence[: variable.degree]
        norms = recurrence[variable.degree :]
        return replace(variable, scaling=scalings[variable.name], centres=centres, squared_norms=norms)
    if not observed:
        return variable
    if variable.name in observed["levels"]:
        if not isinstance(variable, FactorTerm):
            variable = FactorTerm(variable.name, variable.expression, is_explicit=False)
        levels = msgspec.convert(observed["levels"][variable.name], tuple[str, ...])
        return replace(variable, levels=levels, declared=observed["orders"].get(variable.name), has_rounded_levels=True)
    if not isinstance(variable, Measurement):
        variable = NumericTerm(variable.name, variable.expression)
    return replace(variable, epsilon=observed["precision"][variable.name])


def _with_baselines(every_level: Layout) -> Layout:
    """The layout with its factors coded by version 1's rule.

    A factor loses its baseline if an earlier term holds the rest of its term, unless it replaces the intercept.
    """
    spec = every_level.spec
    terms_holding = [set[int]() for _ in spec.variables]
    lacks_intercept = not spec.has_intercept
    terms = []
    for t, crossing in enumerate(spec.crossings):
        parts = [spec.variables[k] for k in crossing]
        for position, factor in enumerate(parts):
            if isinstance(factor, FactorTerm):
                others = [terms_holding[k] for k in crossing if k != crossing[position]]
                if not lacks_intercept and (not others or set.intersection(*others)):
                    parts[position] = _without_baseline(factor)
                lacks_intercept = False
        for k in crossing:
            terms_holding[k].add(t)
        terms.append(term_of(parts))
    return replace(every_level, terms=tuple(terms))


def _without_baseline(factor: FactorTerm) -> FactorTerm:
    baseline = factor.levels[0] if factor.reference is None else factor.reference
    if baseline not in factor.levels:
        baseline = version1_label(baseline)
    return replace(factor, coded=tuple(level for level in factor.levels if level != baseline))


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
    require(array.shape == (len(array), len(array)), "robust covariance")
    return array


def _exact(old: Json) -> DD:
    return DD(_array(old["hi"]), _array(old["lo"]))


def _packed(old: Json) -> Packed:
    return Packed.of(_array(old))
