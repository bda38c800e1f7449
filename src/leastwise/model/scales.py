"""The scale on which a fit's predictions are given."""

from __future__ import annotations

import numpy as np

from leastwise.core.numbering import RESPONSE
from leastwise.design.response_scale import SCALES, ResponseScale, cannot_undo
from leastwise.errors import one_of
from leastwise.model.parts import FitParts


def response_scale(parts: FitParts) -> ResponseScale | None:
    """None if the response cannot be undone."""
    spec = parts.layout.spec
    moments = parts.estimate.moments
    if spec.offsets:  # the moments are then not those of the response
        return ResponseScale.of(spec.response.expression)
    return ResponseScale.of(spec.response.expression, np.array([moments.low[RESPONSE], moments.high[RESPONSE]]))


def undoing(parts: FitParts, scale: str) -> ResponseScale | None:
    """What takes predictions to that scale; None if they are on it already."""
    one_of("scale", scale, SCALES)
    if scale == "model":
        return None
    undo = response_scale(parts)
    if undo is None:
        raise cannot_undo(parts.layout.spec.response.name)
    return undo if undo.steps else None
