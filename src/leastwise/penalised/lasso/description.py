"""How the lasso and the elastic net describe themselves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.access import parts_of
from leastwise.core.coordinates import ONES
from leastwise.design.layout import TermStructure
from leastwise.errors import counted, in_syntax, listing, option
from leastwise.model.description import Plot, Shortlist
from leastwise.penalised.description import PenalisedDescription, about_unconverged, how_to_measure
from leastwise.penalised.lasso.result import LassoFit, LassoParts
from leastwise.render.formats import number

if TYPE_CHECKING:
    from leastwise.report.worked.sheet import Step


@dataclass(frozen=True, eq=False)
class LassoDescription(PenalisedDescription):
    """What the printout, the report and the other views say of a lasso fit."""

    fit: LassoFit

    NAME = "lasso"
    SUBJECT = "the lasso"
    FUNCTION = "lw.lasso"

    @property
    def parts(self) -> LassoParts:
        return parts_of(self.fit)

    @property
    def verdict(self) -> str:
        parts = self.parts
        if not parts.estimate.is_wide or parts.counts.used <= parts.layout.width:
            return super().verdict
        sentence = "There is no verdict, since least squares is not fitted beside the lasso on so many columns."
        if not self.fit.is_held_out:
            return f"{sentence} {how_to_measure('the error')}"
        return self._with_warning_of_neighbours(sentence)

    def _method_keywords(self) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        if self.fit.l1_ratio != 1:
            keywords["l1_ratio"] = self.fit.l1_ratio
        if self.fit.positive:
            keywords["positive"] = True
        return keywords

    def shortlist(self, limit: int) -> Shortlist | None:
        """The kept columns to show, the strongest if over `limit`. None if the model is small enough to show whole."""
        parts = self.parts
        width = parts.layout.width
        if width <= limit and not any(term.is_large for term in TermStructure(parts.layout).terms):
            return None
        kept = parts.kept_columns
        strength = np.abs(parts.estimate.coef[kept]) * parts.estimate.moments.sd[kept]
        shown = np.sort(kept[np.argsort(-strength, kind="stable")[:limit]])
        hidden = []
        if len(shown) < len(kept):
            hidden.append(counted(len(kept) - len(shown), "weaker term"))
        if len(kept) < width:
            hidden.append(f"{counted(width - len(kept), 'term')} that it did not keep")
        whole = in_syntax(python="fit.table()", command="--json")
        omissions = [f"Not shown: {' and '.join(hidden)}; {whole} has them all."] if hidden else []
        return Shortlist(np.append(ONES, shown) if parts.has_intercept else shown, omissions)

    def _size_figures(self) -> dict[str, float]:
        return {"terms kept": len(self.parts.kept_columns)}

    def method_lines(self) -> Iterator[str]:
        if self.fit.alpha and self.parts.layout.width:
            yield self._what_it_kept()
        yield from super().method_lines()

    def _scope(self) -> str:
        scope = super()._scope()
        return f"{scope}, and no penalised coefficient may be negative" if self.fit.positive else scope

    def _what_it_kept(self) -> str:
        parts = self.parts
        kept = self.fit.kept
        subject = self.SUBJECT.capitalize()
        width = parts.layout.width
        if not kept:
            return f"{subject} kept no term."
        if len(kept) == width:
            return f"{subject} kept every term."
        count = f"{subject} kept {len(kept):,} of the {counted(width, 'term')}"
        return f"{count}." if len(kept) > self.MOST_COLUMNS else f"{count}: {listing(kept, self.MOST_COLUMNS)}."

    @property
    def _has_penalised_slopes(self) -> bool:
        return bool(np.any(self.parts.solution.kkt_gradient))

    def _grid_notes(self) -> Iterator[str]:
        yield from super()._grid_notes()
        curve = self._selection.search_curve
        if curve is None:
            return
        if self.fit.is_held_out:
            yield from about_unconverged("search", curve.alphas[np.isnan(curve.mse) & (curve.alphas > 0)])
        if self._selection.is_default_grid and curve.is_still_falling and not self.parts.is_perfect:
            yield (
                f"The error was still falling at the least alpha tried, {number(curve.alphas[0])}. "
                f"Give {option('alpha')} a list of lower values."
            )

    @property
    def about_collinearity(self) -> str:
        return "among collinear terms the penalty decides which are kept, and others might predict as well"

    def conclusions(self) -> Iterator[str]:
        if self.fit.alpha and self.parts.layout.width:
            yield self._what_it_kept()
        yield from super().conclusions()

    def slope_caveats(self) -> Iterator[str]:
        if self.fit.alpha:
            yield (
                "These slopes are shrunk by the penalty. A term that was set to zero may still matter, since a "
                "related one can stand for it, and other rows might keep other terms."
            )
        yield from super().slope_caveats()

    def slope_plots(self) -> Iterator[Plot]:
        from leastwise.report.plots import coefficients as plots

        yield from super().slope_plots()
        if len(self.parts.solution.alphas) > 1:
            yield Plot("A larger penalty sets more of the slopes to zero.", partial(plots.lasso_path, self.fit))

    def worked_steps(self) -> Iterable[Step]:
        from leastwise.penalised.lasso import worked
        from leastwise.report.worked import steps

        return [
            steps.matrices,
            partial(worked.penalty, fit=self.fit),
            partial(worked.solution, fit=self.fit),
            steps.residuals,
            partial(worked.optimality, fit=self.fit),
        ]


@dataclass(frozen=True, eq=False)
class ElasticNetDescription(LassoDescription):
    """The description of a fit whose l1_ratio is below 1."""

    NAME = "elastic net"
    SUBJECT = "the elastic net"

    def _size_figures(self) -> dict[str, float]:
        return {"l1_ratio": self.fit.l1_ratio} | super()._size_figures()

    @property
    def variant(self) -> str:
        return f"{super().variant}, l1_ratio = {self.fit.l1_ratio:.6g}"

    def settings(self) -> dict[str, str]:
        return super().settings() | {"l1_ratio": number(self.fit.l1_ratio)}
