"""What every plot of a fit checks first."""

from __future__ import annotations

from leastwise.errors import LeastwiseError
from leastwise.model.fit import Fit


def require_one_fit(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise LeastwiseError(
            f"This plots one fit, and was given a {type(fit).__name__}. Give the fit first; of many, take one by its "
            "key, as in fits[key]."
        )
