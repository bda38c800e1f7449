"""A table of named columns that prints well and converts to other libraries and to JSON."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from leastwise.atomic import FilePath
from leastwise.errors import unknown
from leastwise.render.formats import Latex

Format = Callable[[float], str]


class Exportable(ABC):
    """A result that exports in full to Markdown, LaTeX or HTML, with users' text escaped."""

    @abstractmethod
    def render(self, style: str) -> str:
        """Render as "text", "markdown", "latex" or "html"."""

    def to_markdown(self) -> str:
        """Markdown, with any equations between $$ signs."""
        return self.render("markdown")

    def to_latex(self) -> str:
        """LaTeX, without a preamble."""
        return self.render("latex")

    def to_html(self) -> str:
        """An HTML fragment."""
        return self.render("html")


class Printable(Exportable):
    """A result that prints as text, and shows as Markdown in a notebook."""

    def __repr__(self) -> str:
        return self.render("text")

    def _repr_markdown_(self) -> str:
        return self.to_markdown()


class Tabular(Exportable):
    """A result that is one table, so that it can be given a caption and saved for a paper."""

    @abstractmethod
    def _as_table(self, style: str) -> Table:
        """The table to write in a style of `render`, or as "csv" or "docx"."""

    def to_latex(self, caption: str | None = None, label: str | None = None, *, booktabs: bool = False) -> str:
        """LaTeX, without a preamble. By default it is a tabular and its notes, which need no package.

        caption, label: make it a numbered table. One that is wider than the text is shrunk, which needs graphicx, and
            one of over 40 rows runs over pages, which needs longtable.
        booktabs: draw the rules with that package.
        """
        from leastwise.render import latex
        from leastwise.render.grid import Grid

        return latex.render(Grid.of(self._as_table("latex")), caption=caption, label=label, booktabs=booktabs)

    def save(
        self, path: FilePath, caption: str | None = None, label: str | None = None, *, booktabs: bool = False
    ) -> None:
        """Write the table in the format of the path's extension: .tex, .docx, .html, .md, .txt or .csv.

        All but CSV take a `caption`. `label` and `booktabs` are for LaTeX, as in `to_latex`. Word needs the docx extra.
        """
        from leastwise.render import files

        files.save(self, path, caption=caption, label=label, booktabs=booktabs)


@dataclass(frozen=True, kw_only=True)
class TableParts:
    """A table's columns and formatting options: see `Table`."""

    columns: dict[str, NDArray[Any]]
    formats: dict[str, Format]
    blank: bool
    figures: frozenset[str]
    rules: frozenset[int]
    keys: int
    head: tuple[tuple[str, ...], ...]
    centred: bool


class Table(Tabular):
    """Columns of equal length. `table["name"]` is a read-only array, and `len(table)` counts rows.

    `np.asarray(table)` holds the numeric columns. `notes` say what a reader must know.

    A column's name may be a user's, so it never decides how the column looks. Floats are shown to four digits
    unless `formats` has a function for their column, and NaN is left out if `blank`. `figures` names the columns
    of text that are aligned as numbers are, and a line is drawn above each of the rows numbered in `rules`.
    The first `keys` columns say which row is which, so they are repeated where a wide table is split.
    `head` has rows of headings to show in place of the names, and `centred` sets the figures under the middle of those.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        notes: Sequence[str] = (),
        *,
        formats: Mapping[str, Format] | None = None,
        blank: bool = False,
        figures: Collection[str] = (),
        rules: Collection[int] = (),
        keys: int = 1,
        head: Sequence[Sequence[str]] = (),
        centred: bool = False,
    ) -> None:
        self.notes = tuple(notes)
        self._parts = TableParts(
            columns={name: read_only(values) for name, values in columns.items()},
            formats=dict(formats or {}),
            blank=blank,
            figures=frozenset(figures),
            rules=frozenset(rules),
            keys=keys,
            head=tuple(map(tuple, head)),
            centred=centred,
        )

    def _as_table(self, style: str) -> Table:
        return self

    @property
    def _columns(self) -> dict[str, NDArray[Any]]:
        return self._parts.columns

    @property
    def columns(self) -> tuple[str, ...]:
        """The column names."""
        return tuple(self._columns)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        if not isinstance(key, str):
            return np.asarray(np.asarray(self)[key])
        if key not in self._columns:
            raise unknown("column", key, self.columns, " in this table")
        return self._columns[key]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def __array__(self, dtype: Any = None, *, copy: bool | None = None) -> NDArray[Any]:
        numeric = [values for values in self._columns.values() if values.dtype.kind in "fiu"]
        return np.column_stack(numeric).astype(dtype)

    def to_dict(self) -> dict[str, list[Any]]:
        """The columns as lists."""
        return {name: values.tolist() for name, values in self._columns.items()}

    def to_pandas(self) -> Any:
        """A pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self._columns, copy=True)

    def to_polars(self) -> Any:
        """A Polars DataFrame."""
        import polars as pl

        return pl.DataFrame({name: v.tolist() if v.dtype == object else v for name, v in self._columns.items()})

    @overload
    def to_csv(self, path: None = None) -> str: ...

    @overload
    def to_csv(self, path: FilePath) -> None: ...

    def to_csv(self, path: FilePath | None = None) -> str | None:
        """Write the columns to `path` as CSV, with all their digits and without the notes; or return that text.

        NaN is an empty cell. Text that a spreadsheet would run as a formula gets an apostrophe in front.
        """
        from leastwise.render import csv_text

        if path is None:
            return csv_text.table_as_csv(self, terminal=False).decode()
        csv_text.write_table(self, path)
        return None

    def __repr__(self) -> str:
        return self.render("text", elide=True)

    def _repr_html_(self) -> str:
        return self.render("html", elide=True)

    def render(self, style: str, *, elide: bool = False) -> str:
        """Render as "text", "markdown", "latex" or "html"; with `elide`, only the ends of a long or wide table."""
        from leastwise.render import layouts
        from leastwise.render.grid import Grid

        return layouts.render(Grid.of(self, elide=elide), style)


def read_only(values: Any) -> NDArray[Any]:
    array: NDArray[Any] = np.asarray(values).view()
    if array.dtype.kind == "U" and isinstance(values, list | tuple) and Latex in map(type, values):
        array = np.array(values, dtype=object)  # an array of strings would lose the mark
    array.flags.writeable = False
    return array


def json_ready(value: Any) -> Any:
    """The value as JSON can hold it: lists, dicts, numbers and text. NaN and infinity become None."""
    if isinstance(value, Table):
        value = value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: json_ready(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
