"""Fit one model to many groups or responses, from rows or from their sums.

The members that allow it are solved together. Every other is fitted singly, by the same code that fits one model.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.access import parts_of
from leastwise.adding import added_by_key
from leastwise.design.condition import Condition
from leastwise.design.fixed_effects import refuse_absorbed
from leastwise.errors import LeastwiseError, option
from leastwise.least_squares.covariances.meats import Meat
from leastwise.least_squares.result import OLSFit
from leastwise.many import joint
from leastwise.many.binding import ManyModels, ResponseLayouts, bordered_grams, many_models
from leastwise.many.chunks import RowChunk, SizeCheck
from leastwise.many.fits import Fits
from leastwise.many.grouping import PassInfo
from leastwise.many.groups.fitting import GroupMethod, solve_groups
from leastwise.many.lockstep import Member, MemberSet, Outcomes, for_each_in_chunk, for_each_member, result_or_error
from leastwise.many.members import FitsParts, JointFit
from leastwise.many.responses.fitting import SharedMethod
from leastwise.many.responses.members import SolvedResponses
from leastwise.many.responses.validation import bordered
from leastwise.model.fit import Fit
from leastwise.model.options import SummedModels
from leastwise.model.summary import Summary, SummaryParts
from leastwise.passes.audit import Counts
from leastwise.passes.binding import Extras, learn
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import FoldPlan, RandomFolds
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.penalised.problem import Penalty
from leastwise.sources.base import Source
from leastwise.validation.from_grams import FoldGrams
from leastwise.validation.schemes import ListedSplits, Scheme
from leastwise.validation.search import Search

if TYPE_CHECKING:
    from leastwise.penalised.lasso.elastic_net import ElasticNetOptions

LEAST_SQUARES = Search(alpha=0.0, scheme=None)
_TOLERANCE_WITHOUT_ROWS = 1e-8


@dataclass(frozen=True, eq=False, kw_only=True)
class ManySummary(SummedModels):
    """The Grams of [1 X Y] for each of the `subsets` Y of the responses."""

    models: ManyModels
    subsets: list[list[int]]
    grams: list[Grams]
    folds: FoldPlan | None

    @staticmethod
    def of(
        X: Any, y: Any, extras: Extras, folds: RandomFolds | None, earlier: FitsParts | None, *, intercept: bool
    ) -> ManySummary | None:
        """Sum these rows, and add those behind any `earlier` fits. None if either cannot be solved together."""
        models = many_models(X, y, extras, None, intercept=intercept)
        subsets = joint.response_subsets(models)
        before = (
            [each.solved for each in earlier.joint_fits if isinstance(each.solved, SolvedResponses)] if earlier else []
        )
        has_same_subsets = earlier is None or [each.positions.tolist() for each in earlier.joint_fits] == subsets
        if not has_same_subsets or not joint.can_share(models):
            return None
        if before and folds:
            folds = replace(folds, rows_before=before[0].counts.used)
        specs, source = models.joint_specs(subsets)
        grams = [
            bordered_grams(Dataset(spec, source), len(each), folds, exact=True)
            for spec, each in zip(specs, subsets, strict=True)
        ]
        if before:
            grams = list(map(_with_earlier, grams, before))
        return ManySummary(models=models, subsets=subsets, grams=grams, folds=folds)

    def summary_of(self, subset: int, layouts: ResponseLayouts, within: int) -> Summary:
        """The summary of the response at a position `within` a subset."""
        grams = self.grams[subset]
        by_fold = {fold: bordered(gram).gram(within) for fold, gram in grams.by_fold.items()}
        return Summary(SummaryParts(Grams(layouts.of_response(within), by_fold, grams.counts), self.folds))


def _with_earlier(grams: Grams, earlier: SolvedResponses) -> Grams:
    before: dict[str, Any] = earlier.by_fold or {ALL_ROWS: earlier.gram}
    return replace(grams, by_fold=added_by_key(before, grams.by_fold), counts=earlier.counts + grams.counts)


@dataclass(frozen=True, kw_only=True)
class Method:
    """How to `fit` one member, whose class is `kind`, and the `scheme` that cross-validates it.

    A `search` means that members can be solved together: by least squares with classical standard errors, by ridge if
    there is `penalty_for`, or by the lasso if there is a `net` too. A `meat` means that groups can be, with these
    robust errors.
    """

    kind: type[Fit]
    fit: Callable[[Dataset | Summary], Fit]
    scheme: Scheme | None
    search: Search | None = None
    penalty_for: Callable[[Grams], Penalty] | None = None
    net: ElasticNetOptions | None = None
    meat: Meat | None = None
    may_absorb: bool = False
    is_iterated: bool = False


def fit_many(model: Any, data: Any, extras: Extras, by: Any, methods: Sequence[Method], *, intercept: bool) -> Fits:
    """Fit a model to each group and response. There is one of the `methods` for all responses, or one for each."""
    if isinstance(model, ManySummary):
        return _from_sums(model, _for_each(methods, model.models))
    if isinstance(model, Summary):
        raise LeastwiseError(f"A summary is of one model, so it takes no {option('by')} or y. Fit from the data.")
    if by is not None and isinstance(methods[0].scheme, ListedSplits):
        raise LeastwiseError(
            f"The splits in cv number the rows of all the data, and with {option('by')} each model has only its own. "
            f"Give a number of folds, or a column as {option('folds')}."
        )
    models = many_models(model, data, extras, by, intercept=intercept)
    if not methods[0].may_absorb:
        refuse_absorbed(models.spec)
    methods = _for_each(methods, models)
    solved = _solved_together(models, methods)
    if solved is None:
        singly = _fitted_singly(models, methods, None, None)
        labels = singly.pass_info.in_order({member.label: None for member in singly.by_member})
        return _assembled(models, methods[0].kind, joint.JointResults(labels, singly.pass_info, []), singly)
    singly = Outcomes({}, solved.pass_info)
    if unsolved := solved.unsolved(len(models.responses)):
        singly = _fitted_singly(models, methods, unsolved, solved.chunk)
    return _assembled(models, methods[0].kind, solved, singly)


def _for_each(methods: Sequence[Method], models: ManyModels) -> Sequence[Method]:
    return [methods[0]] * len(models.responses) if len(methods) == 1 else methods


def _from_sums(summary: ManySummary, methods: Sequence[Method]) -> Fits:
    """Fit from Grams. With no rows to refine by, lost digits send a response singly only if they need a note."""
    solved = joint.JointResults([()], PassInfo(columns=(), counts=Counts(read=summary.grams[0].counts.read)), [])
    singly: dict[Member, Fit | LeastwiseError] = {}
    for k, (subset, summed) in enumerate(zip(summary.subsets, summary.grams, strict=True)):
        grams = summed.coded()
        layouts = ResponseLayouts.of(grams.layout, summary.models, subset)
        kept = []
        if methods[0].search:
            outcome = result_or_error(
                joint.solve_from_grams, FoldGrams.of(grams), None, layouts, _shared_method(methods).only(subset)
            )
            if isinstance(outcome, SolvedResponses):
                kept = joint.within_tolerance(np.array(subset), outcome, _TOLERANCE_WITHOUT_ROWS)
        solved.joint_fits.extend(kept)
        for response in sorted(set(subset).difference(*(positions.tolist() for positions, _ in kept))):
            one = summary.summary_of(k, layouts, subset.index(response))
            singly[Member((), response)] = result_or_error(methods[response].fit, one)
    return _assembled(summary.models, methods[0].kind, solved, Outcomes(singly, solved.pass_info))


def _solved_together(models: ManyModels, methods: Sequence[Method]) -> joint.JointResults | None:
    """Solve together the members that allow it. None under imputation, and for a stream, which is read once."""
    method = methods[0]
    if not (method.search or method.meat) or models.source.once or models.spec.imputes:
        return None
    if not models.by:
        return joint.solve_responses(models, _shared_method(methods)) if method.search else None
    if method.net or models.has_responses:
        return None
    search = method.search if method.penalty_for else None
    return solve_groups(models, GroupMethod(meat=method.meat, search=search, penalty_for=method.penalty_for))


def _shared_method(methods: Sequence[Method]) -> SharedMethod:
    searches = [method.search for method in methods if method.search]
    return SharedMethod(searches=searches, penalty_for=methods[0].penalty_for, net=methods[0].net)


def _fitted_singly(
    models: ManyModels, methods: Sequence[Method], members: Collection[Member] | None, chunk: RowChunk | None
) -> Outcomes[Fit]:
    """Fit each of the `members`, or else all, by the code for one model. `chunk` has the rows, if they were read."""

    def fitted(member: Member, source: Source) -> Fit:
        fit = methods[member.response].fit(Dataset(learn(models.spec_of(member.response), source), source))
        return as_a_group(fit, models.where) if models.by else fit

    plan = methods[0].scheme.fold_plan if methods[0].scheme else None
    count = len(models.responses)
    folds = plan.count if isinstance(plan, RandomFolds) else 1
    is_penalised = methods[0].kind is not OLSFit
    check = SizeCheck(spec=models.spec, folds=folds, is_penalised=is_penalised, is_iterated=methods[0].is_iterated)
    member_set = MemberSet(by=models.by_columns, responses=count, members=members, check=check)
    if chunk:
        return for_each_in_chunk(chunk, models.source, member_set, fitted)
    wanted = range(count) if members is None else sorted({member.response for member in members})
    return for_each_member(models.source, models.needs(list(map(models.spec_of, wanted))), member_set, fitted)


def as_a_group(fit: Fit, where: Condition | None) -> Fit:
    """A group's fit without its Grams, and with the condition `where`, to apply whenever it is given rows again."""
    parts = replace(parts_of(fit), grams=None)  # which halves its memory
    if where:
        layout = replace(parts.layout, spec=replace(parts.layout.spec, where=where))
        parts = replace(parts, layout=layout, counts=replace(parts.counts, is_of_a_group=True))
    return type(fit)(parts)


def _assembled(models: ManyModels, kind: type[Fit], solved: joint.JointResults, singly: Outcomes[Fit]) -> Fits:
    """The `Fits` of the members that were solved together and singly. It is an error if none has a fit."""
    count = len(models.responses)
    if not solved.labels:
        raise no_groups(solved.pass_info)
    groups = {label: k for k, label in enumerate(solved.labels)} if singly.by_member else {}
    outcomes = {groups[member.label] * count + member.response: each for member, each in singly.by_member.items()}
    singles = {position: each for position, each in sorted(outcomes.items()) if isinstance(each, Fit)}
    failures = {position: str(each) for position, each in sorted(outcomes.items()) if position not in singles}
    names = tuple(response.name for response in models.responses)
    parts = FitsParts(
        kind=kind,
        formula=models.formula,
        where=models.where.text if models.where else None,
        by=models.by,
        labels=solved.labels,
        responses=names,
        has_responses=models.has_responses,
        pass_info=solved.pass_info,
        joint_fits=tuple(JointFit(np.asarray(positions), part) for positions, part in solved.joint_fits),
        singles={position: parts_of(fit) for position, fit in singles.items()},
        failures=failures,
    )
    if len(failures) == parts.count:
        if len(set(failures.values())) == 1:
            raise LeastwiseError(failures[0])
        raise LeastwiseError(
            f"None of the {parts.count:,} models could be fitted. For {parts.name_of(0)}: {failures[0]}"
        )
    return Fits(parts)


def no_groups(pass_info: PassInfo) -> LeastwiseError:
    if pass_info.ungrouped:
        return LeastwiseError(f"There are no groups: every row lacks a value in {option('by')}. Give them one.")
    if pass_info.counts.excluded:
        return LeastwiseError(f"No row meets {option('where')}. Loosen the condition.")
    return LeastwiseError("The data has no rows. Give at least one.")
