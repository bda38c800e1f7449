"""A table as a Word document, by python-docx."""

from __future__ import annotations

import io
from typing import Any

from leastwise.errors import LeastwiseError, missing_extra, printable
from leastwise.render.grid import Figure, Grid, extent, figure_of

try:
    import docx
    from docx.enum.section import WD_ORIENT
    from docx.enum.table import WD_TABLE_ALIGNMENT
    from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_TAB_ALIGNMENT
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn
    from docx.shared import Inches, Pt, RGBColor
except ImportError as error:
    raise missing_extra("docx", error) from None

_MOST_COLUMNS = 63  # that Word allows
_MOST_CELLS = 50_000
_SIZE = 10.0  # points, of the type
_SMALLEST = 6.0
_CHARACTER = 0.55  # a character's width, as a share of the type's size
_PADDING = 5.4  # points, which Word leaves on each side of a cell
_HEAVY, _LIGHT = 8, 4  # eighths of a point, of a rule


def render(grid: Grid, caption: str | None) -> bytes:
    """The file of a document that holds the caption, the table and its notes."""
    count = len(grid.left)
    if not 0 < count <= _MOST_COLUMNS or count * len(grid.body) > _MOST_CELLS:
        raise LeastwiseError(
            f"This table has {len(grid.body):,} rows and {count:,} columns, and one for Word takes 1 to "
            f"{_MOST_COLUMNS} columns and up to {_MOST_CELLS:,} cells. Save it as .csv."
        )
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    figures = [grid.figures(k) for k in range(count)]
    extents = list(map(extent, figures))
    characters = [width + 1 for width in grid.aligned_widths()]
    size, widths = _fit_to_page(document.sections[0], characters)
    _set_styles(document.styles, size)
    if caption:
        document.add_paragraph(printable(caption), style="Caption")
    table = document.add_table(len(grid.head) + len(grid.body), count)
    table.alignment = WD_TABLE_ALIGNMENT.CENTER
    table.autofit = False
    rows = [row.cells for row in table.rows]
    for k, width in enumerate(widths):
        table.columns[k].width = Pt(width)
        for cells in rows:
            cells[k].width = Pt(width)
        before, after = (side * size * _CHARACTER for side in extents[k])
        spare = max(width - 2 * _PADDING - before - after, 0.0)
        point = before + (spare / 2 if grid.centred else spare)
        for row, cells in enumerate(rows[len(grid.head) :]):
            paragraph = cells[k].paragraphs[0]
            _write(paragraph, grid.body[row][k], grid.alignment(k), figures[k][row], point)
            paragraph.paragraph_format.keep_with_next = grid.continues(row)
    _write_head(grid, table)
    for row in {0, *grid.rules} & set(range(len(grid.body))):
        _rule(rows[len(grid.head) + row], "top", _LIGHT)
    _rule(rows[0], "top", _HEAVY)
    _rule(rows[-1], "bottom", _HEAVY)
    for note in grid.notes:
        document.add_paragraph(printable(note)).paragraph_format.space_before = Pt(3)
    stream = io.BytesIO()
    document.save(stream)
    return stream.getvalue()


def _fit_to_page(section: Any, characters: list[int]) -> tuple[float, list[float]]:
    """The size of type and the columns' widths, in points. A wide table turns the page, and then shrinks."""
    section.left_margin = section.right_margin = Inches(1)

    def largest_size() -> float:
        room: float = section.page_width.pt - 2 * section.left_margin.pt - 2 * _PADDING * len(characters)
        return room / (_CHARACTER * sum(characters))

    if largest_size() < _SIZE - 1:
        section.orientation = WD_ORIENT.LANDSCAPE
        section.page_width, section.page_height = section.page_height, section.page_width
    size = min(largest_size(), _SIZE)
    widths = [count * max(size, 0.0) * _CHARACTER + 2 * _PADDING for count in characters]
    return max(int(size), _SMALLEST), widths  # below the smallest size, cells wrap


def _set_styles(styles: Any, size: float) -> None:
    normal, caption = styles["Normal"], styles["Caption"]
    normal.font.name = "Times New Roman"
    normal.font.size = Pt(size)
    normal.paragraph_format.space_before = normal.paragraph_format.space_after = Pt(1)
    normal.paragraph_format.line_spacing = 1
    caption.font.size = Pt(_SIZE + 1)
    caption.font.color.rgb = RGBColor(0, 0, 0)
    caption.paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    caption.paragraph_format.keep_with_next = True


def _write(paragraph: Any, text: str, alignment: str, figure: Figure | None = None, point: float = 0.0) -> None:
    """Fill a cell. In a table, Word aligns a figure on a decimal tab stop with no tab before it."""
    if figure:
        paragraph.paragraph_format.tab_stops.add_tab_stop(Pt(point), WD_TAB_ALIGNMENT.DECIMAL)
    else:
        paragraph.alignment = getattr(WD_ALIGN_PARAGRAPH, alignment.upper())
    number = None if alignment == "left" else figure_of(text)
    paragraph.add_run(text.rstrip("*").replace("-", "−") if number else printable(text))
    if number and number.stars:
        paragraph.add_run(number.stars).font.superscript = True


def _write_head(grid: Grid, table: Any) -> None:
    for k, row in enumerate(table.rows[: len(grid.head)]):
        row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # repeats it on each page
        for text, columns in grid.spans(k):
            cell = row.cells[columns[0]].merge(row.cells[columns[-1]])
            _write(cell.paragraphs[0], text, grid.alignment(columns[0]))


def _rule(cells: Any, side: str, weight: int) -> None:
    """Draw a line along one side of a row. python-docx has no borders, so they are written as XML."""
    for cell in cells:
        properties = cell._tc.get_or_add_tcPr()
        borders = properties.find(qn("w:tcBorders"))
        if borders is None:
            borders = OxmlElement("w:tcBorders")
            properties.append(borders)
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): str(weight)}))
