"""Solve together the members that allow it, and keep only those whose estimated error is within the tolerance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core.jit import Ints
from leastwise.core.solve import TOLERANCE
from leastwise.design.spec import Spec
from leastwise.design.terms.numeric import MatrixTerm
from leastwise.formula.syntax import names_in
from leastwise.many.binding import ManyModels, ResponseLayouts
from leastwise.many.chunks import MAX_FITS, RowChunk, check_fits
from leastwise.many.grouping import Label, PassInfo
from leastwise.many.groups.members import SolvedGroups
from leastwise.many.lockstep import Member, MemberSet, for_each_member
from leastwise.many.responses.fitting import SharedMethod, fit_responses, read_responses
from leastwise.many.responses.members import SolvedResponses
from leastwise.many.responses.validation import bordered
from leastwise.model import held_out_sample
from leastwise.model.intervals import Calibration, LazyCalibration
from leastwise.passes.audit import Counts
from leastwise.passes.binding import learn
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.sources.base import PrefetchedSource, Source
from leastwise.sources.columns import Batch
from leastwise.validation import row_splits
from leastwise.validation.from_grams import FoldGrams

_FEWEST_RESPONSES = 8  # fewer are fitted one by one about as quickly
_WIDEST_SHARED = 2_000  # columns of X
_LARGEST_SUBSET = 1_000  # responses that are summed as further columns of one model


@dataclass(frozen=True, eq=False)
class JointResults:
    """All the groups' `labels`, in order, and each set of members that was solved together, with their positions.

    `chunk` has all the rows, if they were read into memory.
    """

    labels: list[Label]
    pass_info: PassInfo
    joint_fits: list[tuple[Ints, SolvedGroups | SolvedResponses]]
    chunk: RowChunk | None = None

    def unsolved(self, responses: int) -> set[Member]:
        """The members that are left to be fitted singly."""
        is_unsolved = np.ones(len(self.labels) * responses, dtype=np.bool_)
        for positions, _ in self.joint_fits:
            is_unsolved[positions] = False
        return {Member(self.labels[k // responses], k % responses) for k in np.flatnonzero(is_unsolved).tolist()}


def needs_only_gram(spec: Spec) -> bool:
    """Whether the spec's Gram is all that a fit needs."""
    roles = spec.roles
    return not (roles.cluster_ways or roles.time or spec.absorbed or spec.offsets)


def solve_responses(models: ManyModels, method: SharedMethod) -> JointResults | None:
    """Solve together the responses that have no missing cell, or give None if too few can be.

    A subset in which some have such a cell is summed again without them.
    """
    length = models.source.length
    has_few_rows = length is not None and length <= (models.spec.array_width or len(models.spec.crossings)) + 1
    if has_few_rows or not can_share(models) or not method.can_be_shared:
        return None
    solved = JointResults([()], PassInfo(columns=(), counts=Counts(read=0)), [])
    subsets = response_subsets(models)
    while subsets:
        specs, source = models.joint_specs(subsets)
        methods = [method.only(subset) for subset in subsets]
        work = _SolveSubset(models=models, subsets=subsets, specs=specs, methods=methods)
        outcomes = for_each_member(source, models.needs(specs), MemberSet(by=(), responses=len(subsets)), work)
        solved = replace(solved, pass_info=outcomes.pass_info)
        again = []
        for member, outcome in outcomes.by_member.items():
            subset = np.array(subsets[member.response])
            if isinstance(outcome, _Complete) and len(outcome.responses) >= _FEWEST_RESPONSES:
                again.append(subset[outcome.responses].tolist())
            elif isinstance(outcome, SolvedResponses):
                solved.joint_fits.extend(within_tolerance(subset, outcome))
        subsets = again
    return solved if solved.joint_fits else None


def can_share(models: ManyModels) -> bool:
    """Whether the responses are many enough, and the model simple enough, to share a Gram. It refuses too many."""
    spec = models.spec
    count = len(models.responses)
    width = spec.array_width or len(spec.crossings)
    if count < _FEWEST_RESPONSES or width > _WIDEST_SHARED or not needs_only_gram(spec):
        return False
    check_fits(count, width + 2, most=MAX_FITS, cells_a_column=1)
    return True


def response_subsets(models: ManyModels) -> list[list[int]]:
    """The responses' positions, in consecutive subsets of about equal size. Each is summed as one Y."""
    count = len(models.responses)
    return [subset.tolist() for subset in np.array_split(np.arange(count), -(-count // _LARGEST_SUBSET))]


def within_tolerance(
    positions: Ints, solved: SolvedResponses, tolerance: float = TOLERANCE
) -> list[tuple[Ints, SolvedGroups | SolvedResponses]]:
    """The responses whose estimated error is within the tolerance, as one joint fit; or none."""
    kept = np.flatnonzero(solved.estimates.error <= tolerance)
    if len(kept) == len(positions):
        return [(positions, solved)]
    return [(positions[kept], solved.take(kept))] if len(kept) else []


@dataclass(frozen=True)
class _Complete:
    """The positions in a subset of those `responses` that have no missing cell, when others have one."""

    responses: list[int]


@dataclass(frozen=True, kw_only=True)
class _SolveSubset:
    """The lockstep work that solves a subset of the responses, whose number is the member's `response`."""

    models: ManyModels
    subsets: list[list[int]]
    specs: list[Spec]
    methods: list[SharedMethod]

    def __call__(self, member: Member, source: Source) -> SolvedResponses | _Complete | None:
        subset = self.subsets[member.response]
        method = self.methods[member.response]
        rows = Dataset(learn(self.specs[member.response], source), source)
        if method.penalty_for:
            rows = held_out_sample.with_sampling(rows)
        sampled = rows
        if method.searches[0].holds_out:
            rows = row_splits.recording(rows)
        for exact in (False, True):
            folds = read_responses(rows, method, exact=exact)
            grams = folds.grams
            complete = _complete_responses(grams, self.models.spec)
            if len(complete) < len(subset):
                return _Complete(complete)
            if grams.counts.used <= grams.layout.width - len(subset) + 2:
                break
            solved = solve_from_grams(folds, rows, ResponseLayouts.of(grams.layout, self.models, subset), method)
            if solved:
                return _calibrated(solved, sampled) if method.penalty_for else solved
            if grams.total.is_exact:
                break
        return None


def _calibrated(solved: SolvedResponses, rows: Dataset) -> SolvedResponses:
    """The fits with empirical intervals for each response, from one sample of the rows of [1 X Y]."""
    if solved.n < held_out_sample.FEWEST_BY_DEFAULT:
        return solved
    sample = held_out_sample.sample_of(rows)
    others = rows.spec.variables[len(solved.layout.spec.variables) :]
    matrix = next((each.name for each in others if isinstance(each, MatrixTerm)), None)
    calibrate = partial(_calibration, solved, sample, matrix)
    return replace(solved, calibrations=[LazyCalibration(partial(calibrate, k)) for k in range(solved.gram.count)])


def _calibration(solved: SolvedResponses, sample: Source, matrix: str | None, response: int) -> Calibration | None:
    """One response's calibration on the sample. All but the last may have been read as one `matrix`."""
    parts = solved.parts(response)

    def with_response(batch: Batch) -> Batch:
        columns = batch.read()
        if matrix and response < solved.gram.count - 1:
            columns[parts.layout.spec.response_inputs[0]] = columns[matrix][:, response]  # type: ignore[index]
        needed = {name: columns[name] for name in parts.layout.needs(with_response=True)}
        return replace(batch, read=needed.copy)

    of_response = PrefetchedSource(sample.names, list(map(with_response, sample.batches({}))))
    return held_out_sample.calibrate_on_sample(parts, of_response)


def _complete_responses(grams: Grams, narrow: Spec) -> list[int]:
    """The responses of [1 X Y] with no missing cell, ignoring columns that the `narrow` spec's X or roles read."""
    spec = grams.layout.spec
    with_gaps = grams.counts.missing.keys() - {*narrow.predictor_inputs, *narrow.roles.needs()}
    inputs: list[list[str]] = []
    for variable in (*spec.variables[len(narrow.variables) :], spec.response):
        if isinstance(variable, MatrixTerm):
            inputs += [[name] for name in variable.column_names()]
        else:
            inputs.append(names_in(variable.expression))
    return [k for k, names in enumerate(inputs) if with_gaps.isdisjoint(names)]


def solve_from_grams(
    folds: FoldGrams, rows: Dataset | None, layouts: ResponseLayouts, method: SharedMethod
) -> SolvedResponses | None:
    """Solve the responses from Grams of [1 X Y]. None if those leave too few digits. A summary has no `rows`."""
    if method.net is None:
        shared = fit_responses(folds, rows, layouts, method)
    else:
        from leastwise.many.responses.fitting import fit_lassos

        shared = fit_lassos(folds, rows, layouts, method)
    if shared is None:
        return None
    return SolvedResponses(
        layouts=layouts,
        counts=shared.grams.counts,
        gram=shared.gram,
        estimates=shared.estimates,
        penalty=shared.penalty if method.penalty_for else None,
        net=method.net,
        selections=shared.selections if method.penalty_for else (),
        by_fold={fold: bordered(gram) for fold, gram in shared.grams.by_fold.items() if fold != ALL_ROWS},
    )
