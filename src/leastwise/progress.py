"""A progress bar for passes over files that take long, shown only in a terminal."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from leastwise.errors import printable

T = TypeVar("T")
PATIENCE = 1.0  # seconds before a bar appears


def tracked(steps: Iterable[tuple[T, float]], label: str) -> Iterator[T]:
    """Yield the items of (item, fraction done) pairs, with a progress bar once that has taken long."""
    is_terminal = sys.stderr and sys.stderr.isatty()
    started = time.monotonic()
    rest = iter(steps)
    for item, _ in rest:
        yield item
        if is_terminal and time.monotonic() - started > PATIENCE:
            yield from _with_bar(rest, label)


def _with_bar(steps: Iterator[tuple[T, float]], label: str) -> Iterator[T]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(f"Reading {printable(label)}"), total=1.0)
        for item, done in steps:
            bar.update(task, completed=done)
            yield item
