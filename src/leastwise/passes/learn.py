"""The passes that come before the first: those in which scale() and poly() learn from all the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.adding import added, added_by_key
from leastwise.core.block import Block
from leastwise.core.gram import Gram
from leastwise.core.products import gram_of
from leastwise.design.scaling import Spread, too_few_values, unlearnt_scales, with_spreads
from leastwise.design.spec import Spec
from leastwise.design.terms.base import Variable, as_dense
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Call, Node, names_in, show
from leastwise.sources.base import Source
from leastwise.sources.columns import Batch, Numbers
from leastwise.sources.streams import one_pass_only
from leastwise.threads import ordered_map


@dataclass(frozen=True)
class _Lesson:
    """Columns, computed from an `expression`, whose Gram something needs."""

    expression: Node
    columns: Callable[[Scope], Numbers]


@dataclass(frozen=True)
class _Answers:
    by_lesson: dict[str, Gram]

    def __add__(self, other: _Answers) -> _Answers:
        return _Answers(added_by_key(self.by_lesson, other.by_lesson))


def learn(spec: Spec, source: Source) -> Spec:
    """Each pass serves every call that waits for no other, so only nesting adds to their number."""
    if "(" not in spec.formula:  # it calls nothing, and may have a hundred thousand variables
        return spec
    while True:
        scales = _ready_scales(spec)
        lessons = {text: _scale_lesson(call) for text, call in scales.items()}
        lessons |= {each.name: _Lesson(each.expression, each.lesson) for each in spec.variables if _is_ready(each)}
        if not lessons:
            return spec
        if source.once:
            raise one_pass_only(f"{next(iter(lessons))} (unlike poly(x, k, raw = TRUE) or I(x^2))")
        needs = dict.fromkeys(name for lesson in lessons.values() for name in names_in(lesson.expression))
        answers = source.reduce(needs, partial(_answers, lessons)) or _Answers({})
        spec = _taught(spec, scales, answers.by_lesson)


def _ready_scales(spec: Spec) -> dict[str, Call]:
    calls = (call for each in (spec.response, *spec.variables) for call in unlearnt_scales(each.expression))
    return {show(call): call for call in calls if not any(unlearnt_scales(call.arguments[0]))}


def _is_ready(variable: Variable) -> bool:
    return variable.has_lesson and not any(unlearnt_scales(variable.expression))


def _scale_lesson(call: Call) -> _Lesson:
    (argument,) = call.arguments
    return _Lesson(argument, partial(Scope.numbers, node=argument))


def _answers(lessons: dict[str, _Lesson], batches: Iterator[Batch], _partition: int) -> _Answers | None:
    total: _Answers | None = added(ordered_map(partial(_answers_of_batch, lessons), batches))
    return total


def _answers_of_batch(lessons: dict[str, _Lesson], batch: Batch) -> _Answers:
    scope = Scope(batch, batch.read())
    grams = {}
    for name, lesson in lessons.items():
        columns = as_dense(lesson.columns(scope))
        rows = np.flatnonzero(np.isfinite(columns.hi[:, 0]))
        if len(rows) and (gram := gram_of(Block((columns,), batch.length, rows=rows), exact=True)):
            grams[name] = gram
    return _Answers(grams)


def _taught(spec: Spec, scales: dict[str, Call], grams: dict[str, Gram]) -> Spec:
    spreads = {}
    for text, call in scales.items():
        spread = Spread.of(grams.get(text))
        if spread is None:
            raise too_few_values(text, call.arguments[0])
        spreads[text] = spread
    variables = [each.taught(grams.get(each.name)) if _is_ready(each) else each for each in spec.variables]
    return replace(
        spec,
        response=replace(spec.response, expression=with_spreads(spec.response.expression, spreads)),
        variables=tuple(replace(each, expression=with_spreads(each.expression, spreads)) for each in variables),
    )
