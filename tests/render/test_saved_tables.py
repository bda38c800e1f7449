import csv
import re
import shutil
import subprocess
import sys

import docx
import numpy as np
import pytest
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_TAB_ALIGNMENT

import leastwise as lw
from tests.support import command, mixed_frame

FRAME = mixed_frame(120).assign(unit=np.arange(120) % 28)
NASTY = '=1+1 50% $β_1 & {x} #2 \\input{f} ~^<b>é "a--b" \x1b'
SMALL = lw.ols("I(-y) ~ x", FRAME)
WITHIN = lw.ols("I(-y) ~ x + I(1e7 * z) | g", FRAME, cluster="unit")
TABLE = lw.compare(SMALL, WITHIN, names=["[a]", "*"], labels={"x": NASTY}, stars=True, digits=3, notes=NASTY)
SHOWN = NASTY.replace("\x1b", r"\x1b")


def test_word_reads_back(tmp_path):
    TABLE.save(tmp_path / "t.docx", caption=NASTY)
    document = docx.Document(tmp_path / "t.docx")
    rows = {row.cells[0].text: row.cells[1:] for row in document.tables[0].rows}
    assert [cell.text for cell in document.tables[0].rows[0].cells] == ["", "I(-y)", "I(-y)"]
    assert [cell.text for cell in rows[SHOWN]] == [f"−{-fit['x'].coef:.3f}***" for fit in (SMALL, WITHIN)]
    assert [cell.text for cell in rows["g effects"] + rows["Clusters"]] == ["No", "Yes", "", "28"]
    estimate = rows[SHOWN][0].paragraphs[0]
    assert estimate.runs[-1].font.superscript
    (stop,) = estimate.paragraph_format.tab_stops
    assert stop.alignment == WD_TAB_ALIGNMENT.DECIMAL
    assert stop.position == rows["R²"][0].paragraphs[0].paragraph_format.tab_stops[0].position
    assert document.paragraphs[0].text == document.paragraphs[-1].text == SHOWN


@pytest.mark.slow
def test_a_wide_word_table_fits_its_page_or_is_refused(tmp_path):
    lw.compare(*[WITHIN] * 9).save(tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    (page,) = document.sections
    assert page.orientation == WD_ORIENT.LANDSCAPE
    assert sum(column.width for column in document.tables[0].columns) < page.page_width - 1.9 * page.left_margin
    with pytest.raises(lw.LeastwiseError, match=r"Save it as \.csv"):
        lw.Table({"k": np.arange(60_000)}).save(tmp_path / "t.docx")


def test_without_python_docx_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "docx", None)
    monkeypatch.delitem(sys.modules, "leastwise.render.word", raising=False)
    monkeypatch.delattr("leastwise.render.word", raising=False)
    with pytest.raises(ImportError, match=r'pip install "\.\[docx\]"'):
        TABLE.save(tmp_path / "t.docx")
    assert not list(tmp_path.iterdir())


def test_a_spreadsheet_runs_no_formula_and_negates_no_error(tmp_path):
    TABLE.save(tmp_path / "t.csv")
    rows = list(csv.reader((tmp_path / "t.csv").read_text("utf-8").splitlines()))
    assert rows[4][:2] == [f"'{SHOWN}", f"{SMALL['x'].coef:.3f}***"]
    assert rows[5][:2] == ["", f"[{SMALL['x'].se:.3f}]"]
    assert rows[-1] == [f"'{SHOWN}", "", ""]
    SMALL.table().save(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == SMALL.table().to_csv()


@pytest.mark.parametrize("table", [TABLE, SMALL.table()], ids=["comparison", "table"])
@pytest.mark.parametrize(("suffix", "style"), [("tex", "latex"), ("md", "markdown"), ("HTML", "html"), ("txt", "text")])
def test_a_file_holds_its_export_and_its_caption(table, suffix, style, tmp_path):
    path = tmp_path / f"t.{suffix}"
    table.save(path)
    assert path.read_text("utf-8").endswith(table.render(style) + "\n")
    table.save(path, caption="Wages <b>")
    assert "Wages " in path.read_text("utf-8")
    assert style == "text" or "<b>" not in path.read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("t.pdf", {}, r"End it in one of \.tex, \.docx"),
        ("t.csv", {"caption": "A"}, "no place for a caption"),
        ("t.md", {"booktabs": True}, "booktabs= is for LaTeX"),
        ("t.docx", {"label": "a"}, "label= is for LaTeX"),
        ("t.tex", {"label": "a"}, "Give caption= too"),
        ("t.tex", {"caption": "A", "label": "a}\\b"}, "is no key"),
    ],
)
def test_a_refusal_leaves_the_old_file(name, keywords, message, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(lw.LeastwiseError, match=message):
        TABLE.save(tmp_path / name, **keywords)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("booktabs", [False, True])
@pytest.mark.parametrize("shape", ["awkward", "wide", "long"])
def test_latex_fits_the_page_with_the_packages_that_it_names(shape, booktabs, tmp_path):
    fits = [SMALL, WITHIN] * 5 if shape == "wide" else [lw.ols("y ~ factor(unit)", FRAME)] * 6
    table = TABLE if shape == "awkward" else lw.compare(*fits, stars=True)
    body = table.to_latex(NASTY, "tab:a_1", booktabs=booktabs)
    preamble = re.match(r"% In the preamble: (.*)", body)[1]
    assert ("longtable" in preamble, "booktabs" in preamble) == (shape == "long", booktabs)
    source = tmp_path / "paper.tex"
    source.write_text(f"\\documentclass{{article}}{preamble}\\begin{{document}}\n{body}\n\\end{{document}}", "utf-8")
    run = subprocess.run(["pdflatex", "-halt-on-error", source], cwd=tmp_path, capture_output=True, input=b"")
    log = run.stdout.decode(errors="replace")
    assert run.returncode == 0, log[-2000:]
    assert not re.search("Overfull|too large", log)
    assert r"\newlabel{tab:a_1}{{1}" in (tmp_path / "paper.aux").read_text("utf-8")


@pytest.mark.slow
def test_the_command_makes_the_table_that_python_does(tmp_path):
    paths = tmp_path / "a.json", tmp_path / "b.json"
    SMALL.save(paths[0])
    WITHIN.save(paths[1])
    run = command(
        *("compare", *paths, "--names", "A", "--names", "B", "--keep", "x", "--stars-at", "0.1,0.01", "--digits", 2),
        *("--labels", "g=G = 1", "--latex-labels", "x=$x_1$", "--stats", "clusters,n", "--rows", 'Mine=No,"1,2"'),
        *("--rows", "standard errors=", "--notes", "Note.", "--replace-notes", "--caption", "C", "--label", "t"),
        *("--booktabs", "-o", tmp_path / "t.tex"),
    )
    assert run.returncode == 0, run.stderr
    keywords = {"names": ["A", "B"], "keep": "x", "stars": [0.1, 0.01], "digits": 2, "stats": ["clusters", "n"]}
    keywords |= {"labels": {"g": "G = 1", "x": lw.Latex("$x_1$")}, "notes": "Note.", "replace_notes": True}
    same = lw.compare(SMALL, WITHIN, rows={"Mine": ["No", "1,2"], "standard errors": None}, **keywords)
    assert (tmp_path / "t.tex").read_text() == same.to_latex("C", "t", booktabs=True) + "\n"
    assert command("compare", *paths).stdout == f"{lw.compare(SMALL, WITHIN)}\n"
    model = paths[0].rename(tmp_path / "model.txt")
    assert command("compare", model, "-o", model).returncode == 1
    assert lw.load(model).n == SMALL.n
