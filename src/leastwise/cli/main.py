"""The commands' arguments. Work starts in `commands`, imported late so that --help is at once."""

import gc
import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from leastwise import __version__
from leastwise.errors import LeastwiseError, LeastwiseWarning, use_command_syntax

app = typer.Typer(
    help='Linear, ridge and lasso regression. Start with: leastwise ols "y ~ a + b" data.csv',
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


Formula = Annotated[
    str,
    typer.Argument(metavar="FORMULA", help='As in R, in quotes: "y ~ a + log(b)", or "y ~ ." for all columns.'),
]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A file written by --save.")]
Paths = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="Files (CSV, xlsx, Parquet and more) or folders; - is standard input."),
]
Where = Annotated[
    str | None, _option("""Fit only the rows that meet this, such as "year >= 1985 & state != 'tx'".""", metavar="TEST")
]
Weights = Annotated[str | None, _option("Column of weights: inverse variances, as in R.", metavar="COL")]
WeightKind = Annotated[str, _option("precision (default), or frequency for counts of rows.", metavar="KIND")]
Folds = Annotated[str | None, _option("Column of fold labels.", metavar="COL")]
Time = Annotated[str | None, _option("Column of times, which puts the rows in order.", metavar="COL")]
Gap = Annotated[int | None, _option("Periods left out before each forward fold (default 0).", metavar="N")]
Seed = Annotated[int | None, _option("Of the shuffle into folds (default 0).", metavar="N")]
Alpha = Annotated[str | None, _option("The penalty, or a grid such as 0.1,1,10. By default it is tuned.", metavar="A")]
Rule = Annotated[str, _option("min (default), or 1se for the one-standard-error rule.", metavar="NAME")]
Standardize = Annotated[bool, _option("Penalise columns scaled to unit variance (default).")]
PenalizeIntercept = Annotated[bool, _option("Penalise the intercept too.", "--penalize-intercept")]
Unpenalized = Annotated[list[str] | None, _option("A term to leave free. May be repeated.", metavar="TERM")]
Json = Annotated[bool, _option("Print one JSON object.", "--json")]
Save = Annotated[str | None, _option("Write the model, for predict and score.", metavar="M.json")]
Report = Annotated[str | None, _option("Write a one-page report.", metavar="R.html")]
Explain = Annotated[bool, _option("Show the working, step by step.", "--explain")]
Check = Annotated[bool, _option("Test the model's assumptions.", "--check")]
Style = Annotated[str, _option("Print as text (default), markdown, latex or html.", "--format", metavar="STYLE")]
Separator = Annotated[
    str | None, _option("Between cells, if it is not found: one character, tab or space.", metavar="CHAR")
]
Decimal = Annotated[str | None, _option("The decimal mark, where 2.600 could be either: . or ,", metavar="MARK")]
Dates = Annotated[list[str] | None, _option("For 01/02/2024, dmy or mdy. For 20240201, ymd.", metavar="ORDER")]
Sheet = Annotated[str | None, _option("A workbook's sheet, by name or number.", metavar="NAME")]
Encoding = Annotated[str | None, _option("Of text that is not UTF-8, UTF-16 or cp1252.", metavar="NAME")]
Missing = Annotated[
    list[str] | None,
    _option("A value that means a missing one; COL=VALUE for one column. May be repeated.", metavar="VALUE"),
]
Skip = Annotated[list[str] | None, _option("Lines to leave out, such as 2,14,20-25 or east.csv:14.", metavar="LINES")]
Header = Annotated[str | None, _option("The header's line, or none.", metavar="LINE")]
AsIs = Annotated[bool, _option("Take every row and value as data, and NA as a word.", "--as-is")]
Percent = Annotated[list[str] | None, _option("A column of percentages, with % or without.", metavar="COL")]
YearsFrom = Annotated[int | None, _option("The first year that two digits stand for (default 1969).", metavar="YEAR")]
Threads = Annotated[int | None, _option("Use this many threads.", metavar="N")]


def _show_version(asked: bool) -> None:  # noqa: FBT001  Typer passes it by position
    if asked:
        print(f"leastwise {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    *,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Only --version comes before a command."""


def _run(command: str, arguments: dict[str, Any]) -> None:
    gc.set_threshold(200_000)  # collecting while the libraries load, and again at exit, costs a fifth of a small run
    from leastwise.cli import commands

    gc.freeze()  # what is loaded is here to stay, so no later collection need look at it
    commands.run(command, arguments)
    gc.freeze()


@app.command()
def ols(
    formula: Formula,
    files: Paths,
    *,
    where: Where = None,
    weights: Weights = None,
    weight_kind: WeightKind = "precision",
    cov: Annotated[str | None, _option("Robust standard errors: HC0, HC1, HC2 or HC3.", metavar="KIND")] = None,
    cluster: Annotated[str | None, _option("Column to cluster standard errors by.", metavar="COL")] = None,
    sigma2: Annotated[float | None, _option("A known error variance.", metavar="V")] = None,
    cv: Annotated[str | None, _option("Measure the held-out error: K folds, loo or forward.", metavar="K")] = None,
    folds: Folds = None,
    time: Time = None,
    gap: Gap = None,
    seed: Seed = None,
    check: Check = False,
    explain: Explain = False,
    as_json: Json = False,
    style: Style = "text",
    save: Save = None,
    report: Report = None,
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    missing: Missing = None,
    skip: Skip = None,
    header: Header = None,
    as_is: AsIs = False,
    percent: Percent = None,
    years_from: YearsFrom = None,
    threads: Threads = None,
) -> None:
    """Fit by least squares."""
    _run("ols", locals())


@app.command()
def ridge(
    formula: Formula,
    files: Paths,
    *,
    alpha: Alpha = None,
    cv: Annotated[str | None, _option("K folds (10 when tuning), loo, forward or gcv.", metavar="K")] = None,
    folds: Folds = None,
    time: Time = None,
    gap: Gap = None,
    rule: Rule = "min",
    seed: Seed = None,
    standardize: Standardize = True,
    penalize_intercept: PenalizeIntercept = False,
    unpenalized: Unpenalized = None,
    solver: Annotated[str, _option("auto, direct, or iterative for very many columns.", metavar="NAME")] = "auto",
    where: Where = None,
    weights: Weights = None,
    weight_kind: WeightKind = "precision",
    check: Check = False,
    explain: Explain = False,
    as_json: Json = False,
    style: Style = "text",
    save: Save = None,
    report: Report = None,
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    missing: Missing = None,
    skip: Skip = None,
    header: Header = None,
    as_is: AsIs = False,
    percent: Percent = None,
    years_from: YearsFrom = None,
    threads: Threads = None,
) -> None:
    """Fit ridge regression, choosing alpha by cross-validation."""
    _run("ridge", locals())


@app.command()
def lasso(
    formula: Formula,
    files: Paths,
    *,
    alpha: Alpha = None,
    l1_ratio: Annotated[float, _option("1 (default) is the lasso, and less the elastic net.", metavar="SHARE")] = 1.0,
    positive: Annotated[bool, _option("Allow no penalised coefficient below zero.", "--positive")] = False,
    cv: Annotated[str | None, _option("K folds (10 when tuning), forward or gcv.", metavar="K")] = None,
    folds: Folds = None,
    time: Time = None,
    gap: Gap = None,
    rule: Rule = "min",
    seed: Seed = None,
    standardize: Standardize = True,
    penalize_intercept: PenalizeIntercept = False,
    unpenalized: Unpenalized = None,
    where: Where = None,
    weights: Weights = None,
    weight_kind: WeightKind = "precision",
    check: Check = False,
    explain: Explain = False,
    as_json: Json = False,
    style: Style = "text",
    save: Save = None,
    report: Report = None,
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    missing: Missing = None,
    skip: Skip = None,
    header: Header = None,
    as_is: AsIs = False,
    percent: Percent = None,
    years_from: YearsFrom = None,
    threads: Threads = None,
) -> None:
    """Fit the lasso or the elastic net, which drop terms."""
    _run("lasso", locals())


@app.command()
def predict(
    model: Model,
    files: Paths,
    *,
    interval: Annotated[str | None, _option("Add bounds: prediction or confidence.", metavar="KIND")] = None,
    level: Annotated[float, _option("Of the interval (default 0.95).", metavar="P")] = 0.95,
    weights: Weights = None,
    output: Annotated[
        str | None, _option("Write here, not to standard output.", "-o", "--output", metavar="OUT.csv")
    ] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    missing: Missing = None,
    skip: Skip = None,
    header: Header = None,
    as_is: AsIs = False,
    percent: Percent = None,
    years_from: YearsFrom = None,
    threads: Threads = None,
) -> None:
    """Write each row with its prediction, as CSV."""
    _run("predict", locals())


@app.command()
def score(
    model: Model,
    files: Paths,
    *,
    weights: Weights = None,
    as_json: Json = False,
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    missing: Missing = None,
    skip: Skip = None,
    header: Header = None,
    as_is: AsIs = False,
    percent: Percent = None,
    years_from: YearsFrom = None,
    threads: Threads = None,
) -> None:
    """Measure a saved model on rows that have the response."""
    _run("score", locals())


def _prepare_streams() -> None:
    """Hold the number of each closed stream with a file that fails in the same way, so that no other takes it."""
    if sys.stdin is None:
        os.open(os.devnull, os.O_WRONLY)
    if sys.stdout is None:
        os.open(os.devnull, os.O_RDONLY)
    if sys.stderr is None:  # or `print` would send warnings to standard output, among the results
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")


def _exit_on_signals() -> None:
    """Leave by an exception, so that drafts are removed. A signal that is ignored, as under nohup, stays so."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def run() -> None:
    """The entry point. Whatever a user or the system does ends in one message and no traceback."""
    _prepare_streams()
    _exit_on_signals()
    use_command_syntax()
    warnings.simplefilter("always", LeastwiseWarning)
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        try:
            # On Windows, Typer would expand $x, %x% and * in a formula. `read` expands patterns of files itself.
            app(prog_name="leastwise", windows_expand_args=False)
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except LeastwiseError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: Out of memory. Fit fewer terms or folds.")
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        if sys.stdout:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would try to flush again
        sys.exit(141 if isinstance(error, BrokenPipeError) else f"Error: Cannot write the output: {error.strerror}.")
