"""The ways of estimating the error on new rows, and the interface that measures a method by each."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, counted, option
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import ClusterFolds, FoldPlan, GivenSplits, RandomFolds
from leastwise.passes.forward import ForwardFolds
from leastwise.validation.losses import Candidates, Losses

FEWEST_UNITS = 2  # rows or folds: one to hold out, and one to train on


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


def require_folds(count: int) -> None:
    if count < FEWEST_UNITS:
        raise LeastwiseError("All the rows are in one fold. Give folds at least two different labels.")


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
