"""The numbers of an expression on some rows, and R's logic for those that are missing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats

_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


@dataclass(frozen=True, slots=True)
class Values:
    """(n,), or (1,) for a constant. TRUE is 1 and FALSE is 0.

    A NaN `is_missing` if it comes from a missing cell. Any other is undefined, as the logarithm of -1 is.
    """

    exact: DD
    is_missing: Bools

    @staticmethod
    def known(numbers: DD) -> Values:
        return Values(numbers, np.zeros(numbers.hi.shape, dtype=np.bool_))

    @staticmethod
    def of_truths(truths: Bools, is_missing: Bools) -> Values:
        return Values(DD.of(np.where(is_missing, np.nan, truths)), is_missing)

    @staticmethod
    def of_both(numbers: DD, left: Values, right: Values) -> Values:
        """Numbers that were computed from two operands, and are missing where either is."""
        is_missing = left.is_missing | right.is_missing
        if is_missing.any():  # NaN to the power of 0 is 1
            numbers = DD(np.where(is_missing, np.nan, numbers.hi), numbers.lo)
        return Values(numbers, is_missing)

    def becoming(self, numbers: DD) -> Values:
        return Values(numbers, self.is_missing)

    def truths(self) -> Floats:
        """1 where it is not 0, as R takes a number in logic. NaN stays NaN."""
        return np.asarray(np.abs(np.sign(self.exact.hi)))


def compared(left: Values, sign: str, right: Values, tolerance: float = 0.0) -> Values:
    """Numbers that differ by no more than the `tolerance` are equal."""
    gap = (left.exact - right.exact).hi
    if np.isnan(gap).any():  # as it is beside an infinity
        gap = np.where(
            left.exact.hi == right.exact.hi,
            np.nan_to_num(gap),
            np.where(np.isnan(gap), left.exact.hi - right.exact.hi, gap),
        )
    gap[np.abs(gap) <= tolerance] = 0.0
    return Values.of_both(DD.of(np.where(np.isnan(gap), np.nan, _COMPARISONS[sign](gap, 0.0))), left, right)


def joined(left: Values, sign: str, right: Values) -> Values:
    """By & or |. One operand can settle it: FALSE & NA is FALSE, and TRUE | NA is TRUE."""
    one = left.truths()
    two = right.truths()
    decisive = 0.0 if sign == "&" else 1.0
    is_settled = (one == decisive) | (two == decisive)
    truths = np.where(is_settled, decisive, one * two)
    return Values(DD.of(truths), (left.is_missing | right.is_missing) & ~is_settled)


def chosen(test: Values, yes: Values, no: Values) -> Values:
    """As ifelse: the branch that a row does not take may be missing or undefined there."""
    truths = test.truths()
    is_yes = truths == 1
    is_unknown = np.isnan(truths)
    hi = np.where(is_unknown, np.nan, np.where(is_yes, yes.exact.hi, no.exact.hi))
    lo = np.where(is_yes, yes.exact.lo, no.exact.lo)
    return Values(DD(hi, lo), np.where(is_unknown, test.is_missing, np.where(is_yes, yes.is_missing, no.is_missing)))


def extreme(function: str, left: Values, right: Values) -> Values:
    """pmin or pmax. An infinite operand can lose, as in pmax(log(x), 0)."""
    one = left.exact
    two = right.exact
    beats = np.less if function == "pmin" else np.greater
    is_left = beats(one.hi, two.hi) | ((one.hi == two.hi) & beats(one.lo, two.lo)) | np.isnan(one.hi)
    return Values.of_both(DD(np.where(is_left, one.hi, two.hi), np.where(is_left, one.lo, two.lo)), left, right)
