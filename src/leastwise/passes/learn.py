"""Learn what scale() and poly() need from all the rows, innermost call first."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core import solve
from leastwise.core.block import Block
from leastwise.core.gram import Summary, summarize
from leastwise.design.coding import as_panel
from leastwise.design.design import Design
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import Scope, powers
from leastwise.formula.syntax import Call, Node, names_in, show, walk
from leastwise.formula.terms import Model
from leastwise.sources.base import Source, added, added_by_key
from leastwise.sources.columns import EPSILON, Batch, Numbers
from leastwise.sources.streams import one_pass_only
from leastwise.threads import ordered_map


@dataclass(frozen=True)
class Lesson:
    """A call, and the degree of its polynomial: 0 for scale()."""

    name: str
    inner: Node
    degree: int


@dataclass(frozen=True)
class _Summaries:
    by_name: dict[str, Summary]

    def __add__(self, other: _Summaries) -> _Summaries:
        return _Summaries(added_by_key(self.by_name, other.by_name))


def lessons(model: Model) -> dict[str, Lesson]:
    found = {}
    for variable in (model.response, *model.variables):
        for node in walk(variable.inner):
            if isinstance(node, Call) and node.function == "scale":
                found[show(node)] = Lesson(show(node), node.arguments[0], 0)
        if variable.degree and not variable.raw:
            found[variable.name] = Lesson(variable.name, variable.inner, variable.degree)
    return found


def learn(design: Design, source: Source) -> Design:
    """One pass for the means and spreads, and one for the polynomials; more where calls are nested."""
    pending = lessons(design.model) if "(" in design.formula else {}
    if pending and source.once:
        raise one_pass_only(f"{next(iter(pending))} (unlike poly(x, k, raw = TRUE) or I(x^2))")
    while pending:
        waiting = {
            name for name, lesson in pending.items() if any(show(node) in pending for node in walk(lesson.inner))
        }
        ready = [lesson for name, lesson in pending.items() if name not in waiting]
        summaries = _summarise(design, source, ready).by_name
        learnt = dict(design.learnt)
        for lesson in ready:
            summary = summaries.get(lesson.name)
            learnt[lesson.name] = (
                learnt[lesson.name] + _recurrence(lesson, summary)
                if lesson.name in learnt
                else _spread(lesson, summary)
            )
            if len(learnt[lesson.name]) > 2 or not lesson.degree:
                del pending[lesson.name]
        design = replace(design, learnt=learnt)
    return design


def _summarise(design: Design, source: Source, ready: list[Lesson]) -> _Summaries:
    def of_batch(batch: Batch) -> _Summaries:
        scope, found = Scope(batch, batch.read(), design.learnt), {}
        for lesson in ready:
            x = scope.numbers(lesson.inner)
            rows = np.flatnonzero(np.isfinite(x.hi))
            if lesson.name in design.learnt:
                mean, sd = design.learnt[lesson.name]
                x = Numbers.of(powers((x.exact() - mean) / sd, lesson.degree), EPSILON)
            if len(rows) and (summary := summarize(Block((as_panel(x),), batch.length, rows=rows), exact=True)):
                found[lesson.name] = summary
        return _Summaries(found)

    def job(batches: Iterator[Batch], _: int) -> _Summaries | None:
        total: _Summaries | None = added(ordered_map(of_batch, batches))
        return total

    needs = dict.fromkeys(name for lesson in ready for name in names_in(lesson.inner))
    return source.reduce(needs, job) or _Summaries({})


def _spread(lesson: Lesson, summary: Summary | None) -> tuple[float, ...]:
    if summary is None or not (moments := summary.moments()).sd[1]:
        raise _too_few(lesson)
    return float(moments.mean[1]), float(moments.sd[1]) * math.sqrt(summary.n / (summary.n - 1))


def _recurrence(lesson: Lesson, summary: Summary | None) -> tuple[float, ...]:
    """The rows of T are the monic orthogonal polynomials, and their second coefficients give the centres."""
    assert summary
    exact_input = np.zeros(lesson.degree + 1)
    factor = solve.solve(solve.pose(summary, summary.moments(), exact_input, intercept=True, centred=False)).factor
    if not factor.pivots.all():
        raise _too_few(lesson)
    second = np.append(0.0, factor.basis.hi.diagonal(-1))
    return (*(second[:-1] - second[1:]).tolist(), *factor.pivots.tolist())


def _too_few(lesson: Lesson) -> LeastwiseError:
    remedy = "Lower the degree, or leave the term out." if lesson.degree else "Leave the term out."
    return LeastwiseError(
        f"{quoted(lesson.name)} needs at least {max(lesson.degree, 1) + 1} different values of "
        f"{quoted(show(lesson.inner))}, and the data has fewer. {remedy}"
    )
