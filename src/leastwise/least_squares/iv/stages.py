"""Two-stage least squares from the factored Gram of [1 W Z X y].

With T G T' = diag(d), the rows of A = T^-1 diag(d)^1/2 are the columns in orthonormal coordinates, one for each
column's remainder. The projection of X on [1 W Z] keeps just the leading coordinates. So A gives the Gram of any stage
in double-double, and that is factored as any other is. The estimate is b = (P'P)^-1 P'y for P = [1 W projected X],
and its residuals are the structural ones, y - [1 W X] b.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np

from leastwise.caching import cached_property
from leastwise.core import solve
from leastwise.core.coordinates import PREDICTORS, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import NormalEquations
from leastwise.core.row_statistics import LinearMap
from leastwise.errors import LeastwiseError, counted, listing, quoted
from leastwise.estimation.estimate import Estimate
from leastwise.estimation.least_squares import LeastSquares, estimate_of
from leastwise.least_squares.iv.terms import ENDOGENOUS, EXOGENOUS, INSTRUMENT, IVTerms

_REBUILT_NOISE = 16 * EXACT_NOISE  # of a Gram that is multiplied out from its factor


@dataclass(frozen=True, eq=False, kw_only=True)
class StageOnRows(Estimate):
    """A stage as a covariance needs it: its whitened regressors and its `residual`, as combinations of all columns."""

    regressors: DD
    residual: DD

    @cached_property
    def whitener(self) -> DD:
        return self.regressors

    @cached_property
    def residual_map(self) -> LinearMap:
        return LinearMap.of(self.residual[None])


@dataclass(frozen=True, eq=False)
class Stages:
    """The regressions among [1 W Z X y] and the `projected` columns of X, which are numbered after y."""

    terms: IVTerms
    fitted: LeastSquares

    @cached_property
    def exogenous(self) -> Ints:
        return self.terms.columns(EXOGENOUS)

    @cached_property
    def endogenous(self) -> Ints:
        return self.terms.columns(ENDOGENOUS)

    @cached_property
    def every_instrument(self) -> Ints:
        """The columns [1 W Z]."""
        return self.terms.columns(EXOGENOUS, INSTRUMENT)

    @cached_property
    def excluded(self) -> Ints:
        """The columns of Z that are not aliased."""
        instruments = self.terms.columns(INSTRUMENT)
        return instruments[self.fitted.estimate.factor.kept[instruments]]

    @property
    def response(self) -> int:
        return self.terms.layout.width + 1

    @cached_property
    def projected(self) -> Ints:
        return self.response + 1 + np.arange(len(self.endogenous))

    @cached_property
    def root(self) -> DD:
        """The Cholesky factor A of the Gram, (m, m), from T by forward substitution."""
        factor = self.fitted.estimate.factor
        inverse = DD.of(np.eye(len(factor.pivots)))
        for k in range(1, len(factor.pivots)):
            inverse[k, :k] = -(factor.basis[k : k + 1, :k] @ inverse[:k, :k])[0]
        return inverse * np.sqrt(factor.pivots)

    def components(self, combination: DD) -> Floats:
        """A combination of the columns in the orthonormal coordinates, (m,)."""
        return np.asarray((combination[None] @ self.root).hi[0])

    @cached_property
    def _originals(self) -> Ints:
        """For each column, itself or the one that it is the projection of."""
        return np.append(np.arange(self.response + 1), self.endogenous)

    @cached_property
    def _equations(self) -> NormalEquations:
        estimate = self.fitted.estimate
        originals = self._originals
        root = self.root[originals]
        root[self.response + 1 :, len(self.every_instrument) :] = DD.of(0.0)
        products = root @ root.T
        gram = self.fitted.grams.total
        as_read = solve.normal_equations(gram, estimate.moments, estimate.epsilons, intercept=True, centred=True)
        skip = np.zeros(len(originals), np.bool_)
        skip[self.every_instrument] = ~estimate.factor.kept[self.every_instrument]
        return NormalEquations(
            coordinates=estimate.coordinates.take(originals),
            products=products,
            error=np.sqrt(_REBUILT_NOISE * products.hi.diagonal()[originals]),
            rounding=as_read.rounding[originals],
            skip=skip,
            is_exact=True,
        )

    def regression(self, *columns: Ints | int) -> Estimate:
        """Least squares of the last of these columns on the others, of which the first is the ones."""
        chosen = np.hstack(columns)
        every = self._equations
        problem = NormalEquations(
            coordinates=every.coordinates.take(chosen),
            products=every.products[np.ix_(chosen, chosen)].lower(),
            error=every.error[chosen],
            rounding=every.rounding[chosen],
            skip=every.skip[chosen],
            is_exact=True,
        )
        full = self.fitted.estimate
        originals = self._originals[chosen]
        moments = full.moments.take(originals)
        estimate = estimate_of(solve.solve(problem).ldl, self.fitted.grams, moments)
        with_effects = float((moments.sd[RESPONSE] * problem.coordinates.residual_scale) ** 2 * moments.weight)
        return replace(
            estimate,
            epsilons=full.epsilons[originals],
            rank=estimate.rank + full.absorbed_rank,
            absorbed_rank=full.absorbed_rank,
            tss=with_effects if full.absorbed_rank else estimate.tss,
        )

    @cached_property
    def first(self) -> list[Estimate]:
        """The regression of each column of X on [1 W Z]."""
        return [self.regression(self.every_instrument, column) for column in self.endogenous.tolist()]

    def _spread(self, rows: DD, columns: Ints) -> DD:
        """Combinations of these `columns`, as combinations of [1 W Z X y]."""
        is_read = columns <= self.response
        spread = DD.of(np.zeros((len(rows.hi), self.response + 1)))
        spread[:, columns[is_read]] = rows[:, is_read]
        if not is_read.all():
            slopes = DD.vstack([each.slopes for each in self.first])
            spread[:, self.every_instrument] = spread[:, self.every_instrument] + rows[:, ~is_read] @ slopes
        return spread

    def residual_of(self, estimate: Estimate, *columns: Ints | int) -> DD:
        """The combination that is the last of these columns, less the estimate's slopes times the others."""
        return self._spread(estimate.factor.basis[RESPONSE:], np.hstack(columns))[0]

    def rss_of(self, residual: DD) -> float:
        return float(np.square(self.components(residual)).sum())

    def on_rows(self, estimate: Estimate, regressors: Ints, residual: DD) -> StageOnRows:
        """The estimate on these `regressors`, with any `residual`."""
        full = self.fitted.estimate
        common = {field.name: getattr(full, field.name) for field in fields(full)}
        common.update(rank=estimate.rank, rss=self.rss_of(residual))
        return StageOnRows(
            **common,
            regressors=self._spread(estimate.whitener, regressors)[:, PREDICTORS],
            residual=residual,
        )

    def second(self) -> tuple[Estimate, DD]:
        """The two-stage estimate, and its residual. It raises LeastwiseError unless the model is identified."""
        estimate = self.regression(self.exogenous, self.projected, self.response)
        self._require_identified(estimate)
        residual = self.residual_of(estimate, self.exogenous, self.endogenous, self.response)
        return replace(estimate, rss=self.rss_of(residual)), residual

    def _require_identified(self, second: Estimate) -> None:
        """Check that X varies, the order condition and the rank condition, and that the first stage has residuals."""
        names = self.terms.layout.names
        count = len(self.endogenous)
        if not count:
            raise LeastwiseError(f"{quoted(self.terms.formula.endogenous)} has one level, so it has no effect to find.")
        if self.first[0].df_resid < 1:
            raise LeastwiseError(
                f"With {counted(second.n, 'row')}, the instruments and controls fit any column exactly, so nothing is "
                "instrumented. Give more rows, or fewer terms."
            )
        is_lost = ~second.factor.kept[-count:]
        if not is_lost.any():
            return
        others = "the controls" + (" and the fixed effects" if second.absorbed_rank else "")
        ordinary = self.regression(self.exogenous, self.endogenous, self.response)
        if len(aliased := self.endogenous[~ordinary.factor.kept[-count:]]):
            raise LeastwiseError(
                f"{quoted(names[aliased[0]])} is constant, or is determined by {others} and any endogenous terms "
                "before it, so no instrument can find its effect. Leave out one or the other."
            )
        if len(self.excluded) < count:
            idle = [names[k] for k in np.setdiff1d(self.terms.columns(INSTRUMENT), self.excluded)]
            cause = f" That leaves out {listing(idle)}, which {others} or the other instruments determine."
            raise LeastwiseError(
                f"There are too few instruments: {len(self.excluded)} for {counted(count, 'endogenous column')} "
                f"({listing(names[k] for k in self.endogenous)}).{cause if idle else ''} Give at least one for each."
            )
        raise LeastwiseError(
            f"The instruments predict nothing of {quoted(names[self.endogenous[is_lost][0]])} beyond what {others} and "
            "any endogenous terms before it do, so the rank condition fails. Give an instrument that moves it."
        )
