"""Predictions at factor levels unseen in training, each taken as the weighted average of the training levels.

With p the levels' shares of the training weight, and f_l a row's prediction at level l, the prediction is sum(p_l f_l).
The new level is treated as a new draw from the levels, so an interval gains a margin. Their effective number is L = 1 /
sum(p_l^2), and the margin is t on L - 1 degrees of freedom times the root of sum(p_l (f_l - prediction)^2) (L + 1) / (L
- 1). Margins add in quadrature, which is conservative (Banerjee, 1961).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import RESPONSE, SLOPES, X_COLUMNS
from leastwise.core.grouping import Codes
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.fixed_effects import FixedEffects, with_average_levels
from leastwise.design.layout import Layout
from leastwise.design.terms.base import MISSING_LEVEL, Variable
from leastwise.design.terms.factor import FactorTerm, recoded
from leastwise.errors import LeastwiseError, option, printable, quoted
from leastwise.estimation.estimate import Estimate
from leastwise.model import prediction
from leastwise.model.covariance import critical
from leastwise.model.prediction import BlockOutput, Compute, PieceOutput
from leastwise.passes.dataset import Piece
from leastwise.sources.columns import Column, Labels

_CELLS_AT_A_TIME = 2**20


@dataclass(frozen=True, kw_only=True)
class _LevelEffects:
    """The mean and the dispersion of one factor's effects over its levels.

    With r a row's columns of the other variables in each of the factor's `terms`, side by side, the average level adds
    r @ `average` to a prediction, and the margin for a new level is |root @ r|.
    """

    terms: list[int]
    widths: list[int]
    average: Floats
    root: Floats


@dataclass(frozen=True, eq=False)
class LevelAveraging:
    """Prediction that averages over unseen levels. `level` is the intervals' confidence level, or None without any.

    With `only_gaps`, it takes no unseen level but that of a gap which a model imputes.
    """

    layout: Layout
    estimate: Estimate
    level: float | None
    only_gaps: bool = False
    _effects_by_factor: dict[int, _LevelEffects] = field(default_factory=dict)

    def evaluate_piece(self, compute: Compute, piece: Piece, *, watch_range: bool) -> PieceOutput:
        """The outputs of a piece, including the rows that were dropped only for an unseen level."""
        block = piece.block
        if block.rows is None:
            return prediction.evaluate_piece(self.estimate, compute, piece, watch_range=watch_range)
        span = slice(piece.first_row, piece.first_row + block.length)
        values = [column[span] for column in piece.rows.values]
        is_complete = np.ones(block.length, np.bool_) if block.weights is None else block.weights > 0
        columns = [[column[span] for column in each] for each in piece.rows.absorbed]
        for column in chain(values, *columns):
            is_complete &= ~column.missing()
        codes = None if piece.rows.level_codes is None else piece.rows.level_codes[:, span]
        if self.only_gaps:
            is_complete &= self._has_only_known_values(values, codes)
        is_complete[block.rows] = True
        widened = self._without_fixed_effects(replace(block.original, rows=np.flatnonzero(is_complete)), codes, columns)
        counts = piece.counts and replace(piece.counts, unseen=self._still_unseen(piece.counts.unseen))
        averaged = partial(self._averaged_output, compute, values, codes, columns)
        return prediction.evaluate_piece(
            self.estimate, averaged, replace(piece, block=widened, counts=counts), watch_range=watch_range
        )

    def _has_only_known_values(self, values: list[Column], codes: Codes | None) -> Bools:
        """Which rows have no unseen level, apart from that of a gap."""
        is_known = np.ones(len(values[0].missing()), np.bool_) if codes is None else (codes >= 0).all(axis=0)
        for k, is_unseen in self._unseen(values).items():
            column = values[k]
            assert isinstance(column, Labels)
            is_known &= ~is_unseen | ((recoded(column, [MISSING_LEVEL]) == 0) & (self.known_shares(k) is not None))
        return np.asarray(is_known)

    def _still_unseen(self, unseen: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        """The `unseen` levels, by factor, of the rows that are left without a prediction."""
        if not self.only_gaps:
            return {}
        gaps = {name for name, levels in unseen.items() if levels == (MISSING_LEVEL,)}
        variables = enumerate(self.layout.spec.variables)
        averaged = {each.name for k, each in variables if each.name in gaps and self.known_shares(k) is not None}
        return {name: levels for name, levels in unseen.items() if name not in averaged}

    def _without_fixed_effects(self, block: Block, codes: Codes | None, columns: list[list[Column]]) -> Block:
        """The block with the fixed effects taken out, and their average for an unseen level."""
        if codes is None:
            return block
        effects = self._absorbed
        averages = len(effects.weights) - len(codes) + np.arange(len(codes), dtype=codes.dtype)
        return effects.taken_out_of(block, np.where(codes < 0, averages[:, None], codes), columns)

    def _averaged_output(
        self,
        compute: Compute,
        values: list[Column],
        codes: Codes | None,
        columns: list[list[Column]],
        block: Block,
        offset: Floats | float,
    ) -> BlockOutput:
        """The outputs of `compute`, shifted by each unseen level's average effect and widened by its margin.

        The block has zeros for an unseen level's dummies, so its predictions lack just that level's effect.
        """
        assert block.rows is not None
        computed = compute(block, offset)
        results = computed.values
        is_unanswerable = self.estimate.non_estimable(block)
        between = np.zeros(block.n)
        if codes is not None and self.level:
            between += np.where(codes[:, block.rows] < 0, self._absorbed_margins[:, None] ** 2, 0.0).sum(axis=0)
        is_unseen = self._unseen([column[block.rows] for column in values])
        for k in is_unseen:
            effects = self._level_effects(k)
            for chosen in chunks(np.flatnonzero(is_unseen[k]), sum(effects.widths)):
                shift, variance = self._shift(k, effects, [column[block.rows[chosen]] for column in values])
                results[chosen] += shift[:, None]
                between[chosen] += variance
        if is_unseen and (self.level or len(self.estimate.aliased)):  # these two need the columns themselves
            for chosen in chunks(np.flatnonzero(np.any(list(is_unseen.values()), axis=0)), self.layout.width):
                dense = self._dense(values, codes, columns, block, block.rows[chosen])
                is_unanswerable[chosen] = self.estimate.non_estimable(dense)
                results[chosen, 1:] = compute(dense, np.broadcast_to(offset, block.n)[chosen]).values[:, 1:]
        if self.level:
            widened = np.flatnonzero(between)
            middle = results[widened, 1:].mean(axis=1, keepdims=True)
            half_widths = np.hypot(np.ptp(results[widened, 1:], axis=1) / 2, np.sqrt(between[widened]))
            results[widened, 1:] = middle + half_widths[:, None] * [-1, 1]
        return replace(computed, is_unanswerable=is_unanswerable)

    def _unseen(self, values: Sequence[Column]) -> dict[int, Bools]:
        """The rows at an unseen level, for each factor that has any, by its position among the variables."""
        by_factor = {}
        for k, (variable, column) in enumerate(zip(self.layout.spec.variables, values, strict=True)):
            if isinstance(variable, FactorTerm) and isinstance(column, Labels):
                by_factor[k] = recoded(column, variable.levels) < 0
        return {k: rows for k, rows in by_factor.items() if rows.any()}

    def _shift(self, k: int, effects: _LevelEffects, values: list[Column]) -> tuple[Floats, Floats]:
        """What the average level of factor k adds to each row, and the square of the margin for a new one there."""
        is_unseen = self._unseen(values)
        others = [self._columns(t, values, without=k) for t in effects.terms]
        variances = np.square(np.hstack(others) @ effects.root.T).sum(axis=1)
        for t, columns in zip(effects.terms, others, strict=True):
            for j in self.layout.spec.crossings[t]:
                if j < k and j in is_unseen:
                    columns[is_unseen[j]] = 0.0  # that factor has already added this term
        return np.hstack(others) @ effects.average, variances

    def _dense(
        self, values: list[Column], codes: Codes | None, columns: list[list[Column]], block: Block, rows: Ints
    ) -> Block:
        """These `rows` as a dense block of their `averaged_columns`."""
        X = self.averaged_columns([column[rows] for column in values])
        dense = Block((DenseColumns(X),), len(rows), None if block.weights is None else block.weights[rows])
        return self._without_fixed_effects(
            dense, None if codes is None else codes[:, rows], [[column[rows] for column in each] for each in columns]
        )

    def averaged_columns(self, values: list[Column]) -> Floats:
        """X, (n, width), from the variables' values, with the training shares as an unseen level's dummies."""
        return np.hstack([self._columns(t, values) for t in range(len(self.layout.terms))])

    def _columns(self, t: int, values: list[Column], without: int | None = None) -> Floats:
        """The (n, width) columns of term t, or of its rest `without` one variable, with shares for unseen levels."""
        first = values[0]
        product = np.ones((len(first.missing()), 1))
        for k, variable in zip(self.layout.spec.crossings[t], self.layout.terms[t].variables, strict=True):
            if k != without:
                columns = self._variable_columns(k, variable, values[k])
                product = (columns[:, :, None] * product[:, None, :]).reshape(len(columns), -1)
        return product

    def _variable_columns(self, k: int, variable: Variable, values: Column) -> Floats:
        columns = variable.columns([values]).dense().hi.astype(np.float64)
        if isinstance(variable, FactorTerm) and isinstance(values, Labels):
            is_unseen = recoded(values, variable.levels) < 0
            if is_unseen.any():
                columns[is_unseen] = self.shares(k)[_coded_positions(variable)]
        return columns

    def _level_effects(self, k: int) -> _LevelEffects:
        if k not in self._effects_by_factor:
            coef = np.nan_to_num(self.estimate.coef)
            terms = [t for t, crossing in enumerate(self.layout.spec.crossings) if k in crossing]
            tables = [self._by_level(k, t, coef) for t in terms]
            table = np.hstack(tables)
            shares = self.shares(k)
            average = shares @ table
            root = np.asarray(np.linalg.qr((table - average) * np.sqrt(shares)[:, None], mode="r"))
            root = root * self._margin(shares)
            widths = [each.shape[1] for each in tables]
            self._effects_by_factor[k] = _LevelEffects(terms=terms, widths=widths, average=average, root=root)
        return self._effects_by_factor[k]

    def _by_level(self, k: int, t: int, by_column: Floats) -> Floats:
        """An array over [1 X] as (levels of factor k, columns of the rest of term t). A baseline has zeros."""
        variables = self.layout.terms[t].variables
        axis = self.layout.spec.crossings[t].index(k)
        factor = variables[axis]
        assert isinstance(factor, FactorTerm)
        widths = [variable.width for variable in variables]
        cells = np.moveaxis(by_column[self.layout.term_columns[t]].reshape(widths, order="F"), axis, 0)
        table = np.zeros((len(factor.levels), int(np.prod(cells.shape[1:]))))
        table[_coded_positions(factor)] = cells.reshape((factor.width, table.shape[1]), order="F")
        return table

    def known_shares(self, k: int) -> Floats | None:
        """Each level's share of the training weight: the mean of its dummies, added over any other factors.

        None if the factor is only in terms whose means do not give them.
        """
        spec = self.layout.spec
        for t, (term, crossing) in enumerate(zip(self.layout.terms, spec.crossings, strict=True)):
            others = [variable for j, variable in zip(crossing, term.variables, strict=True) if j != k]
            if k in crossing and all(isinstance(each, FactorTerm) and each.baseline is None for each in others):
                factor = term.variables[crossing.index(k)]
                if isinstance(factor, FactorTerm) and len(factor.omitted) > 1:
                    continue
                shares = self._by_level(k, t, self.estimate.moments.mean).sum(axis=1)
                shares[shares == 0] = max(1 - shares.sum(), 0.0)  # only a baseline has no rows of its own
                return np.asarray(shares)
        return None

    def shares(self, k: int) -> Floats:
        """The `known_shares`, or an error that says how to get them."""
        if (shares := self.known_shares(k)) is not None:
            return shares
        variable = self.layout.spec.variables[k]
        name = variable.name
        if isinstance(variable, FactorTerm) and variable.has_own_coding:
            raise LeastwiseError(f"{quoted(name)} has no average level. Leave {option('unseen', 'average')} out.")
        raise LeastwiseError(
            f"{option('unseen', 'average')} needs the training share of each level of {quoted(name)}, which a model "
            f"keeps only where that factor is a term by itself. Add {printable(name)} to the formula, "
            "or leave the option out."
        )

    def _margin(self, weights: Floats) -> float:
        """The margin for a new level, in standard deviations of the levels that have these weights."""
        levels = float(weights.sum() ** 2 / (weights @ weights))
        if not self.level or np.count_nonzero(weights) == 1:
            return math.nan
        return float(critical(self.level, max(levels - 1, 1.0)) * math.sqrt((levels + 1) / (levels - 1)))

    @cached_property
    def _absorbed(self) -> FixedEffects:
        assert self.layout.effects
        return with_average_levels(self.layout.effects)

    @cached_property
    def _absorbed_margins(self) -> Floats:
        """The margin for a new level of each absorbed factor, from its effects on y less those that come through X."""
        effects = self.layout.effects
        assert effects
        net_effects = (
            effects.values.hi[RESPONSE] - np.nan_to_num(self.estimate.coef[SLOPES]) @ effects.values.hi[X_COLUMNS]
        )
        by_factor = [(net_effects[span], effects.weights[span]) for span in effects.spans]
        return np.array(
            [np.sqrt(np.cov(values, aweights=weights, ddof=0)) * self._margin(weights) for values, weights in by_factor]
        )


def _coded_positions(factor: FactorTerm) -> Ints:
    """The positions, among all the levels, of those that have a column."""
    return np.delete(np.arange(len(factor.levels)), factor.omitted)


def chunks(rows: Ints, width: int) -> Iterator[Ints]:
    step = max(_CELLS_AT_A_TIME // max(width, 1), 1)
    return (rows[start : start + step] for start in range(0, len(rows), step))
