"""The coefficients of any fit."""

from __future__ import annotations

from numbers import Integral

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leastwise.core.jit import Floats, Ints
from leastwise.design.structure import PlacedTerm, Structure, zero_or_one
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import LeastwiseError, counted, quoted
from leastwise.model.distributions import refuse_level
from leastwise.model.fit import Fit
from leastwise.model.parts import FitParts
from leastwise.report import printout
from leastwise.report.plots.arguments import require_one_fit
from leastwise.report.plots.style import BLUE, INK, VERMILION, legend, prepared, text

_LEGEND_ROOM = 0.14  # of the height
_ROW_HEIGHT = 12  # points, of which a name takes
_LETTERS = 0.75  # this share
_MARGINS = 60  # points above and below the rows
_POINTS_AN_INCH = 72


def coefficients(
    fit: Fit, *, level: float = 0.95, most: int | None = None, standardize: bool = True, ax: Axes | None = None
) -> Axes:
    """The slopes of the strongest terms: with intervals for least squares, and beside least squares for ridge.

    A term is drawn whole or not at all. `most` limits the slopes; by default there are 20, or as many more as complete
    the last term, and a factor with over 30 dummies is left out. With `standardize`, a number's slope is the change in
    y for one standard deviation of it, so that they compare. A dummy's is always the change from 0 to 1.
    A coefficient that has no meaning by itself is not drawn, and one without a standard error has no bar.
    """
    require_one_fit(fit)
    description = fit.describe()
    parts = description.parts
    structure = Structure(parts.layout)
    columns = _chosen(parts, structure, most)
    shown = parts.positions(columns)
    deviations = _deviations(parts, structure)[columns] if standardize else np.full(len(columns), np.nan)
    is_standardized = ~np.isnan(deviations)
    sizes = np.where(printout.has_meaning(parts)[columns], np.where(is_standardized, deviations, 1.0), np.nan)
    terms = fit.terms
    names = [text(terms[k], 24) for k in shown]
    unit = "SD" if is_standardized.any() else "unit"
    if is_standardized.any() and not is_standardized.all():
        unit = "unit or SD"
        names = [f"{name} (per SD)" if is_so else name for name, is_so in zip(names, is_standardized, strict=True)]

    slopes = len(terms) - 1 if fit.constant_term else len(terms)
    title = "Coefficients" if len(shown) == slopes else f"{len(shown)} of {slopes:,} coefficients"
    is_own_figure = ax is None
    ax = prepared(ax, title, f"change in {text(fit.response, 20)} per {unit}", "")
    heights = -np.arange(len(shown))
    ax.axvline(0, color=INK, linewidth=0.8)
    bounds = description.intervals(level)
    if bounds is None:
        refuse_level(level)
    else:
        lower, upper = (bounds[side][shown] * sizes for side in ("lower", "upper"))
        has_bar = np.isfinite(lower) & np.isfinite(upper)
        ax.hlines(heights[has_bar], lower[has_bar], upper[has_bar], color=BLUE, linewidth=2)
        if has_bar.any():
            ax.set_xlabel(f"{ax.get_xlabel()}\n{100 * level:g}% interval")
    ax.plot(fit.coef[shown] * sizes, heights, "o", color=BLUE, markersize=5, label=description.NAME, zorder=3)
    top = 0.7
    rival = description.rival()
    if rival:
        ax.plot(rival.coef[shown] * sizes, heights, "x", color=VERMILION, markersize=5, label=rival.name)
        legend(ax, "upper center", columns=2)
        top += _LEGEND_ROOM * len(shown)
    ax.set_ylim(-len(shown) + 0.3, top)
    _name_rows(ax, names, may_grow=is_own_figure)
    return ax


def _chosen(parts: FitParts, structure: Structure, most: int | None) -> Ints:
    if most is not None and not (isinstance(most, Integral) and most > 0):
        raise LeastwiseError(f"most is {quoted(most)}. Give a whole number from 1, or None.")
    columns = printout.strongest(parts, structure, most)
    if not len(columns) and (terms := printout.slope_terms(parts, structure)):
        smallest = min(terms, key=lambda term: len(term.columns))
        count = len(smallest.columns)
        raise LeastwiseError(
            f"{quoted(smallest.name)} has {counted(count, 'coefficient')}, and a term is drawn whole or not at all. "
            f"Give most={count}."
        )
    return columns


def _deviations(parts: FitParts, structure: Structure) -> Floats:
    """For each column of [1 X y], the standard deviation that its slope is shown for; NaN to show it as it is.

    That of a dummy tells only how common its level is, so all the columns of a term with a factor get the same.
    """
    moments = parts.estimate.moments
    deviations = np.where(zero_or_one(moments), np.nan, moments.sd)
    for term in structure.terms:
        if term.cells:
            number = _number_in(term, structure)
            deviations[term.columns] = np.nan if number is None else deviations[number]
    return deviations


def _number_in(term: PlacedTerm, structure: Structure) -> int | None:
    """The column that a term's dummies multiply, if the model has it as a term of its own."""
    numbers = [variable for variable in term.variables if not isinstance(variable, FactorTerm)]
    for part in structure.parts(term) if numbers else ():
        if not part.cells and len(part.columns) == 1 and part.holds(*numbers):
            return int(part.columns[0])
    return None


def _name_rows(ax: Axes, names: list[str], *, may_grow: bool) -> None:
    """The figure grows to hold them, or else their letters shrink."""
    figure = ax.figure
    rows = np.ptp(ax.get_ylim())
    if may_grow and isinstance(figure, Figure):
        figure.set_figheight(max(figure.get_figheight(), (rows * _ROW_HEIGHT + _MARGINS) / _POINTS_AN_INCH))
    room = ax.bbox.height / figure.dpi * _POINTS_AN_INCH / rows
    is_crowded = not may_grow and room < _ROW_HEIGHT
    ax.set_yticks(-np.arange(len(names)), names, fontsize=_LETTERS * room if is_crowded else "small")
