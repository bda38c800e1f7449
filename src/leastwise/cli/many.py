"""What a command prints and writes of many fits."""

from __future__ import annotations

from leastwise.access import parts_of
from leastwise.cli.options import Output
from leastwise.cli.output import print_json
from leastwise.errors import LeastwiseError, option
from leastwise.many.fits import Fits
from leastwise.many.printout import printout

_FOR_ONE_MODEL = (
    "at",
    "calibrate",
    "check",
    "explain",
    "report",
    "effects",
    "held_out",
    "estimate",
    "means",
    "pairs",
    "slopes",
    "anova",
    "test",
    "vif",
    "influence",
    "event_study",
    "event_plot",
    "inverse",
)


def check_output(output: Output, *, has_windows: bool = False) -> None:
    """Raise if an option that needs a single model was given."""
    for name in _FOR_ONE_MODEL:
        if getattr(output, name):
            if has_windows:
                raise LeastwiseError(
                    f"{option(name)} is for one model, and --window asks for many. Pick one window's rows with --where."
                )
            remedy = "Name one response, and pick a group with --where."
            if name in ("means", "pairs", "slopes"):
                remedy += " For one model's answer within each group, use --for-each."
            raise LeastwiseError(f"{option(name)} is for one model, and --by or cbind() asks for many. {remedy}")


def present(fits: Fits, output: Output) -> None:
    """Print the fits, and save them if asked. Text shows the first members, and any other style shows them all."""
    if output.save:
        fits.save(output.save)
    if output.as_json:
        print_json(fits.to_dict())
    else:
        print(printout(parts_of(fits), in_full=output.style != "text").render(output.style))
