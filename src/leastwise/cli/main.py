"""The Typer application, and how the process ends. `commands` is imported late, so that --help is quick."""

import gc
import inspect
import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from leastwise import __version__
from leastwise.cli import options
from leastwise.cli.help import SectionedCommand
from leastwise.errors import LeastwiseError, LeastwiseWarning, printable, use_command_syntax
from leastwise.keyword_hints import hint_for_command

_WRONG_OPTION = 2  # the exit status

app = typer.Typer(
    help='Linear, ridge and lasso regression. Start with: leastwise ols "y ~ a + b" data.csv',
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


_FITTING = (options.FoldOptions, options.Output, options.ReadOptions)
_COMMANDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "ols": (
        "Fit by least squares, with or without fixed effects.",
        (options.FitInputs, options.LeastSquaresOnly, *_FITTING),
    ),
    "iv": (
        "Fit with instruments, by two-stage least squares.",
        (options.FitInputs, options.LeastSquaresOnly, *_FITTING),
    ),
    "ridge": (
        "Fit ridge regression, choosing alpha by cross-validation.",
        (options.FitInputs, options.PenaltyOptions, options.RidgeOnly, *_FITTING),
    ),
    "lasso": (
        "Fit the lasso or the elastic net, which drop terms.",
        (options.FitInputs, options.PenaltyOptions, options.LassoOnly, *_FITTING),
    ),
    "subsets": (
        "Choose variables, by best subsets or stepwise selection.",
        (options.FitInputs, options.SubsetsOnly, *_FITTING),
    ),
    "pcr": ("Fit on the leading principal components.", (options.FitInputs, options.PCROnly, *_FITTING)),
    "predict": (
        "Write each row with its prediction, as CSV.",
        (options.ModelInputs, options.PredictOptions, options.ReadOptions),
    ),
    "score": (
        "Measure a saved model on rows that have the response.",
        (options.ModelInputs, options.ScoreOptions, options.ReadOptions),
    ),
    "compare": ("Set saved models side by side, in a table for a paper.", (options.CompareOptions,)),
    "export": ("Write a saved model as a SQL query.", (options.ExportOptions,)),
}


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


def _parameters(command: str) -> dict[str, inspect.Parameter]:
    _, groups = _COMMANDS[command]
    return {name: parameter for group in groups for name, parameter in inspect.signature(group).parameters.items()}


def _register(command: str) -> None:
    """Add a command to the app. Typer reads options from a signature, so its function gets that of its groups."""

    def called(**arguments: Any) -> None:
        _run(command, arguments)

    parameters = _parameters(command)
    called.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    called.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    summary, _ = _COMMANDS[command]
    app.command(command, help=summary, cls=SectionedCommand)(called)


for _command in _COMMANDS:
    _register(_command)


def _hint_at_wrong_options(arguments: list[str]) -> None:
    """Exit with a hint if `hint_for_command` has one for these arguments."""
    if arguments and arguments[0] in _COMMANDS:
        hint = hint_for_command(arguments, _parameters(arguments[0]))
        if hint:
            print(f"Error: {printable(hint)}", file=sys.stderr)
            sys.exit(_WRONG_OPTION)


def _prepare_streams() -> None:
    """Hold each closed standard stream's descriptor, so that no file takes it, and escape what cannot be encoded.

    Closed input and output still fail when they are used.
    """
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
    """Turn SIGTERM and SIGHUP into SystemExit, so that temporary files are removed.

    A signal that is ignored, as under nohup, stays so.
    """
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def run() -> None:
    """The entry point. Whatever a user or the system does ends in one message and no traceback."""
    _prepare_streams()
    _exit_on_signals()
    use_command_syntax()
    _hint_at_wrong_options(sys.argv[1:])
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
