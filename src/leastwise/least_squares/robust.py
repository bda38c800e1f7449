"""What a reader must know about robust standard errors."""

from __future__ import annotations

from collections.abc import Iterator

from leastwise.errors import option
from leastwise.least_squares import reasons
from leastwise.least_squares.covariances.meats import HAC, TwoWayHC0
from leastwise.least_squares.covariances.sandwich import Sandwich
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import reason_of
from leastwise.model.covariance import Reason

FEW_GROUPS = 30  # clusters or periods


def settings(parts: OLSParts) -> dict[str, str]:
    if not isinstance(parts.meat, HAC):
        return {}
    return {"lags": f"{parts.lags:,}" + (", prewhitened" if parts.meat.is_prewhitened else "")}


def caveats(parts: OLSParts) -> Iterator[str]:
    """Those that bear on every standard error that the fit gives."""
    covariance = parts.covariance
    if not isinstance(covariance, Sandwich) or not parts.df_resid:
        return
    if not covariance.is_screened and (covariance.groups or len(covariance.unobserved)):
        yield (
            "This fit was saved by a release before 0.3. A standard error that rests on one row, cluster or period is "
            "far too small, and is not marked. Refit to find any such."
        )
    if 0 < covariance.groups < FEW_GROUPS and not covariance.has_df_by_contrast:
        yield _about_few_groups(parts, covariance)
    if isinstance(parts.meat, TwoWayHC0) and parts.meat.is_repaired:
        yield (
            "The two-way covariance was not positive, as happens with few clusters or with dummies for them, and has "
            "been repaired. Where it was negative, it is now the sum of the two one-way covariances."
        )


def _about_few_groups(parts: OLSParts, covariance: Sandwich) -> str:
    if parts.clusters:
        sentence = f"With only {covariance.groups} clusters, {covariance.name} standard errors tend to be too small."
        remedy = "" if isinstance(parts.meat, TwoWayHC0) else f" {option('cov', 'CR2')} allows for that."
        return sentence + remedy
    sentence = f"With only {covariance.groups} periods, these standard errors tend to be too small."
    return sentence + (f" Leave {option('lags')} out for ones that allow for that." if parts.periods else "")


def notes(parts: OLSParts) -> Iterator[str]:
    """The others."""
    if reason_of(parts.overall) is Reason.TOO_FEW_GROUPS or not parts.errors.reasons.any():
        yield from reasons.about_test(parts, parts.overall, "overall F")
    if isinstance(parts.meat, HAC) and parts.meat.has_gaps:
        yield (
            "The times are unevenly spaced. Lags count only the periods that the data has, so those on either side of "
            "a gap are neighbours."
        )
