"""Each prediction as a sum: a base, and a contribution from each term.

A term with the columns x and the coefficients b contributes (x - mean) b, where `mean` is that of the training rows.
The base is the prediction at those means. These are the Shapley values of the terms, with the training rows as the
background (Lundberg and Lee, 2017).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.core.block import DenseColumns, Part
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, SLOPES
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, listing, option
from leastwise.model import notes, predictor
from leastwise.model.parts import FitParts
from leastwise.model.prediction import PieceOutput
from leastwise.model.predictor import DEFAULT_OPTIONS, PredictOptions, Predictor, Request
from leastwise.model.unseen import LevelAveraging, chunks
from leastwise.passes.binding import unused_name
from leastwise.passes.dataset import Piece
from leastwise.render.table import Table
from leastwise.sources.columns import Numbers

BASE = "base"
MAX_CELLS = 10**9  # of a table in memory


@dataclass(frozen=True, kw_only=True)
class Decomposition:
    """What splits a fit's predictions into the columns `names`: the base, the terms, the offsets and the effects.

    `coef`, `means` and `outputs` are over [1 X], and the last gives each column's place in `names`. `offsets` are
    positions among the variables, and `effects` has the centred effect of each absorbed level,
    and then the slopes of the factors `with_slopes`.
    """

    names: list[str]
    base: float
    coef: Floats
    means: Floats
    outputs: Ints
    offsets: tuple[int, ...]
    effects: Floats
    with_slopes: tuple[int, ...]
    averaging: LevelAveraging

    @staticmethod
    def of(parts: FitParts) -> Decomposition:
        layout = parts.layout
        spec = layout.spec
        estimate = parts.estimate
        origin = estimate.coordinates.origin
        scale = estimate.coordinates.scale
        coef = estimate.slopes * (scale[PREDICTORS] / scale[RESPONSE])
        means = estimate.moments.mean[PREDICTORS]
        at_means = DD.of(means) - origin[PREDICTORS]
        at_means[ONES] = DD.of(1.0)
        effects, mean_effect = _centred_effects(parts)
        base = (coef[None] @ at_means[:, None])[0, 0] + origin[RESPONSE] + mean_effect
        widths = _term_widths(layout)
        others = [spec.variables[k].name for k in spec.offsets] + [factor.name for factor in spec.absorbed]
        return Decomposition(
            names=_distinct([BASE, *widths, *others]),
            base=float(base.hi),
            coef=coef.hi,
            means=means,
            outputs=np.arange(len(widths) + 1).repeat([1, *widths.values()]),
            offsets=parts.for_new_rows.layout.spec.offsets,
            effects=effects,
            with_slopes=tuple(layout.effects.slopes) if layout.effects else (),
            averaging=LevelAveraging(parts.for_new_rows.layout, estimate, level=None),
        )

    def __call__(self, piece: Piece, is_predicted: Bools) -> Floats:
        """The contributions to all the rows of a piece, (length, names). They are NaN unless it `is_predicted`."""
        block = piece.block.original
        values = np.zeros((len(self.names), block.length))
        values[0] = self.base
        with np.errstate(all="ignore"):
            for span, part in zip(block.spans(), block.parts, strict=True):
                if self.coef[span].any():
                    first, last = self.outputs[span][[0, -1]]
                    _write(values[first : last + 1], part, self.coef[span], self.means[span])
        if block.rows is not None and block.parts:
            self._write_averaged(values, piece, np.setdiff1d(np.flatnonzero(is_predicted), block.rows))
        others = []
        for k in self.offsets:
            offset = piece.rows.values[k]
            assert isinstance(offset, Numbers)
            others.append(offset.hi[piece.first_row : piece.first_row + block.length])
        if piece.rows.level_codes is not None:
            codes = piece.rows.level_codes[:, piece.first_row : piece.first_row + block.length]
            others += list(np.where(codes < 0, 0.0, self.effects[codes]))  # an unseen level is average
            for factor in self.with_slopes:
                assert piece.block.taken_out
                _, *entries = piece.block.taken_out.entries(replace(piece.block, rows=None), factor)
                others[len(self.offsets) + factor] += sum(self.effects[numbers] * each for numbers, each in entries)
        if others:
            values[-len(others) :] = others
        values[:, ~is_predicted] = np.nan
        return values.T

    def _write_averaged(self, values: Floats, piece: Piece, rows: Ints) -> None:
        """Write the terms' parts of these rows, which are predicted at the average of some factor's levels."""
        for chosen in chunks(rows, len(self.coef)):
            X = self.averaging.averaged_columns([column[piece.first_row + chosen] for column in piece.rows.values])
            by_term = np.zeros((self.outputs[-1] + 1, len(chosen)))
            np.add.at(by_term, self.outputs[SLOPES], ((X - self.means[SLOPES]) * self.coef[SLOPES]).T)
            values[1 : len(by_term), chosen] = by_term[1:]


def _term_widths(layout: Layout) -> dict[str, int]:
    """The number of columns of each term. Each column of a matrix is a term."""
    if layout.spec.array_width:
        return dict.fromkeys(layout.names[ONES + 1 :], 1)
    return {term.name: term.width for term in layout.terms}


def _distinct(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        taken[unused_name(name, taken)] = None
    return list(taken)


def _centred_effects(parts: FitParts) -> tuple[Floats, DD]:
    """Each absorbed level's effect less the weighted mean of its factor's, and the sum of those means."""
    effects = parts.layout.effects
    total = DD.of(0.0)
    if effects is None:
        return np.empty(0), total
    from leastwise.least_squares.fixed_effects.within_estimator import net_effects

    values = net_effects(parts.estimate, effects)
    for span in effects.spans:
        weights = effects.weights[span]
        mean = (values[None, span] @ DD.of(weights[:, None]))[0, 0] / weights.sum()
        values[span] = values[span] - mean
        total = total + mean
    slopes = (net_effects(parts.estimate, each).hi for each in effects.slopes.values())  # whose columns are centred
    return np.concatenate([values.hi, *slopes]), total


def _write(out: Floats, part: Part, coef: Floats, means: Floats) -> None:
    """Write a part's contributions into `out`, (terms, length). The part is one term, or each of its columns is."""
    if len(out) == 1 and not isinstance(part, DenseColumns):
        stored = part.sparse()
        out[0] = np.bincount(stored.row_numbers(), stored.hi * coef[stored.columns], out.shape[1]) - means @ coef
        return
    columns = part.dense()
    is_summed = len(out) < part.width
    deviations = np.subtract(columns.hi.T, means[:, None], out=None if is_summed else out)
    if columns.lo is not None:
        deviations += columns.lo.T
    if is_summed:
        out[0] = coef @ deviations
    else:
        out *= coef[:, None]
        out[coef == 0] = 0.0  # and not -0.0


@dataclass(frozen=True)
class _Explained:
    """A piece's contributions, which are NaN wherever its prediction is. They may follow the outputs of `predict`."""

    predict: Callable[[Piece], PieceOutput]
    decomposition: Decomposition
    keeps_predictions: bool

    def __call__(self, piece: Piece) -> PieceOutput:
        output = self.predict(piece)
        values = self.decomposition(piece, ~np.isnan(output.values[:, 0]))
        return replace(output, values=np.hstack([output.values, values]) if self.keeps_predictions else values)


def contributions(parts: FitParts, new: Any, unseen: str) -> Any:
    """The Table of contributions to the new rows; on a cluster, the engine's lazy columns."""
    decomposition = Decomposition.of(parts)
    names = decomposition.names
    job = predictor.of_means(parts, new, PredictOptions(unseen=unseen))
    source = job.rows.source
    if not source.remote and (source.length or 0) * len(names) > MAX_CELLS:
        raise LeastwiseError(
            f"The contributions would be {source.length:,} rows of {len(names):,} columns, and a table may have "
            f"{MAX_CELLS:,} cells. Give {MAX_CELLS // len(names):,} rows at a time, or fewer."
        )
    of_piece = _Explained(job.of_piece, decomposition, keeps_predictions=False)
    values = replace(job, outputs=tuple(names), of_piece=of_piece).values()
    if not isinstance(values, np.ndarray):
        return values
    remarks = [*notes.about_predictions([parts.layout], "model"), *about_contributions(parts)]
    return Table(dict(zip(names, values.T, strict=True)), remarks, keys=0)


def with_contributions(parts: FitParts, new: Any, request: Request) -> Predictor:
    """The predictor of the request's outputs and then the contributions, whose names differ from the inputs'."""
    scale = request.options.scale
    if scale != DEFAULT_OPTIONS.scale:
        raise LeastwiseError(
            f"Contributions would not add up to the predictions of {option('scale', scale)}. Leave one of them out."
        )
    decomposition = Decomposition.of(parts)
    job = predictor.of_request(parts, new, request)
    outputs = (*job.outputs, BASE, *(f"contribution_{name}" for name in decomposition.names[1:]))
    return replace(job, outputs=outputs, of_piece=_Explained(job.of_piece, decomposition, keeps_predictions=True))


def about_contributions(parts: FitParts) -> list[str]:
    """The notes on contributions that the data does not determine."""
    remarks = []
    if len(parts.estimate.aliased):
        names = listing(parts.layout.names[column] for column in parts.estimate.aliased)
        remarks.append(f"The part of an aliased column is counted under the terms that it repeats: {names}.")
    effects = parts.layout.effects
    if effects and len(effects.levels) > 1 and effects.rank < len(effects.weights) - len(effects.levels) + 1:
        remarks.append("The rows do not connect all the absorbed levels, so only the sum of their parts is determined.")
    return remarks
