"""Between the slopes of z = [1, (x - origin) * scale] and coefficients in the user's units.

coef[j] = slopes[j] * scale[j] / scale[y], and the intercept also takes origin[y] - coef @ origin.
"""

from __future__ import annotations

import numpy as np

from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.core.numbering import ONES, PREDICTORS, RESPONSE


def user_units(slopes: Floats, coordinates: Coordinates) -> Floats:
    """`slopes` is (..., m - 1)."""
    coef: Floats = slopes * (coordinates.scale[PREDICTORS] / coordinates.scale[RESPONSE])
    coef[..., ONES] += coordinates.origin[RESPONSE] - coef @ coordinates.origin[PREDICTORS]
    return coef


def exact_user_units(slopes: DD, coordinates: Coordinates) -> DD:
    """The same for one set of slopes, in double-double: far from the origin, the intercept is a small difference."""
    coef: DD = slopes * (coordinates.scale[PREDICTORS] / coordinates.scale[RESPONSE])
    at_origin = coef[None] @ DD.of(coordinates.origin[PREDICTORS, None])
    coef[ONES] = coef[ONES] + coordinates.origin[RESPONSE] - at_origin[0, 0]
    return coef


def scaled_slopes(coef: Floats, coordinates: Coordinates) -> Floats:
    """The inverse of `user_units`, for one set of coefficients."""
    y_scale = coordinates.scale[RESPONSE]
    slopes: Floats = coef * y_scale / coordinates.scale[PREDICTORS]
    slopes[ONES] += (coef @ coordinates.origin[PREDICTORS] - coordinates.origin[RESPONSE]) * y_scale
    return slopes


def residual_mix(slopes: DD) -> DD:
    """(k, m): the combinations of [1 X y] that give the residuals of the (k, m - 1) `slopes`."""
    count = len(slopes.hi)
    return DD(np.column_stack([-slopes.hi, np.ones(count)]), np.column_stack([-slopes.lo, np.zeros(count)]))
