"""What a fit says of one input, in a sentence or a few. Every figure is a difference between two fitted values."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from leastwise.errors import listing
from leastwise.inference.answers.changes import Change, Changes
from leastwise.inference.answers.grid import MAX_CELLS, length
from leastwise.inference.answers.landmarks import group_values, is_discrete
from leastwise.inference.answers.quantities import Functions
from leastwise.inference.distributions import USUAL_LEVEL
from leastwise.present.report.statements import Response, Statement
from leastwise.present.report.steps import InputStep, between, even_step, shown_name, shown_values
from leastwise.sources.columns import Column

_TWO = 2
_MOST_LEVELS = 5  # that are each compared with the baseline
_MOST_GROUPS = 12  # that each get a sentence
_PROBES = 12  # points along a curve


@dataclass(frozen=True, eq=False, kw_only=True)
class Account:
    """Of the input `name`. If it tells how that depends on a `partner`, then `depends` says whether it clearly does.

    It `can_be_drawn` unless the model leaves the groups' own levels to something else, such as absorbed effects.
    """

    name: str
    headline: Statement
    details: tuple[Statement, ...] = ()
    partner: str | None = None
    depends: bool = False
    is_curve: bool = False
    can_be_drawn: bool = True

    @property
    def is_clear(self) -> bool:
        return any(statement.is_clear for statement in (self.headline, *self.details))


class Teller:
    def __init__(self, changes: Changes) -> None:
        self.changes = changes
        self.parts = changes.parts
        self.grid = changes.grid
        self.inputs = changes.grid.inputs
        self.response = Response.of(changes.parts)
        self._dependences: dict[frozenset[str], float | None] = {}

    def size(self, name: str) -> float:
        """The number of its levels, which is infinite for a measurement."""
        return length(self.grid.levels(name)) if is_discrete(self.grid, name) else math.inf

    def can_tell(self, name: str) -> bool:
        """It must vary, have a coefficient with a valid error, and have few enough levels to compare."""
        if self.is_only_an_offset(name) or name in self.parts.clusters_with_dummies:
            return False
        size = self.size(name)
        return size > 1 and (math.isinf(size) or size * (self.inputs.layout.width + 1) <= MAX_CELLS)

    def is_only_an_offset(self, name: str) -> bool:
        return all(term in self.inputs.offsets for term in self.inputs.readers[name])

    def swing(self, name: str) -> float:
        return self.changes.swing(name, self._probes(name))

    def dependence(self, name: str, partner: str) -> float | None:
        """The p-value of their interaction; None if they have too many levels to test."""
        pair = frozenset([name, partner])
        if pair not in self._dependences:
            self._dependences[pair] = self.changes.dependence({each: self._probes(each) for each in (name, partner)})
        return self._dependences[pair]

    def has_own_term(self, name: str) -> bool:
        """Without one, its own effect is left out of the model, or left to absorbed effects."""
        return any(self.inputs.of_term(term) == [name] for term in self.inputs.readers[name])

    def _probes(self, name: str) -> Column:
        """Enough of its values to show all that it does."""
        if is_discrete(self.grid, name):
            return self.grid.levels(name)
        return self.changes.along(name, _TWO if even_step(self.grid, name) else _PROBES)

    def _depends(self, name: str, partner: str) -> bool:
        p = self.dependence(name, partner)
        return p is not None and p < 1 - USUAL_LEVEL

    def account(self, name: str, partner: str | None, *, gap_leads: bool = False) -> Account:
        """If the `gap_leads`, a difference in differences is the headline even where it is not clear."""
        size = self.size(name)
        step = even_step(self.grid, name) if math.isinf(size) else None
        if size == _TWO:
            step = between(self.inputs, name, self.grid.levels(name), self._baseline(name), 1 - self._baseline(name))
        if step and partner:
            return self._by_group(name, step, partner, gap_leads=gap_leads)
        if step:
            return Account(name=name, headline=self._on_average(name, step))
        account = self._curve(name) if math.isinf(size) else self._levels(name)
        if not partner:
            return account
        depends = self._depends(name, partner)
        pattern = f"this pattern depends on {self._name(partner)}"
        sentence = f"The data shows that {pattern}" if depends else f"It is not clear whether {pattern}"
        details = (*account.details, Statement(before=sentence, is_clear=depends))
        return replace(account, details=details, partner=partner, depends=depends)

    def _name(self, name: str) -> str:
        return shown_name(self.inputs, name)

    def _baseline(self, name: str) -> int:
        factor = self.inputs.factor(name)
        return factor.levels.index(factor.reference) if factor and factor.reference in factor.levels else 0

    def _averaging(self, name: str, *, but: str | None = None) -> str:
        """What is done with the inputs that it interacts with, as the end of a sentence."""
        partners = [each for each in self.inputs.partners(name) if each != but]
        averaged = [self._name(each) for each in partners if is_discrete(self.grid, each)]
        held = [self._name(each) for each in partners if not is_discrete(self.grid, each)]
        clauses = []
        if averaged:
            clauses.append(f", averaged over {listing(averaged)}")
        if held:
            clauses.append(f", at the average {listing(held)}")
        return "".join(clauses)

    def _on_average(self, name: str, step: InputStep) -> Statement:
        change = self.changes.measured(self.changes.across(name, step.ends))
        return self.response.statement(change, step.comparison + self._averaging(name))

    def _curve(self, name: str) -> Account:
        claim = f"changes with {self._name(name)}"
        terms = self.inputs.readers[name]
        if any(term in self.inputs.offsets for term in terms):  # a test of the coefficients would leave the offset out
            is_clear = any(statement.is_clear for statement in self._stretches(name))
        else:
            is_clear = self.changes.p_value(terms) < 1 - USUAL_LEVEL
        if not is_clear:
            headline = Statement(before=f"It is not clear whether {self.response.subject()} {claim}")
            return Account(name=name, headline=headline, is_curve=True)
        headline = Statement(before=f"{self.response.subject(starts_a_sentence=True)} {claim}", is_clear=True)
        return Account(name=name, headline=headline, details=self._stretches(name), is_curve=True)

    def _stretches(self, name: str) -> tuple[Statement, ...]:
        stages = self.changes.stages(name)
        steps = [between(self.inputs, name, stages, *ends) for ends in pairwise(range(length(stages)))]
        return tuple(self._on_average(name, step) for step in steps)

    def _levels(self, name: str) -> Account:
        levels = self.grid.levels(name)
        count = length(levels)
        baseline = self._baseline(name)
        details = []
        if count <= _MOST_LEVELS:
            others = [level for level in range(count) if level != baseline]
            details = [self._on_average(name, between(self.inputs, name, levels, baseline, level)) for level in others]
        heights = self.changes.heights(name, levels)
        extremes = (int(heights.argmin()), int(heights.argmax()))
        if not details or baseline not in extremes:
            step = between(self.inputs, name, levels, *extremes)
            gap = self.changes.measured(self.changes.across(name, step.ends), among=count)
            if gap.is_clear:
                details.append(self.response.statement(gap, step.comparison + self._averaging(name), "At the extremes"))
        details.sort(key=lambda statement: not statement.is_clear)
        claim = f"differs between the {count:,} groups of {self._name(name)}"
        if any(statement.is_clear for statement in details):
            headline = Statement(before=f"{self.response.subject(starts_a_sentence=True)} {claim}", is_clear=True)
        else:
            headline = Statement(before=f"It is not clear whether {self.response.subject()} {claim}")
        return Account(name=name, headline=headline, details=tuple(details))

    def _by_group(self, name: str, step: InputStep, partner: str, *, gap_leads: bool) -> Account:
        depends = self._depends(name, partner)
        verdict = self._dependence(name, partner, depends=depends)
        account = Account(name=name, headline=verdict, partner=partner, depends=depends)
        groups = group_values(self.grid, partner)
        if length(groups) <= _MOST_GROUPS:
            account = self._with_groups(account, step, partner, groups)
        elif self.has_own_term(name) or math.isinf(self.size(name)):
            account = replace(account, details=(self._on_average(name, step),) if depends else ())
        else:
            return replace(account, can_be_drawn=False)
        if depends or not account.can_be_drawn:
            return account
        average = self._on_average(name, step)  # one figure may do for all groups
        if account.headline is verdict or not gap_leads:
            return replace(account, headline=average, details=(*account.details, account.headline))
        return replace(account, details=(*account.details, average))

    def _with_groups(self, account: Account, step: InputStep, partner: str, groups: Column) -> Account:
        """The change in each group; or where the model knows only how those differ, their differences."""
        name = account.name
        comparison = step.comparison + self._averaging(name, but=partner)
        within = [self.changes.across(name, step.ends, {partner: groups[k : k + 1]}) for k in range(length(groups))]
        changes = [self.changes.measured(function) for function in within]
        is_known = [_stands_alone(change) for change in changes]
        # An empty cell leaves one group's change unknown, but absorbed effects leave them all so.
        are_told = any(is_known) and not any(change.is_assumed for change in changes)
        details = [
            self.response.statement(change, comparison, f"When {self._name(partner)} is {value}")
            for change, value in zip(changes, shown_values(groups), strict=True)
            if are_told
        ]
        gaps = self._gaps(name, step, partner, groups, within)
        headline = account.headline
        if self.size(name) == self.size(partner) == _TWO:
            (headline,) = gaps
        elif not are_told or (len(gaps) == 1 and gaps[0].is_clear):
            details += gaps
        return replace(account, headline=headline, details=tuple(details), can_be_drawn=all(is_known))

    def _dependence(self, name: str, partner: str, *, depends: bool) -> Statement:
        link = f"link between {self._name(name)} and {self.response.subject()} depends on {self._name(partner)}"
        return Statement(before=f"The {link}" if depends else f"It is not clear whether the {link}", is_clear=depends)

    def _gaps(
        self, name: str, step: InputStep, partner: str, groups: Column, within: list[Functions]
    ) -> list[Statement]:
        """How the change in each group differs from that in the baseline."""
        baseline = self._baseline(partner)
        values = shown_values(groups)
        statements = []
        for k in np.delete(np.arange(len(values)), baseline).tolist():
            change = self.changes.measured(within[k] - within[baseline])
            group = f"{self._name(partner)} is {values[k]}"
            if self.size(name) == self.size(partner) == _TWO:
                both = f"where both {self._name(name)} is {shown_values(step.ends)[1]} and {group}"
                comparison = f"{both} than their separate effects would make it{self._averaging(name, but=partner)}"
                statements.append(self.response.statement(change, comparison, "By the difference in differences"))
            else:
                opening = f"When {group}, on top of the change when it is {values[baseline]}"
                statements.append(self.response.statement(change, step.comparison, opening))
        return statements


def _stands_alone(change: Change) -> bool:
    return not (math.isnan(change.value) or change.is_assumed)
