"""One answer for each input row, and one warning about those that have none."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Floats
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, LeastwiseWarning, counted, listing, quoted
from leastwise.estimators.estimate import Estimate, Sums
from leastwise.passes.counts import Counts
from leastwise.passes.dataset import CodedDataset, Piece

Compute = Callable[[Block], Floats]  # (usable rows, outputs)


@dataclass(frozen=True)
class Trouble:
    """Each count comes with the place of its first row."""

    counts: Counts
    rows: Counter[str]
    first: dict[str, str]
    far_columns: frozenset[int]

    def __add__(self, other: Trouble) -> Trouble:
        return Trouble(
            self.counts + other.counts,
            self.rows + other.rows,
            other.first | self.first,
            self.far_columns | other.far_columns,
        )

    def sentences(self, layout: Layout, outcome: str) -> list[str]:
        counts, said = self.counts, list(self.counts.notes)
        if counts.dropped:
            causes = [f"{counted(count, 'missing cell')} in {quoted(name)}" for name, count in counts.missing.items()]
            causes += [
                f"a level of {quoted(name)} not seen in training ({listing(map(quoted, new), 4)})"
                for name, new in counts.unseen.items()
            ]
            said.append(f"{self._rows('dropped')} {outcome}: {listing(causes)}.")
        if self.rows["aliased"]:
            said.append(
                f"{self._rows('aliased')} {outcome}: columns that were aliased in training do not move together there."
            )
        if self.rows["far"]:
            names = layout.names[1:]
            columns = listing(quoted(names[k]) for k in sorted(self.far_columns))
            said.append(f"Extrapolation: {self._rows('far')} far outside the training range of {columns}.")
        return said

    def _rows(self, kind: str) -> str:
        count = self.rows[kind]
        return (
            f"{counted(count, 'row')} ({'first ' * (count > 1)}at {self.first[kind]}) {'is' if count == 1 else 'are'}"
        )


def answer(estimate: Estimate, compute: Compute, watch_range: bool, piece: Piece) -> tuple[Floats, Trouble]:
    block, positions = piece.block, piece.positions()
    found, unanswerable = compute(block), estimate.unanswerable(block)
    values = np.full((block.length, found.shape[1]), np.nan)
    values[positions - piece.offset] = np.where(unanswerable[:, None], np.nan, found)
    far = estimate.far_outside(block) & ~unanswerable[:, None] if watch_range else np.zeros((block.n, 0), np.bool_)
    flagged = {"aliased": positions[unanswerable], "far": positions[far.any(axis=1)]}
    if block.rows is not None:
        flagged["dropped"] = np.setdiff1d(np.arange(block.length), block.rows, assume_unique=True) + piece.offset
    first = {kind: piece.batch.place(int(rows[0])) for kind, rows in flagged.items() if len(rows)}
    rows = Counter({kind: len(rows) for kind, rows in flagged.items()})
    return values, Trouble(
        piece.counts or Counts(read=0), rows, first, frozenset(np.flatnonzero(far.any(axis=0)).tolist())
    )


def reported(layout: Layout, answers: Iterable[tuple[Floats, Trouble]]) -> Iterator[Floats]:
    """The values, then one warning if any is needed."""
    total = None
    for values, trouble in answers:
        total = trouble if total is None else total + trouble
        yield values
    if total:
        warn(total.sentences(layout, "NaN"))


def warn(sentences: list[str]) -> None:
    if sentences:
        import inspect

        package, frame, level = str(Path(__file__).parents[1]), inspect.currentframe(), 1
        while frame and frame.f_code.co_filename.startswith(package):
            frame, level = frame.f_back, level + 1
        warnings.warn(" ".join(sentences), LeastwiseWarning, stacklevel=level)


def _gathered(layout: Layout, width: int, answers: Iterator[tuple[Floats, Trouble]]) -> Floats:
    return np.concatenate([np.empty((0, width)), *reported(layout, answers)])


def per_row(estimate: Estimate, rows: CodedDataset, outputs: Sequence[str], compute: Compute) -> Any:
    """An (n, outputs) array; on a cluster, the engine's lazy columns."""
    gather = partial(_gathered, rows.layout, len(outputs))
    return rows.derive(outputs, partial(answer, estimate, compute, not rows.with_response), gather)


@dataclass(frozen=True)
class Score:
    n: int
    r2: float
    rmse: float
    mae: float


@dataclass(frozen=True)
class _Spread:
    """Weight, mean and sum of squares about the mean, which add without cancellation."""

    weight: float
    mean: float
    squares: float

    def __add__(self, other: _Spread) -> _Spread:
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        return _Spread(
            weight, self.mean + step * share, self.squares + other.squares + step * step * share * self.weight
        )


def score(estimate: Estimate, rows: CodedDataset) -> Score:
    """R-squared is about the mean of the y given."""
    sums = rows.reduce(partial(_score_sums, estimate))
    if sums:
        warn(sums["trouble"].sentences(rows.layout, "left out of the score"))
    if not sums or not sums["n"]:
        raise LeastwiseError("There are no rows to score: none is complete and within the model's reach.")
    y, scale = sums["y"], float(estimate.coordinates.scale[-1])
    r2 = 1 - sums["squares"] / y.squares if y.squares else np.nan
    return Score(
        sums["n"],
        float(r2),
        float(np.sqrt(sums["squares"] / y.weight) / scale),
        float(sums["sizes"] / y.weight / scale),
    )


def _score_sums(estimate: Estimate, piece: Piece) -> Sums:
    block, place = piece.block, estimate.coordinates
    values, trouble = answer(estimate, lambda part: estimate.residuals(part)[:, None], False, piece)
    residuals = block.picked(values[:, 0])
    block, residuals = block.only(~np.isnan(residuals)), residuals[~np.isnan(residuals)]
    ends = np.array([0, -1])
    y = Block(block.parts[-1:], block.length, rows=block.rows).shifted(place.origin[ends], place.scale[ends])[:, 1]
    w = block.picked_weights()
    mean = y[0] + np.average(y - y[0], weights=w) if block.n else 0.0
    spread = _Spread(float(w.sum()), float(mean), float(w @ (y - mean) ** 2))
    return Sums(
        {"trouble": trouble, "n": block.n, "y": spread, "squares": w @ residuals**2, "sizes": w @ np.abs(residuals)}
    )
