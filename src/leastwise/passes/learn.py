"""The passes that come before the first: those in which scale(), poly(), splines and cut() learn from all the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from leastwise.adding import ByKey, added
from leastwise.core.gram import Gram
from leastwise.design.scaling import MeanAndSD, gram_where_present, too_few_values, unlearnt_scales, with_spreads
from leastwise.design.spec import Spec
from leastwise.design.terms.base import Variable
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Call, Node, names_in, show
from leastwise.sources.base import Source, Stateless
from leastwise.sources.columns import Batch
from leastwise.sources.streams import one_pass_only
from leastwise.threads import ordered_map


@dataclass(frozen=True)
class _Lesson:
    """What something needs to know of an `expression`. `of_batch` gives results that add, or None for no rows.

    `alternative` is what could be written in its place, that needs no pass.
    """

    expression: Node
    of_batch: Callable[[Scope], Any]
    alternative: str


def learn(spec: Spec, source: Source) -> Spec:
    """Each pass serves every call that waits for no other, so only nesting adds to their number."""
    if "(" not in spec.formula:  # it calls nothing, and may have a hundred thousand variables
        return spec
    while True:
        scales = _ready_scales(spec)
        lessons = {text: _scale_lesson(call) for text, call in scales.items()}
        lessons |= {each.name: _variable_lesson(each) for each in spec.variables if _is_ready(each)}
        if not lessons:
            return spec
        if source.once:
            name, lesson = next(iter(lessons.items()))
            raise one_pass_only(f"{name} (unlike {lesson.alternative})" if lesson.alternative else name)
        needs = dict.fromkeys(name for lesson in lessons.values() for name in names_in(lesson.expression))
        answers = source.reduce(needs, Stateless(partial(_answers, lessons))) or ByKey({})
        spec = _taught(spec, scales, answers.values)


def _ready_scales(spec: Spec) -> dict[str, Call]:
    calls = (call for each in (spec.response, *spec.variables) for call in unlearnt_scales(each.expression))
    return {show(call): call for call in calls if not any(unlearnt_scales(call.arguments[0]))}


def _is_ready(variable: Variable) -> bool:
    return variable.has_lesson and not any(unlearnt_scales(variable.expression))


def _scale_lesson(call: Call) -> _Lesson:
    (argument,) = call.arguments
    return _Lesson(argument, partial(_gram_of, argument), "I((x - 50) / 10), with numbers of your own")


def _gram_of(expression: Node, scope: Scope) -> Gram | None:
    return gram_where_present(scope.numbers(expression))


def _variable_lesson(variable: Variable) -> _Lesson:
    return _Lesson(variable.expression, variable.lesson, variable.WITHOUT_LESSON)


def _answers(lessons: dict[str, _Lesson], batches: Iterator[Batch], _partition: int) -> ByKey | None:
    total: ByKey | None = added(ordered_map(partial(_answers_of_batch, lessons), batches))
    return total


def _answers_of_batch(lessons: dict[str, _Lesson], batch: Batch) -> ByKey:
    scope = Scope(batch, batch.read())
    return ByKey({name: lesson.of_batch(scope) for name, lesson in lessons.items()})


def _taught(spec: Spec, scales: dict[str, Call], totals: dict[str, Any]) -> Spec:
    spreads = {}
    for text, call in scales.items():
        spread = MeanAndSD.of(totals.get(text))
        if spread is None:
            raise too_few_values(text, call.arguments[0])
        spreads[text] = spread
    variables = [each.taught(totals.get(each.name)) if _is_ready(each) else each for each in spec.variables]
    return replace(
        spec,
        response=replace(spec.response, expression=with_spreads(spec.response.expression, spreads)),
        variables=tuple(replace(each, expression=with_spreads(each.expression, spreads)) for each in variables),
    )
