"""The ways of estimating the error on new rows: their losses, their words and their interface.

The held-out losses of several candidates on the same folds or rows, and their standard errors.

With l[i, c] the loss of candidate c on unit i, a fold or a row, means over the k units are weighted, and
    mse[c] = mean(l[:, c]),  se[c]^2 = var(l[:, c]) / (k - 1),  gap_se[c]^2 = var(l[:, c] - l[:, reference]) / (k - 1).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, counted, in_syntax, option
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import ClusterFolds, FoldPlan, ForwardFolds, GivenSplits, RandomFolds

GCV_IN_WORDS = "generalised cross-validation (GCV)"
_BLOCKS = 10


@dataclass(frozen=True, eq=False)
class Candidates:
    """The alphas to measure. Each is also compared, unit by unit, with the one at position `reference`."""

    alphas: Floats
    reference: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Losses:
    """The arrays are by candidate, for y as the estimate scales it. `units` counts the folds or rows held out.

    For K folds, `wins` counts those in which each candidate's loss is below that of the reference.
    """

    units: int
    mse: Floats
    se: Floats
    gap_se: Floats
    wins: Ints | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class LossSums:
    """By candidate, weighted sums over some units: of the losses, their squares, and each times the reference's."""

    units: int
    weight: float
    losses: Floats
    squares: Floats
    times_reference: Floats

    @staticmethod
    def of(losses: Floats, weights: Floats, reference: int) -> LossSums:
        """`losses` is (units, candidates), and is overwritten."""
        total, times_reference = np.array([weights, weights * losses[:, reference]]) @ losses
        return LossSums(
            units=len(weights),
            weight=weights.sum(),
            losses=total,
            squares=weights @ np.square(losses, out=losses),
            times_reference=times_reference,
        )

    def __add__(self, other: LossSums) -> LossSums:
        return LossSums(
            units=self.units + other.units,
            weight=self.weight + other.weight,
            losses=self.losses + other.losses,
            squares=self.squares + other.squares,
            times_reference=self.times_reference + other.times_reference,
        )

    def averaged(self, reference: int) -> Losses:
        mse = self.losses / self.weight
        squares = self.squares / self.weight
        squared_gaps = squares - 2 * (self.times_reference / self.weight) + squares[reference]
        variance = np.maximum(squares - mse**2, 0.0)
        gap_variance = np.maximum(squared_gaps - (mse - mse[reference]) ** 2, 0.0)
        df = self.units - 1 or np.nan  # one split has no spread
        return Losses(units=self.units, mse=mse, se=np.sqrt(variance / df), gap_se=np.sqrt(gap_variance / df))


def pooled_over_folds(mse: Floats, weights: Floats, reference: int) -> Losses:
    """`mse` is (folds, candidates), and is overwritten. `weights` are the folds' total weights."""
    wins = np.count_nonzero(mse < mse[:, [reference]], axis=0)
    sums = LossSums.of(mse, weights / weights.max(), reference)
    return replace(sums.averaged(reference), wins=wins)


def where_reached(values: Floats, falling: Floats, alphas: Floats) -> Floats:
    """From (k, falling) to (k, alphas), for a path that went down through `falling`. NaN at any other alpha."""
    at_alphas = np.full((len(values), len(alphas)), np.nan)
    is_reached = np.isin(alphas, falling)
    at_alphas[:, is_reached] = values[:, np.searchsorted(-falling, -alphas[is_reached])]
    return at_alphas


@dataclass(frozen=True, eq=False)
class Assessment:
    """`has_ols` tells whether least squares could be judged. `error` is the losses' estimated relative error."""

    losses: Losses
    has_ols: bool
    error: float = 0.0


class Validator(ABC):
    """`GramValidator` serves every path solver. A method needs one of its own only where it forms no Gram."""

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @abstractmethod
    def default_grid(self) -> Floats: ...

    def longer_grid(self, alphas: Floats) -> Floats | None:
        """In place of the default grid, at whose least alpha the error still falls; None if no lower one could help."""
        return None

    @abstractmethod
    def k_fold(self, candidates: Candidates) -> Assessment:
        """On the folds that the rows were read into."""

    @abstractmethod
    def leave_one_out(self, candidates: Candidates) -> Assessment: ...

    @abstractmethod
    def gcv(self, candidates: Candidates) -> Assessment: ...


class Scheme(ABC):
    holds_out: ClassVar[bool] = True  # whether the error is measured on rows left out of the fit
    rereads_rows: ClassVar[bool] = False

    @property
    def fold_plan(self) -> FoldPlan | None:
        """How the first pass must keep the rows apart, if it must."""
        return None

    def placed(self, rows: Dataset) -> Scheme:
        """With whatever its `fold_plan` must first learn of these rows."""
        return self

    def unplaced(self) -> Scheme:
        """As a fit keeps it: with nothing of the rows."""
        return self

    @abstractmethod
    def measure(self, validator: Validator, candidates: Candidates) -> Assessment: ...

    def undefined(self) -> LeastwiseError:
        """For when no alpha has an error."""
        return LeastwiseError("There are too few rows to choose alpha. Give alpha, or more rows.")


@dataclass(frozen=True)
class EarlierFolds:
    """Folds that were made before now: a summary's, or those of a fit that was saved without their plan."""


@dataclass(frozen=True)
class KFold(Scheme):
    """Each fold is predicted by a fit on the others."""

    plan: FoldPlan | EarlierFolds

    @property
    def fold_plan(self) -> FoldPlan | None:
        return None if isinstance(self.plan, EarlierFolds) else self.plan

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.k_fold(candidates)


@dataclass(frozen=True)
class Forward(Scheme):
    """Each fold is predicted by a fit on the periods before it, less the last `gap` of them."""

    gap: int
    plan: ForwardFolds | None = None

    rereads_rows = True

    @property
    def fold_plan(self) -> FoldPlan | None:
        return self.plan

    def placed(self, rows: Dataset) -> Scheme:
        from leastwise.validation.reading import forward_folds

        return Forward(self.gap, forward_folds(rows, self.gap))

    def unplaced(self) -> Scheme:
        return Forward(self.gap)

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.k_fold(candidates)


@dataclass(frozen=True)
class ByCluster(Scheme):
    """Whole clusters are dealt to `count` folds, or without one each is a fold. The others' fit predicts each fold."""

    count: int | None
    seed: int = 0
    plan: ClusterFolds | None = None

    rereads_rows = True

    @property
    def fold_plan(self) -> FoldPlan | None:
        return self.plan

    def placed(self, rows: Dataset) -> Scheme:
        from leastwise.validation.reading import cluster_folds

        return ByCluster(self.count, self.seed, cluster_folds(rows, self.count, self.seed))

    def unplaced(self) -> Scheme:
        return ByCluster(self.count, self.seed)

    def by_row(self) -> Scheme:
        """The same, with rows in the place of clusters."""
        return LeaveOneOut() if self.count is None else KFold(RandomFolds(self.count, self.seed))

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.k_fold(candidates)


@dataclass(frozen=True)
class OwnSplits(Scheme):
    """The user lists the rows that each split trains on, and those that it predicts."""

    plan: GivenSplits | None = None

    rereads_rows = True

    @property
    def fold_plan(self) -> FoldPlan | None:
        return self.plan

    def placed(self, rows: Dataset) -> Scheme:
        assert self.plan
        if rows.source.remote:
            raise LeastwiseError(
                "Rows on a cluster have no numbers, so cv cannot list them. "
                'Give a number of folds, "forward", or a column as folds.'
            )
        rows.source.require_order("A list of splits in cv", f"Or name a column as {option('folds')}.")
        known_length = None if rows.spec.where else rows.source.length
        length = known_length or rows.levels_and_counts().counts.in_the_data
        if self.plan.highest >= length:
            raise LeastwiseError(
                f"A split in cv has row {self.plan.highest:,}, and the data has {counted(length, 'row')}. "
                "Number the rows from 0."
            )
        return self

    def unplaced(self) -> Scheme:
        return OwnSplits()

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.k_fold(candidates)


@dataclass(frozen=True)
class LeaveOneOut(Scheme):
    """Each row is predicted by a fit on the others: its error is residual / (1 - leverage)."""

    rereads_rows = True

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.leave_one_out(candidates)

    def undefined(self) -> LeastwiseError:
        return LeastwiseError(
            "Leave-one-out is undefined here: an unpenalised column is set by a single row. Penalise it, "
            "or use K folds."
        )


@dataclass(frozen=True)
class GCV(Scheme):
    """Leave-one-out with each leverage replaced by their mean (Golub, Heath and Wahba, 1979)."""

    holds_out = False

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.gcv(candidates)


class _TheSplits:
    """Stands in a call for the splits that the user gave, which a fit does not keep."""

    def __repr__(self) -> str:
        return "splits"


def in_words(scheme: Scheme, folds: int) -> str:
    if isinstance(scheme, KFold):
        return f"{folds:,}-fold cross-validation"
    if isinstance(scheme, ByCluster):
        return f"{folds:,}-fold cross-validation of whole clusters"
    if isinstance(scheme, Forward):
        gap = f" with a gap of {counted(scheme.gap, 'period')}" if scheme.gap else ""
        return f"{folds}-fold forward validation{gap}"
    if isinstance(scheme, OwnSplits):
        return f"validation on the {counted(folds, 'split')} given"
    if isinstance(scheme, LeaveOneOut):
        return "leave-one-out cross-validation"
    return GCV_IN_WORDS


def as_keywords(scheme: Scheme, folds: int) -> dict[str, Any]:
    """Those that ask for it, besides any column of folds or of times."""
    if isinstance(scheme, KFold):
        seed = scheme.plan.seed if isinstance(scheme.plan, RandomFolds) else 0
        return {"cv": folds, "seed": seed} if seed else {"cv": folds}
    if isinstance(scheme, ByCluster):
        return as_keywords(scheme.by_row(), folds)
    if isinstance(scheme, Forward):
        return {"cv": "forward", "gap": scheme.gap} if scheme.gap else {"cv": "forward"}
    if isinstance(scheme, OwnSplits):
        return {"cv": _TheSplits()}
    return {"cv": "loo" if isinstance(scheme, LeaveOneOut) else "gcv"}


def about_neighbours(dependence: float, rows: int) -> str:
    """For folds that separate neighbours whose residuals have this correlation."""
    blocks = in_syntax(
        python=f"give folds= a label for each block, as in folds=np.arange({rows}) * {_BLOCKS} // {rows}",
        command="give --folds a column that labels each block, such as the year",
    )
    return (
        f"Neighbouring rows have alike residuals (lag-one correlation {dependence:.2f}), as in a time series, "
        "and these folds separate neighbours, so the error on new data may be far higher. "
        f"To predict later rows from earlier ones, use {option('cv', 'forward')} in their place, with "
        f"{option('time')} for a panel. If the order is not one of time, hold out blocks of consecutive rows: {blocks}."
    )
