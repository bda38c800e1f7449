"""A least squares fit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Floats, Ints
from leastwise.design.structure import Structure
from leastwise.errors import LeastwiseError, listing, one_of
from leastwise.estimators.validation.schemes import LeaveOneOut
from leastwise.inference.covariances.classical import KnownVariance
from leastwise.inference.covariances.sandwich import Sandwich
from leastwise.inference.distributions import critical, two_sided
from leastwise.inference.hypothesis import restriction
from leastwise.inference.ols import OLSParts
from leastwise.inference.vif import variance_inflation
from leastwise.inference.wald import Test, Wald
from leastwise.results.conditions import about_test
from leastwise.results.fit import Fit
from leastwise.results.markup import p_value
from leastwise.results.table import Table, read_only


@dataclass(frozen=True, eq=False, repr=False)
class OLSFit(Fit):
    """What `leastwise.ols` returns. Arrays are in the order of `terms`."""

    _parts: OLSParts

    _PUBLIC = (
        "se",
        "t",
        "p",
        "vcov",
        "cov",
        "df_resid",
        "sigma",
        "adj_r2",
        "f",
        "f_p",
        "aliased",
        "loglik",
        "aic",
        "bic",
        "mse",
        "error_method",
    )

    @cached_property
    def _wald(self) -> Wald:
        confounded = [k for k, name in enumerate(self._names) if name in self.confounded] if self.confounded else []
        return Wald(self._parts.covariance, tuple(confounded))

    @property
    def sigma2(self) -> float | None:
        """The error variance, if it was given as known."""
        return self._parts.covariance.sigma2 if isinstance(self._parts.covariance, KnownVariance) else None

    @property
    def robust(self) -> Sandwich | None:
        """The covariance, if it is a robust one."""
        return self._parts.covariance if isinstance(self._parts.covariance, Sandwich) else None

    @cached_property
    def _errors(self) -> Floats:
        errors = self._parts.covariance.standard_errors()
        errors[list(self._wald.confounded)] = np.nan
        return errors

    @property
    def cov(self) -> str:
        """The kind of standard errors: "classical", or "HC0" to "HC3"."""
        return self._parts.covariance.name

    @property
    def se(self) -> Floats:
        """The standard errors."""
        return self._by_term(self._errors)

    @property
    def t(self) -> Floats:
        """coef / se: a z value if `sigma2` was given."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.coef / self.se * (math.nan if self._parts.estimate.is_constant else 1.0)

    @property
    def p(self) -> Floats:
        """Two-sided p-values for each coefficient being zero."""
        return np.asarray(two_sided(self.t, self._parts.covariance.df))

    @cached_property
    def vcov(self) -> Floats:
        """The coefficients' covariance matrix."""
        start = int(not self.has_intercept)
        return read_only(self._parts.covariance.matrix(self._errors)[start:, start:])

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom: n less the coefficients estimated."""
        return round(self._parts.estimate.df_resid)

    @property
    def sigma(self) -> float:
        """The residual standard error, sqrt(rss / df_resid)."""
        return math.sqrt(self._parts.estimate.variance) / self._parts.estimate.coordinates.residual_scale

    @property
    def r2(self) -> float:
        """R-squared, 1 - rss / tss. NaN if y is constant."""
        if self._parts.estimate.is_constant:
            return math.nan
        if self._constant_column:
            return max(super().r2, 0.0)
        effects = self._parts.covariance.ldl.effects[1:]
        return float(effects @ effects) / self._parts.estimate.tss

    @property
    def adj_r2(self) -> float:
        """R-squared adjusted for the number of terms."""
        if not self.df_resid:
            return math.nan
        df_total = self.n - 1 if self.constant_term else self.n
        return 1 - (1 - self.r2) * df_total / self.df_resid

    @cached_property
    def overall(self) -> Test:
        """The test that every coefficient but that of the `constant_term` is zero."""
        slopes = np.arange(1, len(self._names))
        if self._constant_column:
            return self._wald.test_columns(slopes[slopes != self._constant_column], slopes[:0])
        return self._wald.test_effects(slopes)

    @property
    def f(self) -> float:
        """The F statistic of `overall`; Wald's, under robust errors."""
        return self.overall.f

    @property
    def f_p(self) -> float:
        """The p-value of `f`."""
        return self.overall.p

    @property
    def aliased(self) -> list[str]:
        """The terms that the earlier ones already span, and that therefore have no estimate."""
        return [name for name, value in zip(self.terms, self.coef, strict=True) if math.isnan(value)]

    @property
    def loglik(self) -> float:
        """The normal log-likelihood at its maximum, as R gives it."""
        if not self._parts.estimate.rss:
            return math.inf
        log_rss = math.log(self._parts.estimate.rss) - 2 * math.log(self._parts.estimate.coordinates.residual_scale)
        log_weight = self._parts.log_weight if self._parts.layout.spec.roles.weight_kind == "precision" else 0.0
        return (log_weight - self.n * (math.log(2 * math.pi / self.n) + 1 + log_rss)) / 2

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in R, sigma counts as a parameter."""
        return -2 * self.loglik + 2 * (self._parts.estimate.rank + 1)

    @property
    def bic(self) -> float:
        """Schwarz's criterion. As in R, sigma counts as a parameter."""
        return -2 * self.loglik + math.log(self.n) * (self._parts.estimate.rank + 1)

    @property
    def mse(self) -> float:
        """The held-out mean squared error, if the fit was given `cv` or `folds`; otherwise NaN."""
        return self._parts.held_out.mse if self._parts.held_out else math.nan

    @property
    def error_method(self) -> str | None:
        """How `mse` was measured, in words; None if it was not."""
        if not self._parts.held_out:
            return None
        if isinstance(self._parts.held_out.scheme, LeaveOneOut):
            return "leave-one-out cross-validation"
        return f"{self._parts.held_out.folds:,}-fold cross-validation"

    def confint(self, level: float = 0.95) -> Table:
        """Confidence intervals for the coefficients: `term`, `lower` and `upper`."""
        reach = critical(level, self._parts.covariance.df) * self.se
        return Table(
            {"term": self.terms, "lower": self.coef - reach, "upper": self.coef + reach},
            [f"These are {100 * level:g}% intervals."],
        )

    def table(self, level: float = 0.95) -> Table:
        """The coefficients with `se`, `t`, `p`, `lower` and `upper`."""
        bounds = self.confint(level)
        columns = {"term": self.terms, "coef": self.coef, "se": self.se, "t": self.t, "p": self.p}
        return Table(columns | {"lower": bounds["lower"], "upper": bounds["upper"]}, formats={"p": p_value})

    def anova(self, type: int = 1) -> Table:
        """Analysis of variance by term: `df`, `sum_sq`, `mean_sq`, `f` and `p`, then the residuals.

        Type 1 adds the terms in order. Type 2 tests each after all the others that do not contain it.
        """
        if isinstance(type, Fit):
            raise LeastwiseError("anova() takes one model. To test one against another, use lw.compare(small, large).")
        one_of("type", type, (1, 2))
        groups, inference = self._parts.layout.columns_by_reported_term(), self._wald
        if type == 1:
            tests = [inference.test_effects(columns) for columns in groups.values()]
        else:
            tests = list(map(inference.test_columns, groups.values(), self._containing(len(groups))))
        df = np.array([*(test.df for test in tests), self.df_resid])
        squares = np.array([*(test.sum_sq for test in tests), self.rss])
        columns = {
            "term": [*groups, "Residuals"],
            "df": df,
            "sum_sq": squares,
            "mean_sq": squares / np.where(df, df, np.nan),
        }
        columns |= {"f": [*(test.f for test in tests), np.nan], "p": [*(test.p for test in tests), np.nan]}
        kind = "clustered" if self._parts.layout.spec.roles.clusters else self.cov
        return Table(
            columns,
            [f"F is Wald's, with {kind} errors, and blank where they cannot give one."] * bool(self.robust),
            formats={"p": p_value},
            blank=True,
        )

    def _containing(self, count: int) -> list[Ints]:
        """For each term, the columns of the interactions that hold it."""
        terms, groups = self._parts.layout.spec.crossings, self._parts.layout.term_columns
        crossed = [(set(term), columns) for term, columns in zip(terms, groups, strict=True) if len(term) > 1]
        within = ([columns for wider, columns in crossed if set(terms[t]) < wider] for t in range(count))
        return [np.concatenate([np.zeros(0, np.int64), *parts]) for parts in within]

    def test(self, *hypotheses: Any, equals: Any = 0.0) -> Test:
        """A joint F test, with `f`, `df`, `df_resid` and `p`.

        Name terms or coefficients to test that all are zero, `test("region", "age")`; write equations,
        `test("TV = radio", "2*a - b = 1")`; or give a matrix with a column for each term, and `equals`.
        """
        if len(hypotheses) == 1 and isinstance(hypotheses[0], list | tuple) and _are_text(hypotheses[0]):
            hypotheses = tuple(hypotheses[0])
        if not (hypotheses and _are_text(hypotheses)):
            return self._test_matrix(hypotheses, equals)
        if np.any(equals):
            raise LeastwiseError('`equals` goes with a matrix. Write the value into the hypothesis: test("x = 2").')
        groups = self._parts.layout.columns_by_term
        if all(hypothesis in groups for hypothesis in hypotheses):
            columns = np.unique(np.concatenate([groups[hypothesis] for hypothesis in hypotheses]))
            return self._with_conditions(self._wald.test_columns(columns, columns[:0]), columns)
        restrictions = [row for hypothesis in hypotheses for row in self._restrictions(hypothesis)]
        return self._test_matrix(([row for row, _ in restrictions],), [target for _, target in restrictions])

    def _test_matrix(self, arguments: tuple[Any, ...], equals: Any) -> Test:
        try:
            (matrix,) = (np.array(rows, dtype=np.float64, ndmin=2) for rows in arguments)
            targets = np.broadcast_to(np.asarray(equals, dtype=np.float64), len(matrix))
            valid = matrix.shape[1:] == (len(self.terms),) and np.isfinite(matrix).all() and np.isfinite(targets).all()
        except (ValueError, TypeError):
            valid = False
        if not valid:
            raise LeastwiseError(
                "A test needs estimated terms, equations, "
                f"or a matrix with {len(self.terms)} columns and an `equals` for each row."
            )
        if not self.has_intercept:
            matrix = np.pad(matrix, ((0, 0), (1, 0)))
        test = self._wald.test_hypothesis(matrix, targets)
        return self._with_conditions(test, np.flatnonzero(matrix.any(axis=0)))

    def _with_conditions(self, test: Test, columns: Ints) -> Test:
        return replace(test, notes=tuple(about_test(Structure(self._parts.layout), columns)))

    def _restrictions(self, text: str) -> list[tuple[Floats, float]]:
        columns = self._parts.layout.columns_by_term.get(text.strip())
        if columns is None:
            return [restriction(text, self.terms)]
        estimated = columns[~np.isnan(self._parts.estimate.coef[columns])]
        return [(self._by_term(np.arange(len(self._names)) == k), 0.0) for k in estimated]

    def vif(self) -> Table:
        """Variance inflation by term: `vif` (generalised, for several columns), `df`, and `se_factor`,
        vif^(1/(2 df)), the factor by which collinearity stretches the term's standard errors."""
        found = variance_inflation(self._parts.covariance.ldl, self._parts.layout.columns_by_reported_term())
        vif, df = np.array([each.vif for each in found.values()]), np.array([each.df for each in found.values()])
        notes = ["Without an intercept these measure collinearity about zero."] * (not self.has_intercept)
        return Table({"term": list(found), "vif": vif, "df": df, "se_factor": vif ** (0.5 / df)}, notes)

    def _own_notes(self) -> Iterator[str]:
        estimate = self._parts.estimate
        if not self.df_resid and self.sigma2 is None:
            yield "There are no residual degrees of freedom, so standard errors and p-values are undefined."
        elif estimate.rss <= 1e-28 * estimate.tss and not estimate.is_constant and self.sigma2 is None:
            yield "The fit is perfect, to rounding, so standard errors and p-values say nothing about chance."
        if self.robust and self.df_resid:
            yield from self._robust_notes(self.robust)

    def _robust_notes(self, robust: Sandwich) -> Iterator[str]:
        lacking = np.array(self.terms)[np.isnan(self.se) & ~np.isnan(self.coef)]
        blind = listing(name for name in lacking if name not in self.confounded)
        if robust.groups and blind:
            yield f"The terms make the residuals cancel within each cluster, so {blind} can have no clustered error."
        elif len(robust.blind):
            outcome = f"is undefined for {blind}" if blind else "is too small for the terms that such a row sets"
            yield (
                "A row has leverage 1, so its residual is zero whatever its error. "
                f"The {self.cov} standard error {outcome}."
            )
        if 0 < robust.groups < 30:
            yield f"With only {robust.groups} clusters, clustered standard errors tend to be too small."
        if robust.groups and not blind and math.isnan(self.f) and self.overall.df:
            yield "The clusters are too few to test all the terms at once, so there is no overall F."

    def _interval_df(self, kind: str) -> float:
        return self._parts.covariance.df

    def _noise(self) -> float:
        return self._parts.covariance.noise

    def _mean_variance(self, block: Block) -> Floats:
        return self._parts.covariance.mean_variances(block)


def _are_text(hypotheses: Sequence[Any]) -> bool:
    return all(isinstance(hypothesis, str) for hypothesis in hypotheses)
