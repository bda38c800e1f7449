"""Saving a table, in the format that the file's extension names."""

from __future__ import annotations

from leastwise.access import parts_of
from leastwise.atomic import FilePath, output_path, replacing
from leastwise.errors import LeastwiseError, checked_bool, option, printable
from leastwise.render import csv_text, latex, layouts
from leastwise.render.formats import as_text
from leastwise.render.grid import Grid
from leastwise.render.table import Table, Tabular

_STYLES = {".tex": "latex", ".docx": "docx", ".html": "html", ".md": "markdown", ".txt": "text", ".csv": "csv"}


def style_of(path: FilePath) -> str:
    suffix = output_path(path).suffix.lower()
    if suffix not in _STYLES:
        raise LeastwiseError(
            f"Cannot tell a table's format from the name {printable(str(path))}. End it in one of {', '.join(_STYLES)}."
        )
    return _STYLES[suffix]


def save(result: Tabular, path: FilePath, *, caption: str | None, label: str | None, booktabs: bool) -> None:
    """Write a table to `path`, whole or not at all."""
    content = contents(result, style_of(path), caption=caption, label=label, booktabs=booktabs)
    with replacing(path) as stream:
        stream.write(content)


def contents(result: Tabular, style: str, *, caption: str | None, label: str | None, booktabs: bool) -> bytes:
    """The bytes of a table's file in this style. Text is UTF-8."""
    if style != "latex" and (label is not None or checked_bool("booktabs", booktabs)):
        keyword = option("booktabs" if label is None else "label")
        raise LeastwiseError(f"{keyword} is for LaTeX alone. Leave it out, or write a .tex file.")
    table = result._as_table(style)
    if style == "csv":
        if caption is not None:
            raise LeastwiseError(f"A CSV file has no place for a caption. Leave {option('caption')} out.")
        return _as_csv(table)
    grid = Grid.of(table)
    if style == "latex":
        return f"{latex.render(grid, caption=caption, label=label, booktabs=booktabs)}\n".encode()
    caption = None if caption is None else as_text(caption)
    if style == "docx":
        from leastwise.render import word

        return word.render(grid, caption)
    opening = '<!DOCTYPE html>\n<meta charset="utf-8">\n<title>Table</title>\n' if style == "html" else ""
    return f"{opening}{layouts.render(grid, style, caption)}\n".encode()


def _as_csv(table: Table) -> bytes:
    """A table of data keeps all its digits. One that was set for a paper is written as shown, above its notes."""
    if not parts_of(table).head:
        return csv_text.table_as_csv(table, terminal=False)
    grid = Grid.of(table)
    notes = [[note] + [""] * (len(grid.left) - 1) for note in grid.notes]
    return csv_text.text_as_csv(grid.head + grid.body + notes)
