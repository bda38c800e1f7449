"""The findings that open a report: which inputs are examined, and which of their accounts are shown."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.answers.inputs import Inputs, columns_of
from leastwise.answers.means import holm, input_names
from leastwise.core.coordinates import PREDICTORS
from leastwise.design.layout import Layout
from leastwise.design.terms.numeric import NumericTerm
from leastwise.errors import counted, listing, option
from leastwise.formula.syntax import show
from leastwise.least_squares.bounded import BoundedParts
from leastwise.least_squares.tables import cause
from leastwise.model.covariance import DEFAULT_LEVEL, Reason
from leastwise.model.description import Description
from leastwise.model.parts import FitParts
from leastwise.penalised.solution import PenalisedParts
from leastwise.report.accounts import Account, AccountWriter
from leastwise.report.event_account import event_account, study_of
from leastwise.report.statements import Response, Statement, shown_name

_MOST_EXAMINED = 30

_MOST_FINDINGS = 6  # besides those that were asked for
_MOST_UNSETTLED = 4
_MOST_NAMED = 12
_LEAST_GAIN = 7.0  # which a search for alpha finds in pure noise about 3% of the time


@dataclass(frozen=True, kw_only=True)
class Topics:
    """The inputs that a report examines.

    Each entry of the `focus` is one input, or those of an interaction. The `others` are in the model's order.
    `unexamined` counts the inputs that are left out, since their coefficients are the weakest of very many.
    """

    inputs: Inputs
    focus: list[list[str]]
    others: list[str]
    unexamined: int

    @staticmethod
    def of(parts: FitParts, focus: Any) -> Topics:
        usual = Inputs(parts.layout, _ratio_variables(parts.layout))
        entries = focus if isinstance(focus, list | tuple) else [focus]
        study = study_of(parts)
        about_event = {study.term.name, *study.term.reads} if study else set()  # with which the report leads anyway
        entries = [entry for entry in entries if not (isinstance(entry, str) and entry in about_event)]
        named = [_inputs_named(usual, entry) for entry in entries if entry is not None]
        chosen = {name for names in named for name in names if name not in usual.terms_by_input}
        ratios = [
            name for name in _ratio_variables(parts.layout) if chosen.isdisjoint(columns_of(usual.variables[name]))
        ]
        inputs = Inputs(parts.layout, {*ratios, *chosen})
        strengths = _effect_sizes(parts, inputs)
        leads = {names[0] for names in named}
        if study:  # which has an account of its own
            leads.update(inputs.of_term(study.term))
        others = [name for name in strengths if name not in leads and not parts.estimate.is_constant]
        # The first input is always examined, since it is usually the one of interest.
        examined = {*others[:1], *sorted(others, key=lambda name: -strengths[name])[:_MOST_EXAMINED]}
        return Topics(
            inputs=inputs,
            focus=named,
            others=[name for name in others if name in examined],
            unexamined=len(others) - len(examined),
        )

    def with_partners(self) -> list[str]:
        """These inputs, those of any offsets, and all that share a term with one, however indirectly."""
        names = [*(name for names in self.focus for name in names), *self.others]
        names += [name for term in self.inputs.offsets for name in self.inputs.of_term(term)]
        reached = dict.fromkeys(names)
        while names:
            new = [name for name in self.inputs.partners(names.pop()) if name not in reached]
            reached |= dict.fromkeys(new)
            names += new
        return list(reached)


def _ratio_variables(layout: Layout) -> list[str]:
    """The variables such as I(a / b) that can be varied alone, since one of their columns is in no other."""
    inputs = Inputs(layout)
    return [
        name
        for name, variable in inputs.variables.items()
        if isinstance(variable, NumericTerm)
        and len(columns_of(variable)) > 1
        and any(inputs.uses[column] == 1 for column in columns_of(variable))
    ]


def _inputs_named(inputs: Inputs, text: Any) -> list[str]:
    """The inputs that the name of a column, a term or a coefficient refers to."""
    names = inputs.layout.names
    if text in names and text not in inputs.uses:
        for term in inputs.terms:
            if names.index(text) in term.columns:
                return inputs.of_term(term)
    chosen = []
    for name in input_names(inputs, text):
        holders = [each for each, variable in inputs.direct.items() if name in columns_of(variable)]
        is_only_there = name not in inputs.terms_by_input and len(holders) == 1
        chosen.append(holders[0] if is_only_there else name)
    return chosen


def _effect_sizes(parts: FitParts, inputs: Inputs) -> dict[str, float]:
    """For each input that varies, the largest |coefficient| * standard deviation among its columns."""
    estimate = parts.estimate
    sd = estimate.moments.sd[PREDICTORS]
    by_column = np.nan_to_num(np.abs(estimate.coef)) * sd
    strengths = {}
    for name, terms in inputs.terms_by_input.items():
        columns = [column for term in terms if term not in inputs.offsets for column in term.columns.tolist()]
        if sd[columns].any():
            strengths[name] = float(by_column[columns].max())
    return strengths


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The accounts that a report shows: those `asked` for, then the significant (`clear`), then the `unsettled`.

    What was asked for is shown whether significant or not. `rest` and `rest_unsettled` are lines that name the inputs
    that get no sentence.
    """

    asked: list[Account]
    clear: list[Account]
    rest: list[str]
    unsettled: list[Account]
    rest_unsettled: list[str]


def findings(writer: AccountWriter, topics: Topics) -> Findings:
    """The findings of a report.

    An input that was not asked for is a finding only if it is significant after Holm's adjustment over all the inputs
    that could have been one, the unexamined included.
    """
    if reason := _why_no_findings(writer.parts):
        return Findings(asked=[], clear=[], rest=[reason], unsettled=[], rest_unsettled=[])
    described: set[frozenset[str]] = set()  # each interaction is described once

    def account(name: str, wanted: list[str], *, is_asked: bool = False) -> Account:
        if not writer.can_describe(name):
            return Account(name=name, headline=Statement(before=_why_not_described(writer, name)), can_be_drawn=False)
        partners = [each for each in writer.inputs.partners(name) if writer.can_describe(each)]
        tested = {each: p for each in partners if (p := writer.interaction_p(name, each)) is not None}
        candidates = [each for each in tested if each in wanted]
        if not candidates:
            candidates = [each for each in tested if frozenset([name, each]) not in described]
        if not candidates and is_asked and not writer.inputs.has_main_effect(name):
            candidates = list(tested)
        partner = min(candidates, key=lambda each: tested[each], default=None)
        if partner:
            described.add(frozenset([name, partner]))
        is_a_lone_pair = not is_asked and len(partners) == 1  # as treated * after is, in a study of a change
        return writer.account(name, partner, contrast_first=bool(wanted) or is_a_lone_pair)

    def in_telling_order(names: list[str]) -> list[str]:
        """Measurements first, then factors by size, so that each is described within the groups of a later one."""
        return sorted(names, key=lambda name: 0 if math.isinf(writer.level_count(name)) else writer.level_count(name))

    study = study_of(writer.parts)
    asked = [event_account(study)] if study else []
    for names in topics.focus:
        first, *wanted = in_telling_order(names)
        asked.append(account(first, wanted, is_asked=True))
    unasked = [name for name in topics.others if name not in {each.name for each in asked}]
    names = [name for name in unasked if writer.can_describe(name)]
    by_name = {name: account(name, []) for name in in_telling_order(names)}
    accounts = [by_name[name] for name in names if not _adds_nothing(writer, by_name[name])]
    adjusted = holm(np.array([by_name[name].p for name in names] + [1.0] * topics.unexamined))
    found = {name for name, p in zip(names, adjusted.tolist(), strict=False) if p < 1 - DEFAULT_LEVEL}
    clear = _strongest_first(writer, [each for each in accounts if each.is_clear and each.name in found])
    unconfirmed = [
        shown_name(writer.inputs, each.name) for each in accounts if each.is_clear and each.name not in found
    ]
    return _abridged(writer, topics, asked, clear, unconfirmed, [each for each in accounts if not each.is_clear])


def _abridged(
    writer: AccountWriter,
    topics: Topics,
    asked: list[Account],
    clear: list[Account],
    unconfirmed: list[str],
    unsettled: list[Account],
) -> Findings:
    """The findings, with a sentence for the first few of each kind, and the rest only named."""
    unused = []
    if writer.response.is_predicted:  # there is nothing to settle, and a lasso sets many to zero
        unused = [shown_name(writer.inputs, each.name) for each in unsettled]
        unsettled = []
    weaker = [shown_name(writer.inputs, each.name) for each in clear[_MOST_FINDINGS:]]
    others = [shown_name(writer.inputs, each.name) for each in unsettled[_MOST_UNSETTLED:]]
    rest = [f"Also linked, less strongly: {listing(weaker, _MOST_NAMED)}."] if weaker else []
    if unconfirmed:
        rest.append(
            "Among so many comparisons, a link as strong as these could be chance: "
            f"{listing(unconfirmed, _MOST_NAMED)}."
        )
    if unused:
        rest.append(f"The predictions do not change with: {listing(unused, _MOST_NAMED)}.")
    if topics.unexamined:
        rest.append(f"The model has {counted(topics.unexamined, 'more column')}, none with a stronger coefficient.")
    return Findings(
        asked=asked,
        clear=clear[:_MOST_FINDINGS],
        rest=rest,
        unsettled=unsettled[:_MOST_UNSETTLED],
        rest_unsettled=[f"Nor does it show a link with: {listing(others, _MOST_NAMED)}."] if others else [],
    )


def _why_no_findings(parts: FitParts) -> str | None:
    """The reason why a fit gets no findings, or None if it may have them.

    A penalised one has no tests, so it must predict: n log(the mean's MSE / the model's) must exceed `_LEAST_GAIN`.
    """
    if parts.is_selected:
        return f"There are no findings: {cause(None, Reason.SELECTED)}."
    if not isinstance(parts, PenalisedParts | BoundedParts) or parts.estimate.is_constant:
        return None
    estimate = parts.estimate
    if math.isnan(parts.mse):
        return f"There are no findings, since it is not known whether the model predicts. Fit with {option('cv', 10)}."
    null_mse = parts.tss / estimate.moments.weight * (estimate.n / max(estimate.n - 1, 1)) ** 2
    if parts.mse < null_mse * math.exp(-_LEAST_GAIN / estimate.n):
        return None
    return f"There are no findings: the model does not clearly predict {parts.response} better than its mean does."


def _why_not_described(writer: AccountWriter, name: str) -> str:
    shown = shown_name(writer.inputs, name)
    if writer.is_only_an_offset(name):
        return f"{shown} is an offset, so the model takes its effect as given, and does not measure it"
    if writer.level_count(name) == 1:
        return f"{shown} is the same in every row, so the data says nothing of it"
    return f"{shown} has {writer.level_count(name):,} groups, too many to compare here"


def _adds_nothing(writer: AccountWriter, account: Account) -> bool:
    """Whether an account is redundant, since its input's interactions are described under other inputs.

    It is kept only if it is significant, and its input has a main effect or is a measurement.
    """
    if account.partner or not writer.inputs.partners(account.name):
        return False
    if writer.inputs.has_main_effect(account.name):
        return not account.is_clear
    return not math.isinf(writer.level_count(account.name)) or not account.is_clear


def _strongest_first(writer: AccountWriter, accounts: list[Account]) -> list[Account]:
    """The accounts by decreasing effect size.

    A significant interaction comes before the partner that it qualifies. A factor of many levels comes last, since it
    is usually a control.
    """

    def strength(account: Account) -> float:
        if any(term.is_large for term in writer.inputs.terms_by_input[account.name]):
            return 0.0
        size = writer.effect_size(account.name)
        return size + writer.effect_size(account.partner) if account.partner and account.depends else size

    return sorted(accounts, key=strength, reverse=True)


def how_to_read(description: Description, topics: Topics) -> Iterator[str]:
    """The sentences that say how to interpret the findings, with their caveats."""
    parts = description.parts
    response = Response.of(parts)
    absorbed = [factor.bare_name for factor in parts.layout.spec.absorbed]
    if len(topics.inputs.terms_by_input) > 1:
        yield "Each figure compares rows that are alike in the model's other columns."
    if absorbed:
        yield f"Whatever is common to the rows of each {' and each '.join(absorbed)} is allowed for."
    for factor in parts.layout.spec.absorbed:
        if factor.slopes:
            yield f"So is each {factor.bare_name}'s own straight line in {' and '.join(map(show, factor.slopes))}."
    yield "A link shows a cause only if the study was designed for that, as a randomised experiment is."
    if response.base:
        yield f"A percentage is a change in the typical {response.name}, since its logarithm was fitted."
    if response.is_predicted:
        yield "This method gives no intervals, so these describe its predictions: any true effect could be zero."
    else:
        yield f"A {DEFAULT_LEVEL:.0%} interval is the range of true values that fit the data."
    yield from description.slope_caveats()
