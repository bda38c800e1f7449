"""The check of functional form: Ramsey's RESET, one power at a time and not as one F test, and the lack-of-fit test."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from leastwise.checks import lack_of_fit
from leastwise.checks.context import (
    NO_VARIATION,
    RANK_TOLERANCE,
    Context,
    Outcome,
    df_resid,
    fitted_values_vary,
    is_wide,
    log_advice,
    places_of,
    residual_products,
    skipped,
    without_leverages,
)
from leastwise.checks.diagnostic_pass import Survey
from leastwise.checks.evidence import (
    BOUND_Z,
    CURVATURE,
    LEVEL,
    LackOfFit,
    Reset,
    severity,
)
from leastwise.checks.regressions import Plan
from leastwise.core.jit import Floats
from leastwise.design.layout import TermStructure
from leastwise.errors import option
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.covariance import f_tail
from leastwise.render.formats import degrees, number, p_value, percent

_FEWEST_DF = 2  # that an added power must leave
_NEARLY_ALL = 1 - 1e-15  # the largest share that leaves F finite
_RESIDUALS = -1  # the last of the extra columns in each set of `Products`
_POWERS_OF_FITTED = slice(0, 2)
_PREFER_A_COLUMN = 0.8  # a power of the fitted values is reported only if no named column does nearly as well

_SIGNIFICANT = ("look", "minor")
_MOST_MEANS = 15  # distinct values, beyond which a mean for each would overfit
_MOST_NAMED = 6  # terms in a remedy
_FEWEST_CLUSTERS = 5


def _partial_sums(schur: Floats, plan: Plan) -> tuple[Floats, Floats, Floats]:
    """For each added power z: z'z, z'e and e'e, after partialling out the model and the power's own linear term.

    A column that the fit left out leaves its slope in the residuals, and a square would take the credit for that.
    """
    first = _POWERS_OF_FITTED.stop
    count = first + len(plan.squared)
    ztz = schur.diagonal()[:count].copy()
    cross = schur[_RESIDUALS, :count].copy()
    rss = np.full(count, schur[_RESIDUALS, _RESIDUALS])
    for column, name in enumerate(plan.left_out, count):
        square = first + list(plan.squared).index(name)
        if schur[column, column] > RANK_TOLERANCE:
            ztz[square] -= schur[square, column] ** 2 / schur[column, column]
            cross[square] -= schur[square, column] * schur[_RESIDUALS, column] / schur[column, column]
            rss[square] -= schur[_RESIDUALS, column] ** 2 / schur[column, column]
    return ztz, cross, rss


def reset_test(estimate: Estimate, survey: Survey) -> Reset | None:
    """RESET (Ramsey, 1969), one power at a time, with Bonferroni's correction. None if no power can be tested.

    The powers are the square of the fitted values, their cube, and the squares of some columns. For each, F = df r^2 /
    (1 - r^2) on 1 and df degrees of freedom, where r is its partial correlation with the residuals.
    """
    products = survey.sums["curve"]
    schur, rank = residual_products(products)
    df = min(estimate.n - rank, df_resid(estimate)) - 1 - bool(survey.plan.left_out)
    ztz, cross, rss = _partial_sums(schur, survey.plan)
    total = products.ztz[_RESIDUALS, _RESIDUALS]
    is_new = (ztz > RANK_TOLERANCE * products.ztz.diagonal()[1 : len(ztz) + 1]) & (rss > NO_VARIATION * total)
    if not fitted_values_vary(survey):
        is_new[_POWERS_OF_FITTED] = False
    if df < _FEWEST_DF or not is_new.any():
        return None
    shares = (cross**2 / np.where(is_new, ztz * rss, np.inf)).clip(0, _NEARLY_ALL)
    columns = [None, None, *survey.plan.squared]
    best = int((shares * [1 if column else _PREFER_A_COLUMN for column in columns]).argmax())
    share = float(shares[best])
    f = share / (1 - share) * df
    p = min(1.0, int(is_new.sum()) * f_tail(f, 1, df))
    # The share is a squared partial correlation, bounded through Fisher's z transformation.
    bound = math.tanh(math.atanh(math.sqrt(share)) + BOUND_Z / math.sqrt(df - 1)) ** 2
    # A penalty, or the lack of an intercept, leaves error that the linear terms could have removed.
    share *= rss[best] / total
    verdict = CURVATURE.verdict(share, bound, is_significant=p < LEVEL)
    return Reset(
        verdict=verdict,
        statistic="added_power",
        value=f,
        p=p,
        column=columns[best],
        share=share,
        is_convex=bool(schur[_RESIDUALS, 0] > 0),
    )


def curvature(ctx: Context) -> Outcome:
    """Check the functional form. A fault there comes before one of the known variance, which it would explain."""
    form = _reset_outcome(ctx)
    lack = _lack_of_fit_outcome(ctx)
    if lack and (_is_worse(lack, form) or _is_clearer(lack, form)):
        form = lack
    elif lack and lack.evidence.verdict not in _SIGNIFICANT:
        form = replace(form, message=f"{form.message} {lack.message}")
    known = known_variance(ctx)
    if known is None:
        return form
    return known if _is_worse(known, form) else replace(form, message=f"{form.message} {known.message}")


def _is_worse(one: Outcome, other: Outcome) -> bool:
    """Whether `one` has the worse verdict. A test that finds nothing outranks only one that was skipped."""
    is_informative = one.evidence.verdict in _SIGNIFICANT or other.evidence.verdict == "skipped"
    return is_informative and severity(one.evidence) > severity(other.evidence)


def _is_clearer(one: Outcome, other: Outcome) -> bool:
    return one.evidence.verdict == other.evidence.verdict == "look" and one.evidence.p < other.evidence.p


def _reset_outcome(ctx: Context) -> Outcome:
    reset = reset_test(ctx.estimate, ctx.survey)
    if reset is None:
        return skipped("the model has no term that could bend, or no rows to spare for a curve")
    if reset.verdict in ("ok", "unsure") and is_wide(ctx):
        return without_leverages(ctx, "the fit can absorb a bend")
    along = reset.column or "the fitted values"
    gain = f"a curve would remove {percent(reset.share)} of the error that is left"
    if _is_dropped(ctx, reset):
        along += ", which the penalty left out"
        gain += ", beyond what a line would"
    if reset.verdict == "ok":
        return Outcome(reset, "There is no clear sign of a bend in the residuals.")
    if reset.verdict == "unsure":
        return Outcome(reset, f"There are too few rows to tell: {gain}, which could be chance or a real bend.")
    if reset.verdict == "minor":
        return Outcome(reset, f"The residuals bend with {along}, but the bend is too small to matter: {gain}.")
    or_alpha = f" If the penalty leaves that out too, lower {option('alpha')}." if _is_dropped(ctx, reset) else ""
    return Outcome(reset, f"The residuals bend with {along}: {gain}.", _curvature_remedy(ctx, reset) + or_alpha)


def _is_dropped(ctx: Context, reset: Reset) -> bool:
    plan = ctx.survey.plan
    has_alpha = hasattr(ctx.description.fit, "alpha")
    return has_alpha and reset.column in plan.left_out and not ctx.estimate.coef[plan.squared[reset.column]]


def _curvature_remedy(ctx: Context, reset: Reset) -> str:
    if ctx.layout.spec.form != "formula":
        if reset.column:
            return f"Add the square of {reset.column} to X as a column."
        additions = ["products or powers of the columns to X"]
    elif reset.column:
        return f"Add I({reset.column}^2) to the formula."
    else:
        terms = TermStructure(ctx.layout).terms
        additions = []
        if not any(len(term.reads) == len(ctx.layout.spec.predictor_inputs) for term in terms):
            names = " + ".join(term.name for term in terms) if len(terms) <= _MOST_NAMED else "a + b + c"
            additions.append(f"the interactions, as in ({names})^2,")
        if any(len(term.baselines) < len(term.variables) for term in terms):
            additions.append("a higher power, as in poly(x, 3),")
    return f"Add {' or '.join(additions).removesuffix(',') or 'a term'}{log_advice(ctx) if reset.is_convex else ''}."


def _lack_of_fit_outcome(ctx: Context) -> Outcome | None:
    cells = ctx.survey.sums.values.get("cells")
    lack = lack_of_fit.lack_of_fit(ctx.estimate, cells) if cells else None
    if lack is None:
        return None
    if lack.verdict not in _SIGNIFICANT:
        return Outcome(lack, f"The replicates show no clear lack of fit (p {p_value(lack.p)}).")
    fault = "The means of the replicates, which are rows with the same terms, miss the fit by more than chance"
    gain = f"a mean for each would remove {percent(lack.share)} of the error that is left"
    if lack.verdict == "minor":
        return Outcome(lack, f"{fault}, but the gap is too small to matter: {gain}.")
    return Outcome(lack, f"{fault}: {gain}. {_furthest(lack)}", _lack_of_fit_remedy(ctx, lack.cells))


def _furthest(lack: LackOfFit) -> str:
    side = "above" if lack.gap > 0 else "below"
    return f"The clearest case is {number(abs(lack.gap), 3)} {side} the fit: the rows like {places_of(lack.places, 1)}."


def _lack_of_fit_remedy(ctx: Context, cells: int) -> str:
    spec = ctx.layout.spec
    clusters = f"give {option('cluster')} a label for each set"
    if spec.form != "formula":
        terms = "Add powers or products of the columns to X, or a dummy for each set of replicates"
    else:
        names = list(dict.fromkeys([*spec.predictor_inputs, *(name for each in spec.absorbed for name in each.inputs)]))
        clusters = f"refit with {option('cluster', ':'.join(names))}"
        terms = "Add interactions (a*b), or give each value of a number its own mean, as factor(x) does"
        if ctx.survey.plan.sole_input and cells > _MOST_MEANS:
            terms = f"Try a spline, such as ns({names[0]}, df = 5)"
        elif ctx.survey.plan.sole_input:
            terms = f"Try another curve, or give each value its own mean with factor({names[0]})"
    if cells < _FEWEST_CLUSTERS:
        return f"{terms}."
    return f"{terms}. If replicates share an error, as readings of one sample do, {clusters} instead."


def known_variance(ctx: Context) -> Outcome | None:
    """Check the RSS against a known variance. None unless the fit was given one, and has residuals to compare."""
    sigma2 = ctx.parts.sigma2 if isinstance(ctx.parts, OLSParts) else None
    if sigma2 is None or not ctx.estimate.df_resid or ctx.parts.is_perfect or not ctx.estimate.rss:
        return None
    test = lack_of_fit.known_variance(ctx.estimate, sigma2)
    given = option("sigma2", sigma2)
    figures = f"chi-squared {number(test.value, 3)} on {degrees(float(ctx.estimate.df_resid))} degrees of freedom"
    if test.verdict not in _SIGNIFICANT:
        return Outcome(test, f"The RSS does not contradict {given} ({figures}).")
    fault = f"The residuals are {number(test.ratio, 3)} times as large as {given} implies ({figures})"
    if test.verdict == "minor":
        return Outcome(test, f"{fault}, which is too small a gap to matter.")
    estimated = f"leave out {option('sigma2')}, so that the variance is estimated from the residuals"
    if test.ratio < 1:
        return Outcome(test, f"{fault}, so the standard errors are too large.", f"Check that value, or {estimated}.")
    return Outcome(
        test,
        f"{fault}. Either the model has the wrong shape, or that variance and the standard errors are too small.",
        f"Look for a missing term or a wrong row. Failing that, {estimated}.",
    )
