"""Plots of coefficients, of their paths and the prediction error along alpha, and of a simulation."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from leastwise.access import parts_of
from leastwise.core.coordinates import ONES
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import PlacedTerm, TermStructure, zero_or_one
from leastwise.design.terms.events import CohortTerm
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import LeastwiseError, counted, quoted
from leastwise.many.fits import Fits
from leastwise.model.covariance import refuse_level
from leastwise.model.fit import Fit
from leastwise.model.parts import FitParts
from leastwise.penalised.lasso.result import LassoFit
from leastwise.penalised.result import PenalisedFit
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.render.formats import number
from leastwise.report import printout
from leastwise.report.plots.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    SERIES,
    VERMILION,
    label_text,
    legend,
    prepare_axes,
    require_one_fit,
)
from leastwise.simulation import Simulation

_LEGEND_ROOM = 0.14  # of the height
_ROW_HEIGHT = 12  # in points
_FONT_SHARE = 0.75  # of a row's height
_MARGINS = 60  # points above and below the rows
_POINTS_AN_INCH = 72

_MANY_LINES = 50  # past which they are drawn as pixels
_FEW_ALPHAS = 20  # that get a marker each
_WIDE_RANGE = 20  # of errors, past which their scale is logarithmic


def coefficients(
    fit: Fit, *, level: float = 0.95, most: int | None = None, standardize: bool = True, ax: Axes | None = None
) -> Axes:
    """Plot the slopes of the strongest terms: with intervals for least squares, and beside least squares for ridge.

    A term is drawn whole or not at all. `most` limits the slopes; by default there are 20, or as many more as complete
    the last term, and a factor with over 30 dummies is left out. With `standardize`, a number's slope is the change in
    y for one standard deviation of it, so that they compare. A dummy's is always the change from 0 to 1.
    A coefficient that has no meaning by itself is not drawn, and one without a standard error has no bar.
    """
    require_one_fit(fit)
    description = fit.describe()
    parts = description.parts
    structure = TermStructure(parts.layout)
    columns = _chosen(parts, structure, most)
    shown = parts.positions(columns)
    deviations = _slope_scales(parts, structure)[columns] if standardize else np.full(len(columns), np.nan)
    is_standardized = ~np.isnan(deviations)
    sizes = np.where(printout.has_meaning(parts)[columns], np.where(is_standardized, deviations, 1.0), np.nan)
    terms = fit.terms
    names = [label_text(terms[k], 24) for k in shown]
    unit = "SD" if is_standardized.any() else "unit"
    if is_standardized.any() and not is_standardized.all():
        unit = "unit or SD"
        names = [
            f"{name} (per SD)" if is_per_sd else name for name, is_per_sd in zip(names, is_standardized, strict=True)
        ]

    slopes = len(terms) - 1 if fit.constant_term else len(terms)
    title = "Coefficients" if len(shown) == slopes else f"{len(shown)} of {slopes:,} coefficients"
    is_new_figure = ax is None
    ax = prepare_axes(ax, title, f"change in {label_text(fit.response, 20)} per {unit}", "")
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
    rival = description.reference_fit()
    if rival:
        ax.plot(rival.coef[shown] * sizes, heights, "x", color=VERMILION, markersize=5, label=rival.name)
        legend(ax, "upper center", columns=2)
        top += _LEGEND_ROOM * len(shown)
    ax.set_ylim(-len(shown) + 0.3, top)
    _name_rows(ax, names, may_grow=is_new_figure)
    return ax


def _chosen(parts: FitParts, structure: TermStructure, most: int | None) -> Ints:
    if most is not None and not (isinstance(most, Integral) and most > 0):
        raise LeastwiseError(f"most is {quoted(most)}. Give a whole number from 1, or None.")
    columns = printout.strongest_slopes(parts, structure, most)
    if not len(columns) and (terms := printout.slope_terms(parts, structure)):
        smallest = min(terms, key=lambda term: len(term.columns))
        count = len(smallest.columns)
        if isinstance(smallest.term, CohortTerm):
            raise LeastwiseError(
                f"{quoted(smallest.name)} has {counted(count, 'coefficient')}, one for each cohort in each period. "
                "For the effect in each period, use lw.plots.event."
            )
        raise LeastwiseError(
            f"{quoted(smallest.name)} has {counted(count, 'coefficient')}, and a term is drawn whole or not at all. "
            f"Give most={count}."
        )
    return columns


def _slope_scales(parts: FitParts, structure: TermStructure) -> Floats:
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


def _number_in(term: PlacedTerm, structure: TermStructure) -> int | None:
    """The column that a term's dummies multiply, if the model has it as a term of its own."""
    numbers = [variable for variable in term.variables if not isinstance(variable, FactorTerm)]
    for part in structure.lower_order_terms(term) if numbers else ():
        if not part.cells and len(part.columns) == 1 and part.contains(*numbers):
            return int(part.columns[0])
    return None


def _name_rows(ax: Axes, names: list[str], *, may_grow: bool) -> None:
    """Put the names on the y axis. The figure grows to hold them if it may, and otherwise the font shrinks."""
    figure = ax.figure
    rows = np.ptp(ax.get_ylim())
    if may_grow and isinstance(figure, Figure):
        figure.set_figheight(max(figure.get_figheight(), (rows * _ROW_HEIGHT + _MARGINS) / _POINTS_AN_INCH))
    room = ax.bbox.height / figure.dpi * _POINTS_AN_INCH / rows
    is_crowded = not may_grow and room < _ROW_HEIGHT
    ax.set_yticks(-np.arange(len(names)), names, fontsize=_FONT_SHARE * room if is_crowded else "small")


def _ridge(fit: Fit) -> RidgeFit:
    if not isinstance(fit, RidgeFit):
        raise _wrong_kind(fit, "a ridge fit. Make one with lw.ridge")
    return fit


def _wrong_kind(given: object, wanted: str) -> LeastwiseError:
    if isinstance(given, Fits):
        return LeastwiseError(f"This plot shows one model. Pick one of these, as in fits[{next(iter(given))!r}].")
    return LeastwiseError(f"This plot needs {wanted}.")


def _over_alpha(ax: Axes | None, title: str, y: str, alphas: Floats) -> tuple[Axes, Any]:
    """Axes with alpha on a log scale, and the indices of the positive alphas in increasing order."""
    ax = prepare_axes(ax, title, "alpha", y)
    ax.set_xscale("log")
    order = np.argsort(alphas)
    return ax, order[alphas[order] > 0]


def _mark_alpha(ax: Axes, alpha: float | None, label: str, colour: str, style: str) -> None:
    if alpha:
        ax.axvline(alpha, color=colour, linestyle=style, linewidth=1.3, label=f"{label}: {number(alpha, 3)}")


def ridge_path(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Plot the ridge trace: each standardised slope against alpha. The strongest are named."""
    return _path(_ridge(fit), ax)


def lasso_path(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Plot each standardised slope of a lasso or elastic net against alpha. They reach zero one after another."""
    if not isinstance(fit, LassoFit):
        raise _wrong_kind(fit, "a lasso fit. Make one with lw.lasso")
    return _path(fit, ax)


def _path(fit: PenalisedFit, ax: Axes | None) -> Axes:
    parts = parts_of(fit)
    path = parts.path()
    title = f"{fit.describe().NAME.capitalize()} path"
    ax, order = _over_alpha(ax, title, f"change in {label_text(fit.response, 20)} per SD", path.alphas)
    alphas = path.alphas[order]
    is_slope = path.columns != ONES
    columns = path.columns[is_slope]
    coef = (path.coef * parts.estimate.moments.sd[path.columns])[order][:, is_slope]
    ranked = np.argsort(-np.abs(np.nan_to_num(coef)).max(axis=0, initial=0.0), kind="stable")
    rest = [np.column_stack([alphas, coef[:, k]]) for k in ranked[len(SERIES) :]]
    ax.add_collection(LineCollection(rest, colors=GREY, linewidths=0.6, alpha=0.5, rasterized=len(rest) > _MANY_LINES))
    for k, colour in zip(ranked, SERIES, strict=False):
        # The space keeps Matplotlib from hiding a name that starts with an underscore.
        ax.plot(alphas, coef[:, k], color=colour, label=" " + label_text(parts.layout.names[columns[k]], 20))
    _mark_alpha(ax, fit.alpha, " alpha", INK, "--")
    legend(ax, "upper right")
    return ax


def cv_curve(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Plot held-out error, or GCV, against alpha, with a band of one standard error and both rules' alphas."""
    if not isinstance(fit, PenalisedFit):
        raise _wrong_kind(fit, "a ridge fit or a lasso fit. Make one with lw.ridge or lw.lasso")
    if fit.cv is None:
        raise LeastwiseError("This fit was given its alpha, so it has no cross-validation curve. Leave alpha out.")
    measure = "held-out mean squared error" if fit.is_held_out else "generalised cross-validation (GCV)"
    ax, order = _over_alpha(ax, "Choosing alpha", measure, fit.cv["alpha"])
    alphas, mse, se = (fit.cv[name][order] for name in ("alpha", "mse", "se"))
    ax.fill_between(alphas, mse - se, mse + se, color=BLUE, alpha=0.18, linewidth=0)
    marker = "o" if len(order) < _FEW_ALPHAS else ""
    ax.plot(alphas, mse, color=BLUE, marker=marker, markersize=4, label=f"{fit.describe().NAME} ± 1 SE")
    if np.isfinite(fit.ols_mse):
        ax.axhline(fit.ols_mse, color=GREY, linewidth=1, label="least squares")
    _mark_alpha(ax, fit.alpha_min, "least error", VERMILION, "--")
    _mark_alpha(ax, fit.alpha_1se, "one-SE rule", GREEN, ":")
    if len(mse) and np.nanmax(mse) > _WIDE_RANGE * np.nanmin(mse) > 0:
        ax.set_yscale("log")
        ax.set_ylim(bottom=0.5 * np.nanmin(mse))
    legend(ax)
    return ax


def bias_variance(fit: Fit, coef: Any = None, sigma2: float | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot squared bias, variance and total expected error against alpha. Arguments as for `fit.bias_variance`."""
    table = _ridge(fit).bias_variance(coef, sigma2)
    ax, order = _over_alpha(ax, "Bias against variance", "expected squared error", table["alpha"])
    series = (
        ("total", "total", INK, "-"),
        ("noise", "noise", GREY, ":"),
        ("bias2", "bias²", VERMILION, "-."),
        ("variance", "variance", BLUE, "-"),
    )
    for name, label, colour, style in series:
        ax.plot(table["alpha"][order], table[name][order], style, color=colour, label=label)
    _mark_alpha(ax, table.best_alpha, "least total", ORANGE, "--")
    top = 1.7 * table["total"][order[:1]].sum()  # the trade-off is at the foot of the bias curve
    if top > 0:
        ax.set_ylim(-0.02 * top, top)
    legend(ax, "upper left", columns=2)
    return ax


def sample_lines(simulation: Simulation, *, column: int = 0, most: int = 100, ax: Axes | None = None) -> Axes:
    """Plot the lines fitted to repeated samples, about the population's. Other columns are held at their means."""
    X = simulation.X
    if not 0 <= column < X.shape[1]:
        raise LeastwiseError(f"column is {column}. Give a position in X, from 0 to {X.shape[1] - 1}.")
    x = [X[:, column].min(), X[:, column].max()]
    ends = np.tile(np.append(1.0, X.mean(axis=0)), (2, 1))
    ends[:, column + 1] = x
    ax = prepare_axes(ax, "Lines from repeated samples", f"x{column + 1}", "y")
    lines = ax.plot(x, ends @ simulation.coefs[:most].T, color=BLUE, alpha=0.15, linewidth=0.8)
    lines[0].set(label=f"{len(lines)} samples", alpha=0.5)
    ax.plot(x, ends @ simulation.coef, color=INK, linewidth=2, label="population")
    ax.plot(x, ends @ simulation.coefs.mean(axis=0), "--", color=ORANGE, linewidth=2, label="average fit")
    legend(ax)
    return ax
