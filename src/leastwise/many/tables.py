"""Many fits as tidy tables, in which each row starts with its member's key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.jit import Ints
from leastwise.least_squares import reasons
from leastwise.many import notes
from leastwise.many.members import FitsParts
from leastwise.model.distributions import refuse_level
from leastwise.model.score import Score
from leastwise.render.table import Table


def coefficients(parts: FitsParts, level: float) -> Table:
    """A member that failed has a row of NaN for every term."""
    figures = parts.figures
    is_listed = figures.has_term.copy()
    is_listed[list(parts.failures)] = True
    members, terms = np.nonzero(is_listed)
    columns = {"term": np.array(figures.terms, dtype=object)[terms], "coef": figures.coef[is_listed]}
    if parts.is_least_squares:
        reach = figures.reach(level)[is_listed]
        columns |= {"se": figures.se[is_listed], "t": figures.t[is_listed], "p": figures.p[is_listed]}
        columns |= {"lower": columns["coef"] - reach, "upper": columns["coef"] + reach}
        single = notes.first_single(parts)
        if single and single.covariance.has_df_by_contrast:
            columns["df"] = figures.df[is_listed]
        columns |= reasons.note_column(single, figures.reasons[is_listed])
    else:
        refuse_level(level)
    remarks = [*notes.about_failures(parts), *notes.about_missing_errors(parts)]
    return Table(with_keys(parts, members, columns), remarks, formats=reasons.FORMATS)


def figures(parts: FitsParts) -> Table:
    own = parts.figures
    columns = {"n": _whole(own.n), "n_dropped": _whole(own.dropped), "r2": own.r2}
    columns |= {"sigma": own.sigma} if parts.is_least_squares else {"alpha": own.alpha}
    if not np.isnan(own.mse).all():
        columns["mse"] = own.mse
    return Table(with_keys(parts, np.arange(parts.count), columns), list(notes.about_failures(parts)))


def scores(parts: FitsParts, by_member: Sequence[Score | None]) -> Table:
    columns: dict[str, Any] = {"n": np.array([score.n if score else 0 for score in by_member])}
    for name in ("r2", "rmse", "mae", "coverage"):
        columns[name] = np.array([getattr(score, name) if score else np.nan for score in by_member])
    return Table(with_keys(parts, np.arange(parts.count), columns))


def with_keys(parts: FitsParts, members: Ints, columns: dict[str, Any]) -> dict[str, Any]:
    """The keys of these members, then the `columns`. A key's column is put in backticks if its name is taken."""
    groups, responses = np.divmod(members, len(parts.responses))
    taken = {*columns, "response"} if parts.has_responses else set(columns)
    keys = {}
    for role, values in zip(parts.by, parts.key_columns, strict=True):
        name = "group" if role.is_given else role.column
        keys[f"`{name}`" if name in taken else name] = _as_array(values)[groups]
    if parts.has_responses:
        keys["response"] = _as_array(list(parts.responses))[responses]
    return keys | columns


def _as_array(values: list[Any]) -> NDArray[Any]:
    return np.array(values, dtype=object if isinstance(values[0], str) else None)


def _whole(values: NDArray[Any]) -> Ints:
    return np.asarray(np.nan_to_num(values), dtype=np.int64)
