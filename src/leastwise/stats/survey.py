"""One pass over the training rows that gathers all that the checks and the plots need, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.data.coding import treatment_coding
from leastwise.data.columns import Numbers
from leastwise.data.design import Design
from leastwise.data.formula.syntax import Name
from leastwise.data.rows import Piece, Rows
from leastwise.data.sample import scrambled
from leastwise.stats import influence
from leastwise.stats.estimate import Estimate, Sums
from leastwise.stats.influence import Columns
from leastwise.stats.leverage import FULL_LEVERAGE

SAMPLE = 3_000
EXTREMES = 50
_MOST_SQUARES = 20  # columns that are tried for curvature, besides the fitted values


@dataclass(frozen=True)
class Top:
    """The `size` rows with the largest keys."""

    size: int
    keys: Floats
    columns: Columns

    @staticmethod
    def of(size: int, keys: Floats, columns: Columns) -> Top:
        best = np.argpartition(-keys, size)[:size] if len(keys) > size else np.arange(len(keys))
        best = best[np.argsort(-keys[best], kind="stable")]
        return Top(size, keys[best], {name: values[best] for name, values in columns.items()})

    def __add__(self, other: Top) -> Top:
        columns = {
            name: np.concatenate([values, other.columns[name]])
            for name, values in self.columns.items()
            if name in other.columns
        }
        return Top.of(self.size, np.concatenate([self.keys, other.keys]), columns)


@dataclass(frozen=True)
class Steps:
    """The sum of squared differences between neighbours, which adds if the ends are kept."""

    first: float
    last: float
    squares: float

    def __add__(self, other: Steps) -> Steps:
        return Steps(self.first, other.last, self.squares + other.squares + (other.first - self.last) ** 2)


@dataclass(frozen=True)
class Survey:
    """`squared` names the columns whose squares follow fitted^2 and fitted^3 among the curvature sums."""

    sums: Sums
    squared: list[str]

    def shown(self) -> Columns:
        """The sampled rows and the extreme ones, each once."""
        parts = [self.sums[name].columns for name in ("sample", "highest", "lowest", "influential")]
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        once = np.unique(rows["row"] + 1j * rows["scaled"], return_index=True)[1]
        return {name: values[once] for name, values in rows.items()}


def survey(estimate: Estimate, rows: Rows, expected: int) -> Survey:
    squared = _plain_columns(rows.design, estimate)
    frequency = rows.design.weight_kind == "frequency"
    sums = rows.reduce(
        partial(
            _of_piece, estimate, frequency, np.array(list(squared.values()), dtype=np.int64), only_column(rows.design)
        )
    )
    influence.require_training_rows(estimate, expected, sums and sums["fingerprint"])
    assert sums
    return Survey(sums, list(squared))


def only_column(design: Design) -> str | None:
    """The one column of numbers or dates that the model is a function of, if there is just one."""
    assert design.found
    columns = design.model.columns
    return columns[0] if len(columns) == 1 and design.width <= 1 and not design.found.levels else None


def _plain_columns(design: Design, estimate: Estimate) -> dict[str, int]:
    """Numeric main effects, the strongest first."""
    assert design.found
    coding = treatment_coding(design)
    names, plain = coding.names(), []
    for term, columns in zip(coding.model.terms, coding.groups().values(), strict=True):
        variable = coding.model.variables[term[0]]
        is_curved = variable.degree or (not isinstance(variable.inner, Name) and "^" in variable.name)
        if len(term) == 1 and variable.name not in design.found.levels and not is_curved:
            plain += [k for k in columns.tolist() if estimate.moments.sd[k] > 0]
    plain.sort(key=lambda k: -abs(np.nan_to_num(estimate.coef[k]) * estimate.moments.sd[k]))
    return {names[k - 1]: k for k in plain[:_MOST_SQUARES]}


def _of_piece(estimate: Estimate, frequency: bool, squared: Ints, only: str | None, piece: Piece) -> Sums | None:
    block, moments, place = piece.block, estimate.moments, estimate.coordinates
    if not block.n:
        return None
    weights = estimate.weights(block)
    copies = block.picked_weights() if frequency else np.ones(block.n)
    q = estimate.whitened(block) if estimate.factor else np.empty((block.n, 0))
    rows = influence.places(piece) | influence.measures(estimate, block, frequency, np.einsum("ij,ij->i", q, q))
    z = block.shifted(moments.mean, 1 / np.where(moments.sd > 1e-300, moments.sd, 1.0))
    # Everything is brought to about unit size, so that fourth powers are safe in any units.
    e = rows["residual"] * place.scale[-1] * np.sqrt(weights / copies / (estimate.rss / estimate.n or 1.0))
    f = z[:, -1] - rows["residual"] / (moments.sd[-1] or 1.0)
    q = q * (np.sqrt(moments.weight) * place.weight_scale) if estimate.factor else f[:, None]
    ones, roots = np.ones(block.n), np.sqrt(block.picked_weights() / moments.weight)
    rows |= {"scaled": e, "file": np.full(block.n, piece.batch.name, dtype=object)}
    if only and isinstance(column := piece.batch.read()[only], Numbers):
        rows["x"] = column.hi[piece.positions()].ravel()
    spread = np.column_stack([ones, q, f, f * f, e * e]) * np.sqrt(copies)[:, None]
    curve = np.column_stack(
        [np.column_stack([q, ones, f * f, f * f * f, z[:, squared] ** 2]) * roots[:, None], e * np.sqrt(copies)]
    )
    pull = np.where(rows["leverage"] > FULL_LEVERAGE, np.inf, np.nan_to_num(rows["cooks_distance"]))
    return Sums({
        "fingerprint": influence.fingerprint(estimate, block),
        "powers": copies @ np.vander(e, 5, increasing=True),
        "spread": spread.T @ spread,
        "curve": curve.T @ curve,
        "steps": Steps(float(e[0]), float(e[-1]), float(np.square(np.diff(e)).sum())),
        "sample": Top.of(SAMPLE, scrambled(rows["row"] ^ e.view(np.int64)).astype(np.float64), rows),
        "highest": Top.of(EXTREMES, e, rows),
        "lowest": Top.of(EXTREMES, -e, rows),
        "influential": Top.of(EXTREMES, pull, rows),
    })  # fmt: skip
