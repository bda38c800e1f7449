"""What each command does."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from dataclasses import asdict, fields
from functools import partial
from typing import Any, BinaryIO

from numba.core import event

import leastwise as lw
from leastwise.access import parts_of
from leastwise.atomic import output_path
from leastwise.cli.constraints import with_constraints_parsed
from leastwise.cli.export import export
from leastwise.cli.options import CompareOptions, Output
from leastwise.cli.output import check_options, present, print_json, values_at
from leastwise.errors import LeastwiseError, one_of, printable, quoted
from leastwise.model import notes, predictor
from leastwise.model.covariance import check_level
from leastwise.model.fit import Fit
from leastwise.model.options import asks_for_many
from leastwise.model.predictor import PredictOptions, Request
from leastwise.model.score import HEADINGS
from leastwise.passes.binding import ColumnNames
from leastwise.render import formats
from leastwise.sources.files import Files
from leastwise.sources.options import Options

_READING = tuple(option.name for option in fields(Options))
_OUTPUT = tuple(option.name for option in fields(Output))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """A Numba listener that tells the user, once, that kernels are being compiled."""

    said = False

    def on_start(self, _: Any) -> None:
        if not self.said:
            self.said = True
            print("Compiling kernels for this machine: on first use only, for up to about 10 s.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        """Nothing more to say."""


def run(command: str, arguments: dict[str, Any]) -> None:
    """Run a command with the arguments that Typer parsed."""
    if command == "export":
        _export(**arguments)
        return
    if command == "compare":
        from leastwise.cli import compare

        compare.run(CompareOptions(**arguments))
        return
    lw.set_threads(arguments.pop("threads"))
    read = partial(_read, **{name: arguments.pop(name) for name in _READING})
    files = read(paths=arguments.pop("files"))
    if arguments.get("output") in (None, "-"):
        _check_standard_output(files)
    with event.install_listener("numba:compile", _CompileNotice()):
        if command == "predict":
            _predict(files, **arguments)
        elif command == "score":
            _score(files, **arguments)
        else:
            output = Output(**{name: arguments.pop(name) for name in _OUTPUT})
            _check_output(files, output)
            if command == "subsets":
                from leastwise.cli import subsets

                subsets.check_output(output)
                size = arguments.pop("size")
                calibration = read(paths=[output.calibrate]) if output.calibrate else None
                subsets.present(_fit(command, files, **arguments), size, files, calibration, output)
            elif asks_for_many(arguments["formula"], None, arguments["by"]) or arguments.get("window") is not None:
                from leastwise.cli import many

                many.check_output(output, has_windows=arguments.get("window") is not None)
                many.present(_fit(command, files, **arguments), output)
            else:
                fit = _fit(command, files, **arguments)
                present(fit.calibrate(read(paths=[output.calibrate])) if output.calibrate else fit, files, output)


def _read(
    paths: list[str], missing: list[str] | None, skip: list[str] | None, header: str | None, **options: Any
) -> Files:
    if header is not None and header.lower() in ("none", "false"):
        options["header"] = False
    elif header is not None and not header.isdecimal():
        raise LeastwiseError(f"--header is {quoted(header)}. Give its line, counting from 1, or none.")
    elif header is not None:
        options["header"] = int(header)
    # A comma separates lines only where it follows one, since a file's name may hold one too.
    lines = [entry.strip() for text in skip or () for entry in re.split(r"(?<=[0-9]),", text)]
    return lw.read(paths, missing=list(map(_parse_missing, missing or ())), skip=lines, **options)


def _parse_missing(text: str) -> str | dict[str, str]:
    """Parse a value of --missing: age=99 is for one column, but <=5 is a value."""
    column, _, mark = text.rpartition("=")
    return {column: mark} if mark and re.search(r"\w", column) else text


def _check_standard_output(files: Files) -> None:
    if sys.stdout is None:
        raise LeastwiseError("Standard output is closed, so the result would be lost. Send it to a file with >.")
    files.refuse_as_output("/dev/stdout")  # as after >> data.csv


def _check_output(files: Files, output: Output) -> None:
    """Raise now, and not after a long fit, at anything that would stop the results from being written."""
    one_of("--format", output.style, tuple(formats.ESCAPES))
    check_level(output.level)
    values_at(output)
    check_options(output)
    for table in filter(None, (output.held_out, output.influence, output.effects)):
        from leastwise.render.csv_text import require_csv_name

        require_csv_name(table)
    targets = set()
    for path in (output.save, output.report, output.held_out, output.influence, output.effects, output.event_plot):
        if path is None:
            continue
        target = os.path.realpath(output_path(path))
        if target in targets:
            raise LeastwiseError("Two of the outputs name the same file. Give each its own.")
        targets.add(target)
        files.refuse_as_output(path)
        if output.calibrate:
            lw.read(output.calibrate).refuse_as_output(path)
        if not os.path.isdir(os.path.dirname(target)):
            raise LeastwiseError(f"Cannot write {printable(path)}: its folder does not exist. Create it first.")


def _fit(command: str, files: Files, formula: str, **options: Any) -> Any:
    """Call the function of that name. Options that are None are left out, so that the library's defaults apply."""
    given = {name: value for name, value in options.items() if value is not None}
    if "alpha" in given:
        given["alpha"] = _parse_alpha(given["alpha"])
    if "cluster" in given:
        given["cluster"] = ColumnNames(given["cluster"])
    if "cv" in given:
        given["cv"] = int(given["cv"]) if given["cv"].isdecimal() else given["cv"].lower()
    if "by" in given and len(given["by"]) == 1:
        (given["by"],) = given["by"]
    return getattr(lw, command)(formula, files, **with_constraints_parsed(given))


def _parse_alpha(text: str) -> float | list[float]:
    try:
        grid = [float(part) for part in text.split(",")]
    except ValueError:
        raise LeastwiseError(f"--alpha is {quoted(text)}. Give a number, or several with commas between.") from None
    return grid[0] if len(grid) == 1 else grid


def _load_model(path: str, scale: str = "model") -> Any:
    """Load a saved `Fit` or `Fits`, and print its notes about predictions to standard error."""
    fit = lw.load(path)
    if isinstance(fit, lw.Summary):
        raise LeastwiseError(
            f"{printable(path)} is a summary, not a model. Fit it with lw.ols, lw.ridge or lw.lasso, and save that."
        )
    if isinstance(fit, lw.Subsets):
        raise LeastwiseError(f"{printable(path)} is a search for subsets, not a model. Save its best() instead.")
    layouts = [parts_of(fit).layout] if isinstance(fit, Fit) else parts_of(fit).layouts()
    for note in notes.about_predictions(layouts, scale):
        print(printable(note), file=sys.stderr)
    return fit


def _predict(
    files: Files,
    model: str,
    interval: str | None,
    level: float,
    method: str | None,
    weights: str | None,
    output: str | None,
    scale: str,
    unseen: str,
    *,
    contributions: bool,
) -> None:
    options = PredictOptions(scale=scale, unseen=unseen)
    request = Request(interval=interval, level=level, method=method, weights=weights, options=options)
    write = _writer(_load_model(model, scale), request, contributions=contributions)
    if output is None or output == "-":
        write(files, sys.stdout.buffer)
    else:
        lw.read(model).refuse_as_output(output)
        predictor.write_file(write, files, output)


def _writer(fit: Any, request: Request, *, contributions: bool) -> Callable[[Files, BinaryIO], None]:
    """The function that streams the rows of files with their predictions."""
    if not isinstance(fit, Fit):
        from leastwise.many import prediction as of_many

        if contributions:
            raise LeastwiseError("--contributions is for one model, and this file holds many. Fit one with --where.")
        return partial(of_many.write, parts_of(fit), request)
    if not contributions:
        return partial(predictor.write, parts_of(fit), request)
    from leastwise.answers.contributions import about_contributions, with_contributions

    for note in about_contributions(parts_of(fit)):
        print(printable(note), file=sys.stderr)
    return partial(predictor.write, parts_of(fit), request, predictor_of=with_contributions)


def _export(model: str, output: str | None, **keywords: str) -> None:
    path = None if output == "-" else output
    if path is None:
        _check_standard_output(lw.read(model))
    else:
        lw.read(model).refuse_as_output(path)
    export(_load_model(model, keywords["scale"]), path, **keywords)


def _score(files: Files, model: str, *, as_json: bool, **keywords: Any) -> None:
    """Print a saved model's errors on the files: a `Score` for one fit, and a `Table` of them for many."""
    score = _load_model(model, keywords["scale"]).errors(files, **keywords)
    if isinstance(score, lw.Table):
        columns = score.to_dict()
        exported = columns
    else:
        columns = {name: [value] for name, value in asdict(score).items()}
        exported = asdict(score) | {"score": score.r2}
    if as_json:
        print_json(exported)
    else:
        print(lw.Table({HEADINGS.get(name, name): values for name, values in columns.items()}).render("text"))
