"""The one error and the one warning that a user can cause, and the wording they share."""

import difflib
import json
import shlex
import unicodedata
from collections.abc import Iterable, Sequence

_LONGEST_QUOTE = 60
_on_command_line = False


class LeastwiseError(ValueError):
    """Bad input. The message names the place, the cause and the remedy."""


class LeastwiseWarning(UserWarning):
    """A warning that some rows of a prediction are NaN, or lie far outside the training data."""


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot send commands to a terminal."""
    if text.isprintable():
        return text
    return "".join(repr(c)[1:-1] if unicodedata.category(c)[0] == "C" else c for c in text)


def quoted(text: object) -> str:
    """A user's name or cell, quoted and cut to a length that fits in a message."""
    shown = printable(str(text))
    if len(shown) > _LONGEST_QUOTE:
        shown = shown[: _LONGEST_QUOTE - len("...")] + "..."
    return f"'{shown}'"


def listing(items: Iterable[object], most: int = 6) -> str:
    """The first few items, and a count of the rest."""
    shown = [printable(str(item)) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(count: float, noun: str) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,.0f} {noun}" + ("" if count == 1 else "s")


def unknown(noun: str, name: str, known: Sequence[str], where: str = "") -> LeastwiseError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    by_case = {option.casefold(): option for option in known}
    near = difflib.get_close_matches(name.casefold(), by_case, n=1, cutoff=0.6)
    hint = f"Did you mean {quoted(by_case[near[0]])}?" if near else f"Choose from: {listing(known, 12)}."
    if near and noun == "column" and not by_case[near[0]].replace(".", "_").isidentifier():
        hint += f" In a formula, that needs backticks: `{printable(by_case[near[0]])}`."
    return LeastwiseError(f"There is no {noun} {quoted(name)}{printable(where)}. {hint}")


def one_of(what: str, value: object, allowed: Sequence[object]) -> None:
    """Raise LeastwiseError unless `value` is among those `allowed`."""
    if not isinstance(value, str | int) or value not in allowed:
        raise LeastwiseError(f"{what} is {quoted(value)}. Choose from: {listing(allowed)}.")


def checked_bool(keyword: str, value: object) -> bool:
    """Check a keyword's value, and return it as a bool. A list or a word would otherwise count as true."""
    if getattr(value, "ndim", 0) or value not in (False, True):
        raise LeastwiseError(f"{keyword} is {quoted(value)}. Give True or False.")
    return bool(value)


def use_command_syntax() -> None:
    """Make this process spell its advice for the command line from now on."""
    global _on_command_line
    _on_command_line = True


def in_syntax(*, python: str, command: str) -> str:
    """The wording for Python or for the command line. Call it when a message is made, never at import."""
    return command if _on_command_line else python


def option(name: str, value: str | float | None = None) -> str:
    """A keyword as the caller would type it: cov="HC3" or --cov HC3; without a value, cov= or --cov."""
    flag = name.replace("_", "-")
    if value is None:
        return in_syntax(python=f"{name}=", command=f"--{flag}")
    if isinstance(value, bool):
        return in_syntax(python=f"{name}={value}", command=f"--{flag}" if value else f"--no-{flag}")
    literal = json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value)
    return printable(in_syntax(python=f"{name}={literal}", command=f"--{flag} {shlex.quote(str(value))}"))


def read_option(name: str, value: str | int | None = None) -> str:
    """A keyword of `read` as the caller would type it: lw.read(path, decimal=",") or --decimal ,"""
    keyword = option(name, value)
    argument = f"{keyword}..." if value is None else keyword
    return in_syntax(python=f"lw.read(path, {argument})", command=keyword)


def missing_extra(extra: str, error: ImportError) -> ImportError:
    """The error that says how to install an optional dependency."""
    return ImportError(
        f"This needs the '{extra}' extra ({error}). In the leastwise folder, run: pip install \".[{extra}]\""
    )
