"""A penalised fit against least squares, in sentences that claim no more than the held-out errors show."""

from __future__ import annotations

import math
from dataclasses import dataclass

from leastwise.errors import option
from leastwise.render.markup import number
from leastwise.validation.wording import about_neighbours

_SAME = 0.0005  # a relative difference under this is none, however steady it is
_MODEST = 0.15  # a relative difference that noise can be believed to explain
_NOISE = 2  # standard errors
_CHANCE = 0.025  # of winning so many folds by luck, under which the winner is named
_MANY_TIMES = 10


@dataclass(frozen=True, kw_only=True)
class Contest:
    """Held-out errors on the same folds, in any one unit; `errors` has both in the user's.

    `gap_se` is the standard error of their difference, and `wins` the number of `folds` in which the `method`'s is
    the lower; None for leave-one-out. `dependence` is as `validation.neighbours` finds it, and NaN if it is not known.
    """

    method: str
    alpha: float
    penalised: float
    ols: float
    gap_se: float
    errors: tuple[float, float]
    folds: int
    wins: int | None
    dependence: float
    rows: int


def how_to_measure(what: str) -> str:
    return f"Give {option('cv', 10)} to measure {what} on rows left out of the fit."


def without_held_out_error(method: str, *, has_ols: bool) -> str:
    if not has_ols:
        remedy = how_to_measure(f"{method}'s error")
        return f"There is no verdict, since there are too few rows for least squares. {remedy}"
    return (
        "There is no verdict against least squares, since GCV is a formula on the training rows and can point the "
        f"wrong way. {how_to_measure('both')}"
    )


def verdict(contest: Contest) -> str:
    if math.isnan(contest.ols):
        sentence = "There are too few rows to judge least squares on held-out data; "
        sentence += f"{contest.method}'s penalty makes the fit possible."
    elif not contest.alpha:
        sentence = "With alpha 0 this is least squares."
    elif not contest.ols:
        return "Least squares fits these rows perfectly."
    elif contest.dependence > 0:
        sentence = f"{_difference(contest)} on these folds, but that is no verdict."
    elif contest.folds == 1:
        return f"{_difference(contest)}, but one split cannot tell whether that is more than noise."
    else:
        return _comparison(contest)
    if contest.dependence > 0:
        return f"{sentence} {about_neighbours(contest.dependence, contest.rows)}"
    return sentence


def _comparison(contest: Contest) -> str:
    gap = contest.penalised - contest.ols
    if abs(gap) > max(_NOISE * contest.gap_se, _SAME * contest.ols):
        return f"{_difference(contest)}, which is more than noise: {_claim(contest)}."
    if abs(gap) < _MODEST * contest.ols:
        return f"{_difference(contest)}, which is within noise: either will do."
    return _on_noisy_folds(contest)


def _on_noisy_folds(contest: Contest) -> str:
    """A large gap with a large standard error.

    Losses are not negative, so a total that is many times the other's and still so uncertain is that of a few.
    """
    is_ahead = contest.penalised < contest.ols
    leader = contest.method if is_ahead else "least squares"
    loser = "least squares" if is_ahead else contest.method
    units = "rows" if contest.wins is None else "folds"
    is_lopsided = max(contest.penalised, contest.ols) >= _MANY_TIMES * min(contest.penalised, contest.ols)
    if is_lopsided:
        sentence = f"{_both_errors(contest)}, mostly because {loser} went far wrong on a few of the {units}."
    else:
        sentence = f"{_both_errors(contest)}, but the gap varies too much among the {units} to be sure of its size."
    if contest.wins is None:
        return f"{sentence} That does not settle which is better on most rows."
    wins = contest.wins if is_ahead else contest.folds - contest.wins
    by_luck = sum(math.comb(contest.folds, k) for k in range(wins, contest.folds + 1)) / 2**contest.folds
    ending = f"so {_claim(contest)}" if by_luck < _CHANCE else "which does not settle it"
    return f"{sentence} {leader.capitalize()} did better in {wins:,} of the {contest.folds:,} folds, {ending}."


def _difference(contest: Contest) -> str:
    ratio = contest.penalised / contest.ols
    if ratio >= _MANY_TIMES:
        return f"{contest.method.capitalize()}'s error is {number(ratio, 3)} times that of least squares"
    if ratio <= 1 / _MANY_TIMES:
        return _both_errors(contest)
    size = f"{abs(ratio - 1):.1%}" if abs(ratio - 1) >= _SAME else "under 0.1%"
    direction = "higher" if ratio > 1 else "lower"
    return f"{contest.method.capitalize()}'s error is {size} {direction} than that of least squares"


def _both_errors(contest: Contest) -> str:
    penalised, ols = contest.errors
    return f"{contest.method.capitalize()}'s error is {number(penalised, 3)} against {number(ols, 3)} for least squares"


def _claim(contest: Contest) -> str:
    claim = f"{'least squares' if contest.penalised > contest.ols else contest.method} predicts better here"
    return f"{claim}, if the rows are independent" if math.isnan(contest.dependence) else claim
