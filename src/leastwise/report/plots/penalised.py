"""How a penalised fit's coefficients and error move with alpha."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from leastwise.access import parts_of
from leastwise.core.jit import Floats
from leastwise.core.numbering import ONES
from leastwise.errors import LeastwiseError
from leastwise.many.fits import Fits
from leastwise.model.fit import Fit
from leastwise.penalised.lasso.result import LassoFit
from leastwise.penalised.result import PenalisedFit
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.render.markup import number
from leastwise.report.plots.style import BLUE, GREEN, GREY, INK, ORANGE, SERIES, VERMILION, legend, prepared, text

_MANY_LINES = 50  # past which they are drawn as pixels
_FEW_ALPHAS = 20  # that get a marker each
_WIDE_RANGE = 20  # of errors, past which their scale is logarithmic


def _ridge(fit: Fit) -> RidgeFit:
    if not isinstance(fit, RidgeFit):
        raise _wrong_kind(fit, "a ridge fit. Make one with lw.ridge")
    return fit


def _wrong_kind(given: object, wanted: str) -> LeastwiseError:
    if isinstance(given, Fits):
        return LeastwiseError(f"This plot shows one model. Pick one of these, as in fits[{next(iter(given))!r}].")
    return LeastwiseError(f"This plot needs {wanted}.")


def _over_alpha(ax: Axes | None, title: str, y: str, alphas: Floats) -> tuple[Axes, Any]:
    """Axes on a log scale, and the positive alphas in order."""
    ax = prepared(ax, title, "alpha", y)
    ax.set_xscale("log")
    order = np.argsort(alphas)
    return ax, order[alphas[order] > 0]


def _mark(ax: Axes, alpha: float | None, label: str, colour: str, style: str) -> None:
    if alpha:
        ax.axvline(alpha, color=colour, linestyle=style, linewidth=1.3, label=f"{label}: {number(alpha, 3)}")


def ridge_path(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Each standardised slope against alpha. The strongest are named."""
    return _path(_ridge(fit), ax)


def lasso_path(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The same for the lasso or the elastic net, whose slopes reach zero one after another."""
    if not isinstance(fit, LassoFit):
        raise _wrong_kind(fit, "a lasso fit. Make one with lw.lasso")
    return _path(fit, ax)


def _path(fit: PenalisedFit, ax: Axes | None) -> Axes:
    parts = parts_of(fit)
    path = parts.path()
    title = f"{fit.describe().NAME.capitalize()} path"
    ax, order = _over_alpha(ax, title, f"change in {text(fit.response, 20)} per SD", path.alphas)
    alphas = path.alphas[order]
    is_slope = path.columns != ONES
    columns = path.columns[is_slope]
    coef = (path.coef * parts.estimate.moments.sd[path.columns])[order][:, is_slope]
    ranked = np.argsort(-np.abs(np.nan_to_num(coef)).max(axis=0, initial=0.0), kind="stable")
    rest = [np.column_stack([alphas, coef[:, k]]) for k in ranked[len(SERIES) :]]
    ax.add_collection(LineCollection(rest, colors=GREY, linewidths=0.6, alpha=0.5, rasterized=len(rest) > _MANY_LINES))
    for k, colour in zip(ranked, SERIES, strict=False):
        # The space keeps Matplotlib from hiding a name that starts with an underscore.
        ax.plot(alphas, coef[:, k], color=colour, label=" " + text(parts.layout.names[columns[k]], 20))
    _mark(ax, fit.alpha, " alpha", INK, "--")
    legend(ax, "upper right")
    return ax


def cv_curve(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Held-out error, or GCV, against alpha, within one standard error, with the alphas of both rules."""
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
    _mark(ax, fit.alpha_min, "least error", VERMILION, "--")
    _mark(ax, fit.alpha_1se, "one-SE rule", GREEN, ":")
    if len(mse) and np.nanmax(mse) > _WIDE_RANGE * np.nanmin(mse) > 0:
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
    top = 1.7 * table["total"][order[:1]].sum()  # the trade-off is at the foot of the bias curve
    if top > 0:
        ax.set_ylim(-0.02 * top, top)
    legend(ax, "upper left", columns=2)
    return ax
