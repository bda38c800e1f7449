"""Solve together the groups that allow it, and keep those whose estimated error is within the tolerance.

Least squares on numbers needs only each group's Gram, so it streams. Factors, robust errors and ridge need the rows in
memory.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core.jit import Ints
from leastwise.core.solve import TOLERANCE
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import MatrixTerm, NumericTerm, untrained_scales
from leastwise.design.terms.polynomial import PowersTerm
from leastwise.design.terms.registry import UndecidedTerm
from leastwise.errors import LeastwiseError
from leastwise.least_squares.covariances.meats import Meat
from leastwise.many.binding import ManyModels
from leastwise.many.chunks import MAX_FITS, RowChunk, SizeCheck, TooManyFits, check_fits, whole_chunk
from leastwise.many.grouping import Grouping, Label, PassInfo, label_of, renumbered
from leastwise.many.groups import robust, validation
from leastwise.many.groups.members import SolvedGroups
from leastwise.many.groups.rows import FEWEST_GROUPS, WIDEST_GROUP, GroupRows, GroupSamples, rows_by_levels
from leastwise.many.groups.solver import GroupEquations
from leastwise.many.groups.sums import GroupCounts, GroupedBatch, HasLevels, SumByGroup
from leastwise.many.joint import JointResults, needs_only_gram
from leastwise.model.held_out_sample import FEWEST_BY_DEFAULT, calibrate_on_sample
from leastwise.model.intervals import NO_CALIBRATION, Calibration, LazyCalibration
from leastwise.passes.audit import Counts
from leastwise.passes.folds import RandomFolds
from leastwise.passes.grams import Grams
from leastwise.penalised.ridge.call import PenaltyFor
from leastwise.sources.base import Stateless
from leastwise.sources.columns import Batch
from leastwise.validation.search import Search, Selection


@dataclass(frozen=True, kw_only=True)
class GroupMethod:
    """Least squares, with robust errors if there is a `meat`; or ridge, if there is a `search` and `penalty_for`."""

    meat: Meat | None = None
    search: Search | None = None
    penalty_for: PenaltyFor | None = None

    @property
    def is_plain(self) -> bool:
        return self.meat is None and self.search is None

    @property
    def can_be_shared(self) -> bool:
        search = self.search
        return search is None or (search.alpha != 0 and (search.scheme is None or validation.can_select(search)))


def solve_groups(models: ManyModels, method: GroupMethod) -> JointResults | None:
    """Solve the groups that allow it. None unless the columns are few and dense, and learn nothing from the rows."""
    spec = models.spec
    if not (method.can_be_shared and needs_only_gram(spec) and needs_no_training(spec)) or models.source.sparse_width:
        return None
    if Layout.of_every_level(spec, {}).width > WIDEST_GROUP:
        return None
    if method.is_plain and not spec.factors:
        try:
            return _from_one_pass(models)
        except TooManyFits:
            raise
        except HasLevels:
            pass
        except LeastwiseError:
            return None  # fitting the groups singly shows whose fault it is
    chunk = whole_chunk(models.source, models.needs([spec]))
    return _from_rows(models, method, chunk) if chunk else None


def needs_no_training(spec: Spec) -> bool:
    kinds = (UndecidedTerm, NumericTerm, MatrixTerm, PowersTerm, FactorTerm)
    return all(
        type(variable) in kinds and not any(untrained_scales(variable.expression))
        for variable in (spec.response, *spec.variables)
    )


def _from_one_pass(models: ManyModels) -> JointResults | None:
    spec = models.spec
    sums = models.source.reduce(models.needs([spec]), Stateless(SumByGroup(spec, models.by_columns)))
    if sums is None or not sums.labels:
        return None
    equations = GroupEquations(layout=_with_condition(sums.layout, models), grams=sums.grams)
    solved = SolvedGroups(equations=equations, counts=sums.counts, estimates=equations.solved())
    return _in_order(sums.labels, sums.pass_info, [(np.arange(len(sums.labels)), solved)])


def _from_rows(models: ManyModels, method: GroupMethod, chunk: RowChunk) -> JointResults | None:
    grouping = chunk.grouping(models.by_columns)
    if not grouping.values:
        return None
    is_worthwhile = len(grouping.values) >= FEWEST_GROUPS and not chunk.faults(grouping)
    sets = _solved_sets(models, method, chunk, grouping) if is_worthwhile else []
    results = _in_order(list(map(label_of, grouping.values)), chunk.pass_info(models.by_columns, grouping), sets)
    return replace(results, chunk=chunk)


def _solved_sets(
    models: ManyModels, method: GroupMethod, chunk: RowChunk, grouping: Grouping
) -> list[tuple[Ints, SolvedGroups]]:
    """The fits of each set of groups that have the same levels, with the groups' numbers in the `grouping`."""
    spec = models.spec
    count = len(grouping.values)
    try:
        batch = GroupedBatch.of(spec, Batch(dict, chunk.length), chunk.columns, grouping)
    except LeastwiseError:
        return []  # fitting the groups singly shows whose fault it is
    counts = GroupCounts.of_no_rows(spec, count)
    counts.add_batch(spec, batch, np.arange(count))
    sets = []
    for rows in rows_by_levels(spec, batch):
        _require_room(count, rows.layout, method)
        equations = GroupEquations(layout=_with_condition(rows.layout, models), grams=rows.grams())
        solved = SolvedGroups(equations=equations, counts=counts.take(rows.groups), estimates=equations.solved())
        try:
            kept, solved = _by_method(method, rows, solved)
        except LeastwiseError:  # such as a column to leave unpenalised that these groups lack
            continue
        groups = rows.groups[kept]
        sets.append((groups, solved if method.is_plain else _calibrated(solved, groups, chunk, grouping)))
    return sets


def _require_room(count: int, layout: Layout, method: GroupMethod) -> None:
    """Raise TooManyFits past the limits. A fit with a curve takes about as much room as one that was fitted singly."""
    plan = method.search.fold_plan if method.search else None
    columns = layout.width + 2
    if isinstance(plan, RandomFolds):
        SizeCheck(spec=layout.spec, folds=plan.count, is_penalised=True).require_room(count, np.full(1, columns), None)
    check_fits(count, columns, most=MAX_FITS)


def _by_method(method: GroupMethod, rows: GroupRows, ols: SolvedGroups) -> tuple[Ints, SolvedGroups]:
    """From plain least squares to the method's fits, with the positions of the groups that have one."""
    is_right = ols.estimates.error <= TOLERANCE
    if method.meat:
        sandwiches, has_sandwich = robust.sandwiches(method.meat, rows, ols.equations, ols.estimates)
        kept = np.flatnonzero(is_right & has_sandwich)
        return kept, replace(ols, sandwiches=sandwiches).take(kept)
    search = method.search
    if search is None or method.penalty_for is None:
        return np.arange(len(is_right)), ols
    penalty = method.penalty_for(Grams(rows.layout, {}, Counts(read=0)))
    if search.scheme:
        kept, selections = validation.select(search, penalty, rows, ols.equations, ols.estimates)
    else:
        assert search.alpha
        given = Selection(alpha=search.alpha, is_tuned=False, rule=search.rule, is_default_grid=False, curve=None)
        kept = np.flatnonzero(is_right)
        selections = [given] * len(kept)
    alphas = np.array([selection.alpha for selection in selections])
    equations = replace(ols.equations.take(kept), penalty=penalty, alphas=alphas)
    counts = ols.counts.take(kept)
    return kept, SolvedGroups(equations=equations, counts=counts, estimates=equations.solved(), selections=selections)


def _calibrated(solved: SolvedGroups, groups: Ints, chunk: RowChunk, grouping: Grouping) -> SolvedGroups:
    """The fits with empirical intervals where there are rows enough. They are found when they are first wanted."""
    has_enough = solved.equations.n >= FEWEST_BY_DEFAULT
    if not has_enough.any():
        return solved
    codes = renumbered(grouping.codes, len(grouping.values), groups[has_enough], np.flatnonzero(has_enough))
    calibrate = partial(_calibration, solved, GroupSamples.of(chunk, codes, len(groups)))
    lazy = [LazyCalibration(partial(calibrate, k)) if has else NO_CALIBRATION for k, has in enumerate(has_enough)]
    return replace(solved, calibrations=lazy)


def _calibration(solved: SolvedGroups, samples: GroupSamples, group: int) -> Calibration | None:
    return calibrate_on_sample(solved.parts(group), samples.source(group))


def _with_condition(layout: Layout, models: ManyModels) -> Layout:
    return replace(layout, spec=replace(layout.spec, where=models.where))


def _in_order(labels: list[Label], pass_info: PassInfo, sets: list[tuple[Ints, SolvedGroups]]) -> JointResults:
    """The results in the order of the labels, without the groups that lost digits. `sets` number the `labels`."""
    ordered = pass_info.in_order(labels)
    by_label = {label: position for position, label in enumerate(ordered)}
    positions = np.array([by_label[label] for label in labels])
    results = JointResults(ordered, pass_info, [])
    for groups, solved in sets:
        order = np.argsort(positions[groups])
        order = order[solved.estimates.error[order] <= TOLERANCE]
        if len(order):
            results.joint_fits.append((positions[groups[order]], solved.take(order)))
    return results
