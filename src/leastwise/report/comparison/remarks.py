"""What printing a comparison adds for its author, and a paper would not want: the formulas, and advice on tests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from leastwise.least_squares.nested_tests import NoTest
from leastwise.least_squares.nesting import difference_in_rows
from leastwise.model.description import Description
from leastwise.render.document import Bullets, Document
from leastwise.report.comparison.figures import described
from leastwise.report.comparison.result import ComparisonParts
from leastwise.report.comparison.table import table

_REASONS = {
    NoTest.RESPONSES_DIFFER: "the responses differ.",
    NoTest.NOT_NESTED: "going by their terms, neither is a smaller case of the other. Compare their AIC.",
    NoTest.SAME_FIT: "they have the same fitted values.",
    NoTest.NOT_CLASSICAL: "it needs classical errors. Test the added terms with the larger fit's test().",
}


def with_remarks(comparison: ComparisonParts) -> Document:
    titles = tuple(f"{name} {model.short_model}; {model.variant}" for name, model in described(comparison).items())
    return Document((Bullets(titles), table(comparison), *_untested(comparison)))


def _untested(comparison: ComparisonParts) -> Iterator[str]:
    models = described(comparison)
    pairs_by_reason = defaultdict(list)
    for (before, after), test in zip(pairwise(models), comparison.tests, strict=True):
        if isinstance(test, NoTest):
            pairs_by_reason[_reason(test, models[before], models[after])].append(f"{before} and {after}")
    for reason, pairs in pairs_by_reason.items():
        yield f"No F test of {', or of '.join(pairs)}: {reason}"


def _reason(obstacle: NoTest, before: Description, after: Description) -> str:
    if obstacle is NoTest.ROWS_DIFFER:
        cause = difference_in_rows(before.parts, after.parts)
        remedy = "Fit both on the same rows, with the same weights"
        if not (before.parts.has_classical_errors and after.parts.has_classical_errors):
            remedy += ", by least squares with classical errors"
        return f"they were fitted on different data ({cause}). {remedy}."
    if obstacle is NoTest.NOT_LEAST_SQUARES:
        at_fault = after if before.parts.IS_LEAST_SQUARES else before
        return f"{at_fault.NAME} has none. Compare held-out errors, measured with the same cv= or folds=."
    return _REASONS[obstacle]
