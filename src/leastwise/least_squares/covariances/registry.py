"""The list of robust covariance estimators, from which `cov=` picks one."""

from __future__ import annotations

from leastwise.design.spec import Roles
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.covariances.clustered import CR2, CR3, ClusteredHC0, ClusteredHC1
from leastwise.least_squares.covariances.meats import HAC, HC0, HC1, HC2, HC3, Meat
from leastwise.least_squares.covariances.two_way import TwoWayCR2, TwoWayHC0, TwoWayHC1

MEATS: list[Meat] = [
    HC0(),
    HC1(),
    HC2(),
    HC3(),
    HAC(),
    CR2(),
    CR3(),
    ClusteredHC1(),
    ClusteredHC0(),
    TwoWayCR2(),
    TwoWayHC1(),
    TwoWayHC0(),
]


def meats_for(roles: Roles) -> dict[str, Meat]:
    """The meats that a fit with these roles can have, by name."""
    return {meat.name: meat for meat in MEATS if meat.suits(roles)}


def meat_named(cov: str, lags: int | None, estimate: Estimate, roles: Roles) -> Meat:
    """The meat that `cov=` and `lags=` ask for."""
    return HAC.for_lags(lags, estimate, roles) if cov == HAC.name else meats_for(roles)[cov]
