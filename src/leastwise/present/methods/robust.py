"""What a reader must know about robust standard errors."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from leastwise.errors import listing
from leastwise.inference.covariances.kinds import HAC, TwoWayHC0
from leastwise.inference.ols import OLSParts
from leastwise.results.ols import OLSFit
from leastwise.results.parts import parts_of

FEW_GROUPS = 30  # clusters or periods


def settings(parts: OLSParts) -> dict[str, str]:
    return {} if parts.lags is None else {"lags": f"{parts.lags:,}"}


def notes(fit: OLSFit) -> Iterator[str]:
    parts = parts_of(fit)
    groups = parts.clusters or parts.periods
    group = "cluster" if parts.clusters else "period"
    kind = "clustered" if parts.clusters else "HAC"
    lacking = np.array(fit.terms)[np.isnan(fit.se) & ~np.isnan(fit.coef)]
    blind = listing(name for name in lacking if name not in fit.confounded)
    if groups and blind:
        yield f"The terms make the residuals cancel within each {group}, so {blind} can have no {kind} error."
    elif parts.has_unmeasured_rows:
        outcome = f"is undefined for {blind}" if blind else "is too small for the terms that such a row sets"
        yield (
            f"A row has leverage 1, so its residual is zero whatever its error. The {fit.cov} standard error {outcome}."
        )
    for name in parts.clusters_with_dummies:
        yield (
            f"Each level of {name} is one cluster, so the errors and tests of its levels and of the intercept say "
            "nothing of their real uncertainty."
        )
    if 0 < groups < FEW_GROUPS:
        yield f"With only {groups} {group}s, {kind} standard errors tend to be too small."
    if groups and not blind and math.isnan(fit.f) and fit.overall.df:
        yield f"The {group}s are too few to test all the terms at once, so there is no overall F."
    if isinstance(parts.meat, TwoWayHC0) and parts.meat.is_repaired:
        yield (
            "The two-way covariance was not positive, as happens with few clusters or with dummies for them, and has "
            "been repaired. Where it was negative, it is now the sum of the two one-way covariances."
        )
    if isinstance(parts.meat, HAC) and parts.meat.has_gaps:
        yield (
            "The times are unevenly spaced. Lags count only the periods that the data has, so those on either side of "
            "a gap are neighbours."
        )
