"""Plots of coefficients, and of how they and the error move with alpha."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from leastwise.core.jit import Floats
from leastwise.design.structure import Structure
from leastwise.errors import LeastwiseError
from leastwise.present import selection
from leastwise.present.plots.style import BLUE, GREEN, GREY, INK, ORANGE, SERIES, VERMILION, legend, prepared, text
from leastwise.results.fit import Fit
from leastwise.results.markup import number
from leastwise.results.ols import OLSFit
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit

if TYPE_CHECKING:
    from leastwise.simulation import Simulation


def _ridge(fit: Fit) -> RidgeFit:
    if not isinstance(fit, RidgeFit):
        raise LeastwiseError("This plot needs a ridge fit. Make one with lw.ridge.")
    return fit


def _over_alpha(ax: Axes | None, title: str, y: str, alphas: Floats) -> tuple[Axes, Any]:
    """Axes on a log scale, and the positive alphas in order."""
    ax = prepared(ax, title, "alpha", y)
    ax.set_xscale("log")
    order = np.argsort(alphas)
    return ax, order[alphas[order] > 0]


def _mark(ax: Axes, alpha: float | None, label: str, colour: str, style: str) -> None:
    if alpha:
        ax.axvline(alpha, color=colour, linestyle=style, linewidth=1.3, label=f"{label}: {number(alpha, 3)}")


def coefficients(
    fit: Fit, *, level: float = 0.95, most: int = 20, standardize: bool = True, ax: Axes | None = None
) -> Axes:
    """The `most` strongest slopes: with intervals for least squares, and beside least squares for ridge.

    With `standardize`, each is the change in y for one standard deviation of its term, so that they compare.
    Large factors are left out, and so are coefficients that have no meaning by themselves.
    """
    columns = selection.strongest(fit, Structure(parts_of(fit).layout), most)
    shown = selection.positions(fit, columns)
    sizes = parts_of(fit).estimate.moments.sd[columns] if standardize else 1.0
    slopes = len(fit.terms) - 1 if fit.constant_term else len(fit.terms)
    places = -np.arange(len(shown))
    title = "Coefficients" if len(shown) == slopes else f"{len(shown)} of {slopes:,} coefficients"
    ax = prepared(ax, title, f"change in {text(fit.response, 20)} per {'SD' if standardize else 'unit'}", "")
    ax.axvline(0, color=INK, linewidth=0.8)
    if isinstance(fit, OLSFit):
        bounds = fit.confint(level)
        ax.hlines(places, bounds["lower"][shown] * sizes, bounds["upper"][shown] * sizes, color=BLUE, linewidth=2)
        ax.set_xlabel(f"{ax.get_xlabel()}, {100 * level:g}% interval")
    ax.plot(fit.coef[shown] * sizes, places, "o", color=BLUE, markersize=5, label="ridge", zorder=3)
    if isinstance(fit, RidgeFit) and fit.ols_coef is not None:
        ax.plot(fit.ols_coef[shown] * sizes, places, "x", color=VERMILION, markersize=5, label="least squares")
        legend(ax, "upper center", columns=2)
    terms = fit.terms
    ax.set_yticks(places, [text(terms[k], 24) for k in shown], fontsize="small")
    ax.set_ylim(-len(shown) + 0.3, 0.7 + 0.14 * len(shown) * bool(ax.get_legend()))
    return ax


def ridge_path(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Each standardised slope against alpha. The strongest are named."""
    fit = _ridge(fit)
    columns, coef = fit.path_columns()
    alphas, names = fit.path["alpha"], parts_of(fit).layout.names[1:]
    ax, order = _over_alpha(ax, "Ridge path", f"change in {text(fit.response, 20)} per SD", alphas)
    columns, coef = columns[columns > 0], (coef * parts_of(fit).estimate.moments.sd[columns])[order][:, columns > 0]
    ranked = np.argsort(-np.abs(coef).max(axis=0, initial=0.0), kind="stable")
    rest = [np.column_stack([alphas[order], coef[:, k]]) for k in ranked[len(SERIES) - 1 :]]
    ax.add_collection(LineCollection(rest, colors=GREY, linewidths=0.6, alpha=0.5, rasterized=len(rest) > 50))
    for k, colour in zip(ranked, SERIES[:-1], strict=False):
        ax.plot(
            alphas[order], coef[:, k], color=colour, label=" " + text(names[columns[k] - 1], 20)
        )  # a leading _ would hide it
    _mark(ax, fit.alpha, " alpha", INK, "--")
    legend(ax, "upper right")
    return ax


def cv_curve(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Held-out error, or GCV, against alpha, within one standard error, with the alphas of both rules."""
    fit = _ridge(fit)
    if fit.cv is None:
        raise LeastwiseError("This fit was given its alpha, so it has no cross-validation curve. Leave alpha out.")
    measure = "held-out mean squared error" if fit.is_held_out else "generalised cross-validation (GCV)"
    ax, order = _over_alpha(ax, "Choosing alpha", measure, fit.cv["alpha"])
    alphas, mse, se = (fit.cv[name][order] for name in ("alpha", "mse", "se"))
    ax.fill_between(alphas, mse - se, mse + se, color=BLUE, alpha=0.18, linewidth=0)
    ax.plot(alphas, mse, color=BLUE, marker="o" if len(order) < 20 else "", markersize=4, label="ridge ± 1 SE")
    if np.isfinite(fit.ols_mse):
        ax.axhline(fit.ols_mse, color=GREY, linewidth=1, label="least squares")
    _mark(ax, fit.alpha_min, "least error", VERMILION, "--")
    _mark(ax, fit.alpha_1se, "one-SE rule", GREEN, ":")
    if len(mse) and np.nanmax(mse) > 20 * np.nanmin(mse) > 0:
        ax.set_yscale("log")
        ax.set_ylim(bottom=0.5 * np.nanmin(mse))
    legend(ax)
    return ax


def bias_variance(fit: Fit, coef: Any = None, sigma2: float | None = None, *, ax: Axes | None = None) -> Axes:
    """Squared bias, variance and total expected error against alpha. Arguments as for `fit.bias_variance`."""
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
    _mark(ax, table.best_alpha, "least total", ORANGE, "--")
    if (top := 1.7 * table["total"][order[:1]].sum()) > 0:  # the trade-off is at the foot of the bias curve
        ax.set_ylim(-0.02 * top, top)
    legend(ax, "upper left", columns=2)
    return ax


def sample_lines(simulation: Simulation, *, column: int = 0, most: int = 100, ax: Axes | None = None) -> Axes:
    """The lines fitted to repeated samples, about the population's. Other columns are held at their means."""
    if not 0 <= column < simulation.X.shape[1]:
        raise LeastwiseError(f"column is {column}. Give a position in X, from 0 to {simulation.X.shape[1] - 1}.")
    ends = np.tile(np.append(1.0, simulation.X.mean(axis=0)), (2, 1))
    x = ends[:, column + 1] = simulation.X[:, column].min(), simulation.X[:, column].max()
    ax = prepared(ax, "Lines from repeated samples", f"x{column + 1}", "y")
    lines = ax.plot(x, ends @ simulation.coefs[:most].T, color=BLUE, alpha=0.15, linewidth=0.8)
    lines[0].set(label=f"{len(lines)} samples", alpha=0.5)
    ax.plot(x, ends @ simulation.coef, color=INK, linewidth=2, label="population")
    ax.plot(x, ends @ simulation.coefs.mean(axis=0), "--", color=ORANGE, linewidth=2, label="average fit")
    legend(ax)
    return ax
