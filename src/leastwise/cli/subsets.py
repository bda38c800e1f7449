"""What `leastwise subsets` prints and writes: the search, and then the model that it chose."""

from __future__ import annotations

from leastwise.cli import output
from leastwise.cli.options import Output
from leastwise.errors import LeastwiseError
from leastwise.least_squares.subsets.result import Subsets
from leastwise.model.covariance import DEFAULT_LEVEL, refuse_level
from leastwise.sources.files import Files


def check_output(asked: Output) -> None:
    """Raise now, and not after the search, at an option that a chosen model cannot honour."""
    if asked.held_out:
        raise LeastwiseError(
            "--held-out is for one model, and each fold of a search chooses its own. For their error, give "
            "--criterion cv."
        )
    if asked.level != DEFAULT_LEVEL and not output.asks_for_predictions(asked):
        refuse_level(asked.level)


def present(search: Subsets, size: int | None, files: Files, calibration: Files | None, asked: Output) -> None:
    """Print the search, and then its model of this `size`, to which every other output applies."""
    fit = search.best(size)
    if calibration:
        fit = fit.calibrate(calibration)
    output.present(fit, files, asked, opening=[search.document()], extra={"subsets": search.to_dict()})
