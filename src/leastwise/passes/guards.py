"""Refuse designs that are almost surely a mistake, or too large, before they cost memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from leastwise.design.layout import Layout
from leastwise.design.terms.events import CohortTerm
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import LeastwiseError, option, printable, quoted
from leastwise.formula.syntax import show
from leastwise.sources.text import spellings

MAX_COLUMNS = 5_000
MAX_FOLDS = 1_000
MAX_FOLD_CELLS = 10**8  # folds x columns^2
USUAL_FOLDS = 10  # the default number in a search for alpha
FEW_DUMMIES = 2  # columns per term, above which a model is mostly dummies
MAX_DENSIFIED_CELLS = 10**8  # rows x columns that direct ridge makes dense, where the columns outnumber the rows
MAX_ITERATIVE_COLUMNS = 5_000_000

_LEVELS_LOOKED_AT = 2_000  # to tell what a column of text really holds
_FEWEST_WITH_A_UNIT = 3  # levels such as "5 mg", before they look like numbers and not like named doses

# A column looks like an ID if every one of a few rows has its own level, or if most of many do.
_FEWEST_ALL_DIFFERENT = 4
_FEWEST_MOSTLY_DIFFERENT = 10
_MOSTLY_DIFFERENT = 0.7  # levels per row


class TooLarge(LeastwiseError):
    """The error for a model that is over a limit of the direct solvers. An iterative solver may still fit it."""


def check_size(columns: int, folds: int, factors: Iterable[FactorTerm] = ()) -> None:
    """Raise TooLarge for too many columns or folds. If one of the `factors` is the cause, name it and the remedy."""
    largest = max(factors, key=lambda factor: len(factor.levels), default=None)
    if columns > MAX_COLUMNS and isinstance(largest, CohortTerm):
        raise TooLarge(
            f"The model expands to {columns:,} columns, over the limit of {MAX_COLUMNS:,}: {quoted(largest.name)} has "
            "one for each cohort in each period. Use longer periods, such as years, or fewer of them."
        )
    if columns > MAX_COLUMNS and largest and len(largest.levels) > MAX_COLUMNS // 2:
        raise TooLarge(
            f"The model expands to {columns:,} columns, over the limit of {MAX_COLUMNS:,}, since "
            f"{quoted(largest.name)} has at least {len(largest.levels):,} levels. Least squares can absorb them: "
            f"{absorb_hint(largest)}. Ridge takes them with {option('solver', 'iterative')}."
        )
    if columns > MAX_COLUMNS:
        raise TooLarge(
            f"The model expands to {columns:,} columns, over the limit of {MAX_COLUMNS:,}. Drop terms or merge rare "
            f"levels. Ridge goes beyond it on one machine, with {option('solver', 'iterative')}."
        )
    if folds > MAX_FOLDS or folds * columns**2 > MAX_FOLD_CELLS:
        most = min(MAX_FOLDS, MAX_FOLD_CELLS // max(columns, 1) ** 2)
        raise TooLarge(
            f"There are {folds:,} folds, over the limit of {most:,} for {columns:,} columns. "
            f"Use fewer folds, or {option('cv', 'loo')}."
        )


def check_dummies_in_folds(layout: Layout) -> None:
    """Refuse a model that is mostly dummies if the usual folds would be over the limit, however few it has.

    Solving a fold takes several times the memory of its Gram, so fewer folds save little.
    """
    if layout.factors and layout.width > FEW_DUMMIES * len(layout.spec.crossings):
        check_size(layout.width, USUAL_FOLDS, layout.factors.values())


def absorb_hint(factor: FactorTerm) -> str:
    return f"take it out of the terms, and name it after a '|', as in y ~ x | {printable(show(factor.expression))}"


def check_made_dense(rows: int, columns: int) -> None:
    """Raise TooLarge if direct ridge would make too large a dense array, where the user holds none already."""
    if rows * columns > MAX_DENSIFIED_CELLS:
        raise TooLarge(
            f"The direct solver would make a dense array of {rows:,} rows and {columns:,} columns, over its limit of "
            f"{MAX_DENSIFIED_CELLS:,} cells. Give {option('solver', 'iterative')}, which keeps them sparse."
        )


def can_solve_directly(rows: int, columns: int) -> bool:
    """Whether direct ridge at one alpha takes a model of this size, whatever its columns are made from."""
    return columns <= MAX_COLUMNS or (rows <= MAX_COLUMNS and rows * columns <= MAX_DENSIFIED_CELLS)


def overflow_error(where: str = "") -> LeastwiseError:
    return LeastwiseError(f"A product of columns overflows{where}. Put the columns in smaller units.")


def check_iterative_size(columns: int) -> None:
    if columns > MAX_ITERATIVE_COLUMNS:
        raise LeastwiseError(
            f"The model expands to {columns:,} columns, over the limit of {MAX_ITERATIVE_COLUMNS:,}. "
            "Drop terms or rare columns, or merge rare levels."
        )


def check_factor(
    variable: FactorTerm, levels: Sequence[str], rows: int, where_is: Callable[[str], str] = lambda _: ""
) -> None:
    """Raise LeastwiseError if a column that was not declared by factor() looks like numbers, dates or an ID.

    `where_is` gives a level's first row.
    """
    if variable.is_explicit:
        return
    if variable.declared is None:
        _check_text(variable, levels, where_is)
    _check_identifier(variable, len(levels), rows)


def _check_text(variable: FactorTerm, levels: Sequence[str], where_is: Callable[[str], str]) -> None:
    name = variable.name
    remedy = f"If its values are categories, write factor({name})."
    cells = [level for level in levels[:_LEVELS_LOOKED_AT] if not spellings.is_missing(level)]
    numbers = [cell for cell in cells if _is_number(cell)]
    are_codes = len(numbers) == len(levels) and all(cell.isdigit() for cell in numbers)
    if len(numbers) > len(cells) / 2 and not are_codes:
        stray = next((level for level in levels if not _is_number(level)), levels[0])
        raise LeastwiseError(
            f"Column {quoted(name)} holds numbers as text: it has {quoted(stray)}{where_is(stray)}. "
            f"Correct such cells and convert the column to numbers. {remedy}"
        )
    if len(cells) > 1 and spellings.are_dates(cells):
        raise LeastwiseError(
            f"Column {quoted(name)} holds dates as text, such as {quoted(cells[0])}. Convert it to dates. {remedy}"
        )
    units = {spellings.unit(cell) for cell in cells}
    if len(cells) >= _FEWEST_WITH_A_UNIT and len(units) == 1 and None not in units:
        if str(units.pop()).startswith(":"):
            raise LeastwiseError(
                f"Column {quoted(name)} holds times of day or durations, such as {quoted(cells[0])}. "
                f"Convert them to hours or minutes. {remedy}"
            )
        raise LeastwiseError(
            f"Column {quoted(name)} holds numbers with a unit, such as {quoted(cells[0])}{where_is(cells[0])}. "
            f"Take the unit out of the cells. {remedy}"
        )


@lru_cache(maxsize=_LEVELS_LOOKED_AT)
def _is_number(level: str) -> bool:
    """Whether a level spells a number. Cached, since checking levels twice would be much of a small fit's time."""
    return bool(spellings.decimal_marks(level))


def _check_identifier(variable: FactorTerm, levels: int, rows: int) -> None:
    are_all_different = levels == rows and levels >= _FEWEST_ALL_DIFFERENT
    are_mostly_different = levels > _MOSTLY_DIFFERENT * rows and levels >= _FEWEST_MOSTLY_DIFFERENT
    if are_all_different or are_mostly_different:
        raise LeastwiseError(
            f"Column {quoted(variable.name)} has {levels:,} different values in {rows:,} usable rows, so it looks "
            f"like an ID. Leave it out, as in 'y ~ . - {variable.name}'; "
            f"to fit a level for each, write factor({variable.name})."
        )
