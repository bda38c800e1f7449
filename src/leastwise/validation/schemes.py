"""The schemes that estimate the error on new rows, their losses, and their descriptions.

Several candidates are measured on the same k units, which are folds or rows. With l[i, c] the loss of candidate c on
unit i, and with weighted means and variances over the units,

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
    """Each candidate's held-out MSE and its standard errors, for y as the estimate scales it.

    `units` counts the folds or rows held out. For K folds, `wins` counts those in which a candidate beats the
    reference, and `by_fold` is the (folds, candidates) MSE.
    """

    units: int
    mse: Floats
    se: Floats
    gap_se: Floats
    wins: Ints | None = None
    by_fold: Floats | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class LossSums:
    """By candidate, weighted sums over some units: of the losses, their squares, and each times the reference's.

    Here and in `Losses`, the arrays may have a first axis for many models.
    """

    units: int
    weight: Any
    losses: Floats
    squares: Floats
    times_reference: Floats

    @staticmethod
    def of(losses: Floats, weights: Floats, reference: int) -> LossSums:
        """Sum the (units, candidates) `losses`, which are overwritten."""
        sums = np.stack([weights, weights * losses[..., reference]], axis=-2) @ losses
        return LossSums(
            units=weights.shape[-1],
            weight=weights.sum(axis=-1),
            losses=sums[..., 0, :],
            squares=(weights[..., None, :] @ np.square(losses, out=losses))[..., 0, :],
            times_reference=sums[..., 1, :],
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
        weight = np.asarray(self.weight)[..., None]
        mse = self.losses / weight
        squares = self.squares / weight
        squared_gaps = squares - 2 * (self.times_reference / weight) + squares[..., [reference]]
        variance = np.maximum(squares - mse**2, 0.0)
        gap_variance = np.maximum(squared_gaps - (mse - mse[..., [reference]]) ** 2, 0.0)
        df = self.units - 1 or np.nan  # one split gives no variance
        return Losses(units=self.units, mse=mse, se=np.sqrt(variance / df), gap_se=np.sqrt(gap_variance / df))


def pooled_over_folds(mse: Floats, weights: Floats, reference: int) -> Losses:
    """Average the (folds, candidates) `mse` by the folds' total `weights`."""
    wins = np.count_nonzero(mse < mse[..., [reference]], axis=-2)
    sums = LossSums.of(mse.copy(), weights / weights.max(axis=-1, keepdims=True), reference)
    return replace(sums.averaged(reference), wins=wins, by_fold=mse)


def values_at_alphas(values: Floats, falling: Floats, alphas: Floats) -> Floats:
    """Reindex (k, falling) `values` along a path of `falling` alphas as (k, alphas), with NaN where it did not go."""
    at_alphas = np.full((len(values), len(alphas)), np.nan)
    is_reached = np.isin(alphas, falling)
    at_alphas[:, is_reached] = values[:, np.searchsorted(-falling, -alphas[is_reached])]
    return at_alphas


@dataclass(frozen=True, eq=False)
class Assessment:
    """The candidates' losses, and their estimated relative `error`. `has_ols` means that least squares was measured."""

    losses: Losses
    has_ols: bool
    error: float = 0.0


class Validator(ABC):
    """A method bound to its data, which measures alphas. `GramValidator` serves every method that forms a Gram."""

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @abstractmethod
    def default_grid(self) -> Floats: ...

    def longer_grid(self, alphas: Floats) -> Floats | None:
        """A grid to try if the error still falls at the default's least alpha. None if no lower alpha could help."""
        return None

    @abstractmethod
    def k_fold(self, candidates: Candidates) -> Assessment:
        """Measure the candidates on the folds that the rows were read into."""

    @abstractmethod
    def leave_one_out(self, candidates: Candidates) -> Assessment: ...

    @abstractmethod
    def gcv(self, candidates: Candidates) -> Assessment: ...


class Scheme(ABC):
    """A way of estimating the error on new rows."""

    holds_out: ClassVar[bool] = True  # whether the error is measured on rows left out of the fit
    rereads_rows: ClassVar[bool] = False

    @property
    def fold_plan(self) -> FoldPlan | None:
        """The plan by which the first pass must assign the rows to folds, if it must."""
        return None

    def bound_to(self, rows: Dataset) -> Scheme:
        """The scheme with whatever its `fold_plan` must first learn of these rows."""
        return self

    def unbound(self) -> Scheme:
        """The scheme as a fit keeps it, with nothing of the rows."""
        return self

    @abstractmethod
    def measure(self, validator: Validator, candidates: Candidates) -> Assessment: ...

    def undefined_error(self) -> LeastwiseError:
        """The error to raise if no alpha has a defined loss."""
        return LeastwiseError("There are too few rows to choose alpha. Give alpha, or more rows.")


@dataclass(frozen=True)
class EarlierFolds:
    """Folds that were made before now: a summary's, or those of a fit that was saved without their plan."""


@dataclass(frozen=True)
class KFold(Scheme):
    """K-fold cross-validation: each fold is predicted by a fit on the others."""

    plan: FoldPlan | EarlierFolds

    @property
    def fold_plan(self) -> FoldPlan | None:
        return None if isinstance(self.plan, EarlierFolds) else self.plan

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.k_fold(candidates)


@dataclass(frozen=True)
class Forward(Scheme):
    """Forward chaining: each fold is predicted by a fit on the periods before it, less the last `gap` of them."""

    gap: int
    plan: ForwardFolds | None = None

    rereads_rows = True

    @property
    def fold_plan(self) -> FoldPlan | None:
        return self.plan

    def bound_to(self, rows: Dataset) -> Scheme:
        from leastwise.validation.reading import forward_folds

        return Forward(self.gap, forward_folds(rows, self.gap))

    def unbound(self) -> Scheme:
        return Forward(self.gap)

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.k_fold(candidates)


@dataclass(frozen=True)
class ByCluster(Scheme):
    """Grouped K-fold: whole clusters are assigned to `count` folds. Without a count, each cluster is a fold."""

    count: int | None
    seed: int = 0
    plan: ClusterFolds | None = None

    rereads_rows = True

    @property
    def fold_plan(self) -> FoldPlan | None:
        return self.plan

    def bound_to(self, rows: Dataset) -> Scheme:
        from leastwise.validation.reading import cluster_folds

        return ByCluster(self.count, self.seed, cluster_folds(rows, self.count, self.seed))

    def unbound(self) -> Scheme:
        return ByCluster(self.count, self.seed)

    def by_row(self) -> Scheme:
        """The same scheme, with rows in the place of clusters."""
        return LeaveOneOut() if self.count is None else KFold(RandomFolds(self.count, self.seed))

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.k_fold(candidates)


@dataclass(frozen=True)
class ListedSplits(Scheme):
    """Validation on splits for which the user lists the training rows and the held-out rows."""

    plan: GivenSplits | None = None

    rereads_rows = True

    @property
    def fold_plan(self) -> FoldPlan | None:
        return self.plan

    def bound_to(self, rows: Dataset) -> Scheme:
        assert self.plan
        if rows.source.remote:
            raise LeastwiseError(
                "Rows on a cluster have no numbers, so cv cannot list them. "
                'Give a number of folds, "forward", or a column as folds.'
            )
        rows.source.require_order("A list of splits in cv", f"Or name a column as {option('folds')}.")
        known_length = None if rows.spec.where else rows.source.length
        length = known_length or rows.levels_and_counts().counts.in_the_data
        if self.plan.highest_row >= length:
            raise LeastwiseError(
                f"A split in cv has row {self.plan.highest_row:,}, and the data has {counted(length, 'row')}. "
                "Number the rows from 0."
            )
        return self

    def unbound(self) -> Scheme:
        return ListedSplits()

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.k_fold(candidates)


@dataclass(frozen=True)
class LeaveOneOut(Scheme):
    """Leave-one-out: each row is predicted by a fit on the others, with an error of residual / (1 - leverage)."""

    rereads_rows = True

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.leave_one_out(candidates)

    def undefined_error(self) -> LeastwiseError:
        return LeastwiseError(
            "Leave-one-out is undefined here: an unpenalised column is set by a single row. Penalise it, "
            "or use K folds."
        )


@dataclass(frozen=True)
class GCV(Scheme):
    """Generalised cross-validation: leave-one-out with the mean leverage (Golub, Heath and Wahba, 1979)."""

    holds_out = False

    def measure(self, validator: Validator, candidates: Candidates) -> Assessment:
        return validator.gcv(candidates)


class _SplitsPlaceholder:
    """A placeholder, in a printed call, for the splits that the user gave, which a fit does not keep."""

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
    if isinstance(scheme, ListedSplits):
        return f"validation on the {counted(folds, 'split')} given"
    if isinstance(scheme, LeaveOneOut):
        return "leave-one-out cross-validation"
    return GCV_IN_WORDS


def as_keywords(scheme: Scheme, folds: int) -> dict[str, Any]:
    """The keywords that ask for this scheme, besides any column of folds or of times."""
    if isinstance(scheme, KFold):
        seed = scheme.plan.seed if isinstance(scheme.plan, RandomFolds) else 0
        return {"cv": folds, "seed": seed} if seed else {"cv": folds}
    if isinstance(scheme, ByCluster):
        return as_keywords(scheme.by_row(), folds)
    if isinstance(scheme, Forward):
        return {"cv": "forward", "gap": scheme.gap} if scheme.gap else {"cv": "forward"}
    if isinstance(scheme, ListedSplits):
        return {"cv": _SplitsPlaceholder()}
    return {"cv": "loo" if isinstance(scheme, LeaveOneOut) else "gcv"}


def dependence_note(dependence: float, rows: int) -> str:
    """The note for folds that separate neighbouring rows whose residuals have this lag-one correlation."""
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
