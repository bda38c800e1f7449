"""The sums of X and many responses, to which rows can be added. It is what `partial_fit` keeps for many targets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from leastwise.adding import added_by_key
from leastwise.many.members import FitsParts
from leastwise.many.passes.binding import ManyModels, many_models
from leastwise.many.passes.response_sums import ResponseLayouts, bordered_grams
from leastwise.many.solved import together
from leastwise.many.solved.responses import SolvedResponses
from leastwise.many.solvers.curves import bordered
from leastwise.model.options import Summed
from leastwise.model.summary import Summary, SummaryParts
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import FoldPlan, RandomFolds
from leastwise.passes.grams import ALL_ROWS, Grams


@dataclass(frozen=True, eq=False, kw_only=True)
class ManySummary(Summed):
    """The Grams of [1 X Y] for each of the `runs` of responses."""

    models: ManyModels
    runs: list[list[int]]
    grams: list[Grams]
    folds: FoldPlan | None

    @staticmethod
    def of(
        X: Any, y: Any, extras: Extras, folds: RandomFolds | None, earlier: FitsParts | None, *, intercept: bool
    ) -> ManySummary | None:
        """With the rows behind any `earlier` fits. None if those, or these, cannot be solved together."""
        models = many_models(X, y, extras, None, intercept=intercept)
        runs = together.runs_of(models)
        before = [run.solved for run in earlier.runs if isinstance(run.solved, SolvedResponses)] if earlier else []
        is_whole = earlier is None or [run.positions.tolist() for run in earlier.runs] == runs
        if not is_whole or not together.can_share(models):
            return None
        if before and folds:
            folds = replace(folds, dealt=before[0].counts.used)
        specs, source = models.side_by_side(runs)
        grams = [
            bordered_grams(Dataset(spec, source), len(run), folds, exact=True)
            for spec, run in zip(specs, runs, strict=True)
        ]
        if before:
            grams = list(map(_with_earlier, grams, before))
        return ManySummary(models=models, runs=runs, grams=grams, folds=folds)

    def summary_of(self, run: int, layouts: ResponseLayouts, within: int) -> Summary:
        """Of one response, at a position `within` a run."""
        grams = self.grams[run]
        by_fold = {fold: bordered(gram).gram(within) for fold, gram in grams.by_fold.items()}
        return Summary(SummaryParts(Grams(layouts.of_response(within), by_fold, grams.counts), self.folds))


def _with_earlier(grams: Grams, earlier: SolvedResponses) -> Grams:
    before: dict[str, Any] = earlier.by_fold or {ALL_ROWS: earlier.gram}
    return replace(grams, by_fold=added_by_key(before, grams.by_fold), counts=earlier.counts + grams.counts)
