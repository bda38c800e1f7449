"""The three ways to ask for a joint test: by terms, by equations, or by a matrix."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, quoted, unknown
from leastwise.formula.lags import terms_named
from leastwise.formula.syntax import NUMBER
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test

_NEVER = "(?!)"


def parse_restriction(text: str, terms: Sequence[str]) -> tuple[Floats, float]:
    """Parse a linear equation, such as "2*a - b = 1", into the multiple of each term and the right-hand side."""
    summand = _summand_pattern(text, terms)
    row = np.zeros(len(terms))
    target = 0.0
    side = 1.0  # -1 after the equals sign
    position = 0
    is_finished = False
    while not is_finished:
        match = summand.match(text, position)
        if not match or (match["equals"] and side < 0):
            raise _unreadable(text, position, terms)
        sign = -side if match["sign"] == "-" else side
        if match["term"]:
            row[terms.index(match["term"])] += sign * float(match["multiple"] or 1)
        else:
            target -= sign * float(match["constant"])
        if match["equals"]:
            side = -1.0
        position = match.end()
        is_finished = position == len(text) and not match["equals"]
    return row, target


def _summand_pattern(text: str, terms: Sequence[str]) -> re.Pattern[str]:
    """A pattern for one summand. Names may hold signs, as in I(a - b), so they are matched whole, longest first."""
    names = "|".join(re.escape(name) for name in sorted(terms, key=len, reverse=True) if name in text) or _NEVER
    multiple_of_term = rf"(?:(?P<multiple>{NUMBER})\s*\*?\s*)?(?P<term>{names})"
    ending = r"(?=[-+])|(?P<equals>==?)|\Z"
    return re.compile(rf"\s*(?P<sign>[-+]?)\s*(?:{multiple_of_term}|(?P<constant>{NUMBER}))\s*(?:{ending})")


def _unreadable(text: str, position: int, terms: Sequence[str]) -> LeastwiseError:
    if re.search(r"=[^(]*,", text):
        return LeastwiseError(f'{quoted(text)} holds several equations. Give each its own: test("a = 0", "b = 0").')
    if text[position:].count("(") == 0 and re.search("[<>]", text[position:]):
        return LeastwiseError(
            f"{quoted(text)} is one-sided, and tests here are two-sided. Write it with =, and halve the p-value if "
            "the estimate lies on the side of your alternative."
        )
    match = re.match(rf"[-+\s]*(?:{NUMBER}\s*\*\s*)?([^-+=*/]*)", text[position:])
    word = match[1].strip() if match else ""
    if word and word not in terms and not re.fullmatch(NUMBER, word):
        return unknown("term", word, terms)
    return LeastwiseError(
        f"Cannot read the hypothesis {quoted(text)} from character {position + 1}. Write it like '2*a - b = 1'."
    )


@dataclass(frozen=True)
class JointTest:
    """A `test`, with the `columns` of [1 X] that its hypothesis uses."""

    test: Test
    columns: Ints


def joint_test(parts: OLSParts, hypotheses: Sequence[Any], equals: Any) -> JointTest:
    """Carry out the Wald test that the arguments of `OLSFit.test` describe."""
    if len(hypotheses) == 1 and isinstance(hypotheses[0], list | tuple) and _are_text(hypotheses[0]):
        hypotheses = hypotheses[0]
    if not (hypotheses and _are_text(hypotheses)):
        return _of_matrix(parts, hypotheses, equals)
    if np.any(equals):
        raise LeastwiseError('`equals` goes with a matrix. Write the value into the hypothesis: test("x = 2").')
    hypotheses = [name for hypothesis in hypotheses for name in terms_named(hypothesis)]
    by_term = parts.layout.columns_by_term
    if all(hypothesis in by_term for hypothesis in hypotheses):
        columns = np.unique(np.concatenate([by_term[hypothesis] for hypothesis in hypotheses]))
        return JointTest(parts.wald.test_columns(columns, given=np.zeros(0, np.int64)), columns)
    restrictions = [each for hypothesis in hypotheses for each in _restrictions(parts, hypothesis)]
    matrix = [row for row, _ in restrictions]
    targets = [target for _, target in restrictions]
    return _of_matrix(parts, [matrix], targets)


def _are_text(hypotheses: Sequence[Any]) -> bool:
    return all(isinstance(hypothesis, str) for hypothesis in hypotheses)


def _restrictions(parts: OLSParts, text: str) -> list[tuple[Floats, float]]:
    """Rows over the terms, each with its target: one for an equation, and one for each estimate of a term."""
    columns = parts.layout.columns_by_term.get(text.strip())
    if columns is None and any(factor.name == text.strip() for factor in parts.layout.spec.absorbed):
        raise LeastwiseError(
            f"{quoted(text.strip())} is absorbed, so it has no coefficients to test. Make it a factor before the '|', "
            "or compare() the fits with and without it."
        )
    if columns is None:
        return [parse_restriction(text, parts.terms)]
    estimated = columns[~np.isnan(parts.estimate.coef[columns])]
    return [(np.where(parts.term_columns == column, 1.0, 0.0), 0.0) for column in estimated]


def _of_matrix(parts: OLSParts, arguments: Sequence[Any], equals: Any) -> JointTest:
    width = len(parts.terms)
    try:
        (rows,) = arguments
        matrix = np.array(rows, dtype=np.float64, ndmin=2)
        targets = np.broadcast_to(np.asarray(equals, dtype=np.float64), len(matrix))
        is_valid = matrix.shape[1:] == (width,) and np.isfinite(matrix).all() and np.isfinite(targets).all()
    except (ValueError, TypeError):
        is_valid = False
    if not is_valid:
        raise LeastwiseError(
            f"A test needs estimated terms, equations, or a matrix with {width} columns and an `equals` for each row."
        )
    if not parts.has_intercept:
        matrix = np.column_stack([np.zeros(len(matrix)), matrix])
    return JointTest(parts.wald.test_hypothesis(matrix, targets), np.flatnonzero(matrix.any(axis=0)))
