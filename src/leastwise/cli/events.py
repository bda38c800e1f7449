"""The figure that --event-plot writes."""

from __future__ import annotations

import io
from pathlib import Path

from leastwise.errors import LeastwiseError, printable
from leastwise.model.fit import Fit

_FORMATS = ("png", "pdf", "svg")


def figure_format(path: str) -> str:
    ending = Path(path).suffix.lower().removeprefix(".")
    if ending not in _FORMATS:
        raise LeastwiseError(f"--event-plot cannot write {printable(path)}. End its name in .png, .pdf or .svg.")
    return ending


def event_figure(fit: Fit, path: str, level: float) -> bytes:
    """The event study's picture, in the format that `path` names."""
    from matplotlib.figure import Figure

    from leastwise.report.plots.events import event

    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    event(fit, level=level, ax=figure.subplots())
    image = io.BytesIO()
    figure.savefig(image, format=figure_format(path), dpi=200)
    return image.getvalue()
