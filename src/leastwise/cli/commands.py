"""What each command does."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict
from typing import Any

from numba.core import event

import leastwise as lw
from leastwise.data.sources.files import Files
from leastwise.errors import LeastwiseError, one_of, printable, quoted
from leastwise.results import markup, notes
from leastwise.results.document import Document
from leastwise.results.fit import Fit, plain

_READING = ("separator", "decimal", "dates", "sheet", "encoding")
_OUTPUT = ("check", "explain", "as_json", "style", "save", "report")


class _CompileNotice(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, _: Any) -> None:
        if not self.said:
            self.said = True
            print("Compiling kernels for this machine: on first use only, for up to about 10 s.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        """Nothing more to say."""


def run(command: str, arguments: dict[str, Any]) -> None:
    lw.set_threads(arguments.pop("threads"))
    files = lw.read(arguments.pop("files"), **{name: arguments.pop(name) for name in _READING})
    with event.install_listener("numba:compile", _CompileNotice()):
        if command in ("ols", "ridge"):
            output = {name: arguments.pop(name) for name in _OUTPUT}
            _check_output(files, output["style"], output["save"], output["report"])
            formula = arguments.pop("formula")
            fit = lw.ols(formula, files, **arguments) if command == "ols" else _ridge(formula, files, **arguments)
            _present(fit, files, **output)
        else:
            (_predict if command == "predict" else _score)(files, **arguments)


def _check_output(files: Files, style: str, *paths: str | None) -> None:
    one_of("--format", style, tuple(markup.ESCAPES))
    targets = [os.path.realpath(os.path.expanduser(path)) for path in paths if path]
    if len(set(targets)) < len(targets):
        raise LeastwiseError("--save and --report name the same file. Give each its own.")
    for path, target in zip(filter(None, paths), targets, strict=True):
        files.refuse_as_output(path)
        if not os.path.isdir(os.path.dirname(target)):  # said now, not after a long fit
            raise LeastwiseError(f"Cannot write {printable(path)}: its folder does not exist. Create it first.")


def _ridge(
    formula: str, files: Files, alpha: str | None, cv: str, unpenalized: list[str] | None, **options: Any
) -> Fit:
    try:
        grid = None if alpha is None else [float(part) for part in alpha.split(",")]
    except ValueError:
        raise LeastwiseError(f"--alpha is {quoted(alpha)}. Give a number, or several with commas between.") from None
    chosen = grid[0] if grid and len(grid) == 1 else grid
    return lw.ridge(
        formula,
        files,
        alpha=chosen,
        cv=int(cv) if cv.isdecimal() else cv.lower(),
        unpenalized=unpenalized or (),
        **options,
    )


def _present(
    fit: Fit, files: Files, check: bool, explain: bool, as_json: bool, style: str, save: str | None, report: str | None
) -> None:
    checks = fit.check(files) if check else None
    working = fit.explain(files) if explain else None
    if report:
        from leastwise.report.page import write_report

        write_report(fit, files, None, None, report, checks)
    if save:
        fit.save(save)
    if as_json:
        extras = {
            "checks": checks and [asdict(found) for found in checks],
            "explain": working and working.render(style),
        }
        _print_json(fit.to_dict() | {name: value for name, value in extras.items() if value})
    else:
        print(
            Document(
                tuple(part for shown in (fit.document(), checks, working) if shown for part in shown.parts)
            ).render(style)
        )


def _print_json(value: dict[str, Any]) -> None:
    print(json.dumps(plain(value), allow_nan=False))


def _loaded(path: str) -> Fit:
    fit = lw.load(path)
    if not isinstance(fit, Fit):
        raise LeastwiseError(
            f"{printable(path)} is a summary, not a model. Fit it with lw.ols or lw.ridge, and save that."
        )
    for note in notes.about_scale(fit.design):
        print(printable(note), file=sys.stderr)
    return fit


def _predict(
    files: Files, model: str, interval: str | None, level: float, weights: str | None, output: str | None
) -> None:
    from leastwise.views import predictions

    fit = _loaded(model)
    if output in (None, "-"):
        predictions.write(fit, files, sys.stdout.buffer, interval, level, weights)
    elif output:
        lw.read(model).refuse_as_output(output)
        fit.write_predictions(files, output, interval, level, weights)


def _score(files: Files, model: str, weights: str | None, as_json: bool) -> None:
    found = _loaded(model).errors(files, weights=weights)
    if as_json:
        _print_json(asdict(found) | {"score": found.r2})
    else:
        print(lw.Table({"n": [found.n], "R-squared": [found.r2], "RMSE": [found.rmse], "MAE": [found.mae]}))
