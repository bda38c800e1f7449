"""The sentences that describe one input's effect. Every figure is a difference between two fitted values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from leastwise.answers.changes import Change, Changes, group_values, is_discrete
from leastwise.answers.reference_grid import MAX_CELLS, length
from leastwise.answers.tables import labels_of
from leastwise.errors import listing
from leastwise.least_squares.linear_functions import Functions
from leastwise.model.covariance import DEFAULT_LEVEL
from leastwise.report.statements import (
    InputStep,
    Response,
    Statement,
    linear_step,
    shown_name,
    shown_values,
    step_between,
)
from leastwise.sources.columns import Column

_TWO = 2
_MOST_LEVELS = 5  # that are each compared with the baseline
_MOST_GROUPS = 12  # that each get a sentence
_CURVE_POINTS = 12  # points along a curve


@dataclass(frozen=True, eq=False, kw_only=True)
class Account:
    """The sentences about the input `name`: a `headline` and its `details`.

    If they cover its interaction with a `partner`, `depends` says whether that is significant. `p` is the p-value for
    any association with the response, adjusted for the several tests that looked for one. It `can_be_drawn` unless the
    model leaves the groups' levels to something else, such as fixed effects.
    """

    name: str
    headline: Statement
    p: float = 1.0
    details: tuple[Statement, ...] = ()
    partner: str | None = None
    depends: bool = False
    is_curve: bool = False
    can_be_drawn: bool = True

    @property
    def is_clear(self) -> bool:
        """Whether any of its statements is significant."""
        return any(statement.is_clear for statement in (self.headline, *self.details))


class AccountWriter:
    """The writer of each input's `Account`, from the changes in a fit's response. It caches the interaction tests."""

    def __init__(self, changes: Changes) -> None:
        self.changes = changes
        self.parts = changes.parts
        self.grid = changes.grid
        self.inputs = changes.grid.inputs
        self.response = Response.of(changes.parts)
        self._p_by_pair: dict[frozenset[str], float | None] = {}

    def level_count(self, name: str) -> float:
        """The number of its levels, which is infinite for a measurement."""
        return length(self.grid.levels(name)) if is_discrete(self.grid, name) else math.inf

    def can_describe(self, name: str) -> bool:
        """Whether the input varies, is more than an offset, and has few enough levels to compare."""
        if self.is_only_an_offset(name):
            return False
        count = self.level_count(name)
        return count > 1 and (math.isinf(count) or count * (self.inputs.layout.width + 1) <= MAX_CELLS)

    def is_only_an_offset(self, name: str) -> bool:
        return all(term in self.inputs.offsets for term in self.inputs.terms_by_input[name])

    def effect_size(self, name: str) -> float:
        """About the standard deviation of the input's contribution to the fit, as a share of that of y."""
        return self.changes.importance(name, self._test_values(name))

    def interaction_p(self, name: str, partner: str) -> float | None:
        """The p-value of their interaction; None if one is nested in the other, or they have too many levels."""
        if partner in self._nested_with(name):
            return None
        pair = frozenset([name, partner])
        if pair not in self._p_by_pair:
            self._p_by_pair[pair] = self.changes.interaction_p(
                {each: self._test_values(each) for each in (name, partner)}
            )
        return self._p_by_pair[pair]

    def _nested_with(self, name: str) -> list[str]:
        return [each for nest in self.grid.nests if name in nest.cells for each in nest.cells if each != name]

    def _test_values(self, name: str) -> Column:
        """The values at which an input is tested: its levels, two points on a line, or several along a curve."""
        if is_discrete(self.grid, name):
            return self.grid.levels(name)
        return self.changes.along(name, _TWO if linear_step(self.grid, name) else _CURVE_POINTS)

    def _interaction_p_or_1(self, name: str, partner: str) -> float:
        p = self.interaction_p(name, partner)
        return 1.0 if p is None else p

    def _interacts(self, name: str, partner: str) -> bool:
        return self._interaction_p_or_1(name, partner) < 1 - DEFAULT_LEVEL

    def account(self, name: str, partner: str | None, *, contrast_first: bool = False) -> Account:
        """The account of an input, and of its interaction with any `partner`.

        With `contrast_first`, a difference in differences is the headline even if it is not significant.
        """
        count = self.level_count(name)
        step = linear_step(self.grid, name) if math.isinf(count) else None
        if count == _TWO:
            step = step_between(
                self.inputs, name, self.grid.levels(name), self._baseline(name), 1 - self._baseline(name)
            )
        if step and partner:
            return self._by_group(name, step, partner, contrast_first=contrast_first)
        if step:
            average = self._average_change(name, step)
            return Account(name=name, headline=average, p=average.p)
        account = self._curve(name) if math.isinf(count) else self._levels(name)
        if not partner:
            return account
        depends = self._interacts(name, partner)
        pattern = f"this pattern depends on {self._name(partner)}"
        sentence = f"The data shows that {pattern}" if depends else f"It is not clear whether {pattern}"
        verdict = Statement(before=sentence, p=self._interaction_p_or_1(name, partner))
        p = _bonferroni([account.p, verdict.p])
        return replace(account, details=(*account.details, verdict), p=p, partner=partner, depends=depends)

    def _name(self, name: str) -> str:
        return shown_name(self.inputs, name)

    def _baseline(self, name: str) -> int:
        factor = self.inputs.factor(name)
        return factor.levels.index(factor.reference) if factor and factor.reference in factor.levels else 0

    def _averaging_clause(self, name: str, *, but: str | None = None) -> str:
        """The end of a sentence, saying how the inputs that it interacts with are averaged over."""
        partners = [each for each in self.inputs.partners(name) if each != but]
        if nested := [each for each in self._nested_with(name) if each in partners]:
            return f", with the levels of {listing(map(self._name, nested))} weighted equally"
        return ", averaged over the rows" if partners else ""

    def _average_change(self, name: str, step: InputStep) -> Statement:
        change = self.changes.change_of(self.changes.across(name, step.ends))
        return self.response.statement(change, step.comparison + self._averaging_clause(name))

    def _curve(self, name: str) -> Account:
        """The account of a nonlinear effect: a joint test of its terms and, if significant, each segment's change."""
        claim = f"changes with {self._name(name)}"
        terms = [term for term in self.inputs.terms_by_input[name] if not term.marks_gaps]
        segments = self._segment_changes(name)
        # A test of the coefficients would leave an offset out.
        p = math.nan if any(term in self.inputs.offsets for term in terms) else self.changes.p_value(terms)
        headline = self._headline(claim, _bonferroni([each.p for each in segments]) if math.isnan(p) else p)
        details = segments if headline.is_clear else ()
        return Account(name=name, headline=headline, p=headline.p, details=details, is_curve=True)

    def _headline(self, claim: str, p: float) -> Statement:
        clear = Statement(before=f"{self.response.subject(starts_a_sentence=True)} {claim}", p=p)
        return (
            clear
            if clear.is_clear
            else replace(clear, before=f"It is not clear whether {self.response.subject()} {claim}")
        )

    def _segment_changes(self, name: str) -> tuple[Statement, ...]:
        breakpoints = self.changes.breakpoints(name)
        steps = [step_between(self.inputs, name, breakpoints, *ends) for ends in pairwise(range(length(breakpoints)))]
        return tuple(self._average_change(name, step) for step in steps)

    def _levels(self, name: str) -> Account:
        """The account of a factor, headed by one F test of equal means. A level of one row takes no part."""
        levels = self.grid.levels(name)
        claim = f"differs between the {length(levels):,} groups of {self._name(name)}"
        counts = self.grid.profiles[name].counts or {}
        compared = np.flatnonzero([counts.get(label, 0) != 1 for label in labels_of(levels)])
        if len(compared) < _TWO:
            return Account(name=name, headline=self._headline(claim, 1.0))
        baseline = self._baseline(name) if self._baseline(name) in compared else int(compared[0])
        details = []
        if length(levels) <= _MOST_LEVELS:
            others = [level for level in compared.tolist() if level != baseline]
            details = [
                self._average_change(name, step_between(self.inputs, name, levels, baseline, level)) for level in others
            ]
        fitted = self.changes.relative_fits(name, levels[compared])
        extremes = (int(compared[fitted.argmin()]), int(compared[fitted.argmax()]))
        step = step_between(self.inputs, name, levels, *extremes)
        widest = self.changes.change_of(self.changes.across(name, step.ends), among=len(compared))
        if not details or (widest.is_significant and baseline not in extremes):
            opening = "At the extremes" + (" among groups of several rows" if len(compared) < length(levels) else "")
            details.append(self.response.statement(widest, step.comparison + self._averaging_clause(name), opening))
        details.sort(key=lambda statement: not statement.is_clear)
        p = self.changes.equality_p(name, levels[compared])
        if math.isnan(p) and widest.lower is not None and math.isnan(widest.lower):
            headline = Statement(
                before=f"There is no standard error to judge whether {self.response.subject()} {claim}"
            )
        else:
            headline = self._headline(claim, widest.p if math.isnan(p) else p)
        return Account(name=name, headline=headline, p=headline.p, details=tuple(details) if headline.is_clear else ())

    def _by_group(self, name: str, step: InputStep, partner: str, *, contrast_first: bool) -> Account:
        """The account of an input's step on average, and within each group of its partner if those are few."""
        depends = self._interacts(name, partner)
        verdict = self._interaction_statement(name, partner, depends=depends)
        average = self._average_change(name, step)
        account = Account(
            name=name, headline=verdict, p=_bonferroni([average.p, verdict.p]), partner=partner, depends=depends
        )
        groups = group_values(self.grid, partner)
        if length(groups) <= _MOST_GROUPS:
            account = self._with_groups(account, step, partner, groups)
        elif self.inputs.has_main_effect(name) or math.isinf(self.level_count(name)):
            account = replace(account, details=())
        else:
            return replace(account, can_be_drawn=False)
        if not account.can_be_drawn:
            return account
        if account.headline is verdict or not contrast_first:
            details = (account.headline, *account.details) if depends else (*account.details, account.headline)
            return replace(account, headline=average, details=details)
        return replace(account, details=(*account.details, average))

    def _with_groups(self, account: Account, step: InputStep, partner: str, groups: Column) -> Account:
        """The account with each group's change added or, if only their differences are estimable, with those."""
        name = account.name
        comparison = step.comparison + self._averaging_clause(name, but=partner)
        within = [self.changes.across(name, step.ends, {partner: groups[k : k + 1]}) for k in range(length(groups))]
        changes = [self.changes.change_of(function) for function in within]
        is_known = [_is_estimated(change) for change in changes]
        # An empty cell leaves one group's change unknown, but fixed effects leave them all so.
        are_stated = any(is_known) and not any(change.is_assumed for change in changes)
        details = [
            self.response.statement(change, comparison, f"When {self._name(partner)} is {value}")
            for change, value in zip(changes, shown_values(groups), strict=True)
            if are_stated
        ]
        contrasts = self._interaction_contrasts(name, step, partner, groups, within)
        headline = account.headline
        if self.level_count(name) == self.level_count(partner) == _TWO:
            (headline,) = contrasts
        elif not are_stated or (len(contrasts) == 1 and contrasts[0].is_clear):
            details += contrasts
        return replace(account, headline=headline, details=tuple(details), can_be_drawn=all(is_known))

    def _interaction_statement(self, name: str, partner: str, *, depends: bool) -> Statement:
        link = f"link between {self._name(name)} and {self.response.subject()} depends on {self._name(partner)}"
        return Statement(
            before=f"The {link}" if depends else f"It is not clear whether the {link}",
            p=self._interaction_p_or_1(name, partner),
        )

    def _interaction_contrasts(
        self, name: str, step: InputStep, partner: str, groups: Column, within: list[Functions]
    ) -> list[Statement]:
        """A statement for each group but the baseline, of how its change differs from the baseline's."""
        baseline = self._baseline(partner)
        values = shown_values(groups)
        statements = []
        for k in np.delete(np.arange(len(values)), baseline).tolist():
            change = self.changes.change_of(within[k] - within[baseline])
            group = f"{self._name(partner)} is {values[k]}"
            if self.level_count(name) == self.level_count(partner) == _TWO:
                both = f"where both {self._name(name)} is {shown_values(step.ends)[1]} and {group}"
                comparison = (
                    f"{both} than their separate effects would make it{self._averaging_clause(name, but=partner)}"
                )
                statements.append(self.response.statement(change, comparison, "By the difference in differences"))
            else:
                opening = f"When {group}, on top of the change when it is {values[baseline]}"
                statements.append(self.response.statement(change, step.comparison, opening))
        return statements


def _bonferroni(p_values: Sequence[float]) -> float:
    """The smallest of several p-values, with Bonferroni's correction."""
    return min(len(p_values) * min(p_values), 1.0) if p_values else 1.0


def _is_estimated(change: Change) -> bool:
    return not (math.isnan(change.value) or change.is_assumed)
