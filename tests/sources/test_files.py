"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw
from leastwise.sources.text import chunks
from tests.support import close

random = np.random.default_rng(0)
N = 400
FRAME = pd.DataFrame(
    {
        "town": random.choice(["Köln", "Crêt d’Eau", "Old, Town"], N),
        "price": random.uniform(900, 9000, N).round(2),
        "floor_area": random.normal(0, 50, N).round(1),
        "rooms": random.integers(1, 7, N),
        "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, N), "D"),
    }
)
FORMULA = "price ~ floor_area + rooms + town + sold"
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")


def saved(sep=",", **formats):
    columns = {name: FRAME[name].map(form) for name, form in formats.items()}
    return FRAME.assign(**columns).to_csv(index=False, sep=sep, lineterminator="\n")


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "clean": CLEAN,
    "semicolons": saved(";"),
    "tabs": saved("\t"),
    "bars": saved("|"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "sep line": "sep=;\n" + saved(";"),
    "titles": "price,,,,\nExported 2024,by us\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "padding": saved(";").replace(";", " ; ").replace("\n", " \n "),
    "space before quotes": FRAME.iloc[:, ::-1].to_csv(index=False).replace(',"', ', "'),
    "header case": CLEAN.replace("floor_area", "Floor Area").replace("price", "PRICE"),
    "index column": FRAME.to_csv(),
    "line breaks in cells": saved(town=lambda town: town.replace(" ", "\n")),
    "decimal commas": saved(";", price=german, floor_area=german),
    "quoted decimal commas": saved(price=german, floor_area=german),
    "currency": saved(price="${:,.2f}".format, floor_area=lambda x: f"{x} €".replace("-", "−")),
    "accounts": saved(
        price=lambda x: f"{x:,.2f}".replace(",", "\u00a0"), floor_area=lambda x: f"({-x})" if x < 0 else x
    ),
    "percent": saved(rooms="{}00%".format),
    "total": CLEAN + f"Total,{FRAME.price.sum():.2f},{FRAME.floor_area.sum():.1f},{FRAME.rooms.sum()},\n",
    "spaces": saved(" "),
    "runs of spaces and tabs": saved("|", town="~{}~".format).replace("~", '"').replace("|", "  \t "),
    "runs of tabs": saved("|", town="~{}~".format).replace("~", '"').replace("0|", "0\t\t").replace("|", "\t"),
    "aligned, with spaces in cells": saved("|").replace("0|", "0\t\t").replace("|", "   "),
    "header in a comment": "# " + saved(" "),
    "row names": FRAME.set_axis([f"r{k}" for k in range(N)]).to_csv(sep="\t", index_label=False),
    **{
        form: saved(sold=lambda day, form=form: day.strftime(form))
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d %b %Y",
            "%B %d, %Y",
            "%Y-%m-%dT01:00:00+01:00",
            "%m/%d/%Y 12:00 AM",
        )
    },
}


def assert_clean(data):
    fit, right = lw.ols(FORMULA, data), lw.ols(FORMULA, FRAME)
    assert (fit.terms, fit.n, fit.n_dropped) == (right.terms, N, 0)
    close(fit.coef, right.coef, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_forms(form, cut, write, request):
    if cut:
        request.getfixturevalue("small_batches")
    assert_clean(write(FORMS[form]))


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("zipped", [False, True])
def test_encodings(encoding, zipped, write, small_batches):
    path = write(CLEAN, encoding=encoding)
    if zipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert_clean(path)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_first_accent_late_in_the_file(encoding, write, small_batches):
    path = write("y,g\n" + "1,a\n2,b\n" * 20_000 + "5,Köln\n", encoding=encoding)
    assert lw.ols("y ~ g", path).terms[-1] == "gKöln"


def test_another_encoding_can_be_named(write):
    path = write("y,g\n1,да\n2,нет\n4,да\n", encoding="cp1251")
    assert lw.ols("y ~ g", lw.read(path, encoding="cp1251")).terms[-1] == "gнет"


def test_parquet_folders_and_several_files(tmp_path, write):
    FRAME.to_parquet(tmp_path / "one.parquet", row_group_size=50)
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["town", "rooms"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    FRAME[150:].to_parquet(tmp_path / "rest.parquet")
    first = write(FRAME[:150].iloc[:, ::-1].to_csv(index=False, sep=";"))
    for data in (
        tmp_path / "one.parquet",
        tmp_path / "parts",
        str(tmp_path / "parts/*/*/*"),
        [first, tmp_path / "rest.parquet"],
    ):
        assert_clean(data)


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Notes about price"])
    sheet = book.create_sheet("Sales")
    for row in (["A title"], [], list(FRAME), *FRAME.itertuples(index=False)):
        sheet.append([None, *row])
    book.save(path)
    assert_clean(path)
    book.copy_worksheet(sheet)["C9"] = "unknown"
    book.save(path)
    assert_clean(lw.read(path, sheet=2))
    for data, message in (
        (path, "(?s)Several sheets.*sheet="),
        (lw.read(path, sheet="Sale"), "mean 'Sales'"),
        (lw.read(path, sheet=3), "'unknown' at line 9"),
    ):
        with pytest.raises(lw.LeastwiseError, match=message):
            lw.ols(FORMULA, data)


def test_missing_spellings_are_counted_by_column(write):
    rows = "".join(
        f"{k},{cell},a\n" for k, cell in enumerate(["NA", "n/a", "", ".", "?", "-", "#DIV/0!", "None", " NaN "])
    )
    fit = lw.ols("y ~ x + g", write(f"y,x,g\n{rows}1,2,None\n2,3,a\n4,4,NA\n5,6,None\n"))
    assert (fit.dropped, fit.terms[-1]) == ({"x": 9, "g": 1}, "gNone")


@pytest.mark.parametrize(
    ("sep", "early", "late", "values"),
    [
        (",", "3", "2.5", (3, 2.5)),
        (";", "3", "2,5", (3, 2.5)),
        (";", "1.200", "2,5", (1200, 2.5)),
        (";", "1.200", "2.5", (1.2, 2.5)),
        (",", "", "7", None),
    ],
)
def test_what_only_the_last_row_shows(sep, early, late, values, write, small_batches):
    fit = lw.ols("y ~ x - 1", write(f"y{sep}x\n" + f"1{sep}{early}\n" * 3000 + f"1{sep}{late}\n"))
    x = np.repeat(values, [3000, 1]) if values else np.array([7])
    close(fit.coef, [x.sum() / (x @ x)], 1e-14)


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        ("y;x\n2.600;1\n3.100;2\n1.500;4\n", "(?s)'2.600' at line 2.*decimal=", {"decimal": ","}),
        ("y,x\n1,01/02/2024\n2,03/04/2024\n4,05/05/2024\n", "(?s)'01/02/2024' at line 2.*dates=", {"dates": "mdy"}),
        ("y:x\n1:2\n2:3\n4:4\n", "no column", {"separator": ":"}),
        ("y,x\n\n" + "1,2\n" * 3000 + "3,about 4\n", "'x' has 'about 4' at line 3003", None),
        ("y,x\n1,many\n" + "1,2\n" * 3000, "'x' has 'many' at line 2", None),
        ("y,x\n" + "1,many\n" * 300 + "1,2\n" * 3000, "'x' has 'many' at line 2", None),
        ("y;x\n1;2.5\n2;3,5\n", "'3,5' at line 3.*decimal mark", None),
        ("y,x\n1,$2\n2,€3\n3,$5\n", "currenc", None),
        ("y,x\n1,13/01/2024\n2,01/13/2024\n", "line 3.*not a date", None),
        ("y,x\n1,2\n2,3,5\n3,3\n", "Line 3 .* 3 cells", None),
        ("y,x\n1,2\n2\n3,3\n", "Line 3 .* 1 cell ", None),
        ('y,x,note\n1,2,"open\n2,3,b\n3,5,c\n', "Line 2 .*quote", None),
        ("y,x\n1,2\n2,inf\n", "'x' is infinite at line 3", None),
        ("y,x,x\n1,2,3\n", "2 columns named 'x'", None),
        ("y,x\n", "no rows", None),
        ("", "is empty", None),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals_name_the_cause(text, message, remedy, write, small_batches):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols("y ~ x", write(text))
    if remedy:
        assert lw.ols("y ~ x", lw.read(write(text), **remedy)).n == 3


def test_rows_that_only_look_like_totals_are_kept(write):
    assert lw.ols("y ~ x", write("y,x\n2,1\n4,2\n6,3\n12,6\n")).n == 4
    assert lw.ols("y ~ g", write("y,g\n1,Total\n2,Part\n3,Part\n4,Total\n")).n == 4


def test_totals_above_a_footnote(write, small_batches):
    sums = f"{FRAME.price.sum():.2f},{FRAME.floor_area.sum():.1f},{FRAME.rooms.sum()}"
    means = f"{FRAME.price.mean():.2f},{FRAME.floor_area.mean():.3f},{FRAME.rooms.mean():.3f}"
    for foot in (
        f"Total,{sums},\n\nSource: us,,,,\n",
        f"Mean,{means},\nTotal:,{sums},\n",
        f"All,{sums},\nA note,,,,\n",
    ):
        fit = lw.ols("price ~ floor_area + rooms", write(CLEAN + foot))
        assert fit.n == N
        assert re.match("Left out lines? 402", fit.notes[0])
    assert lw.ols("y ~ x", write("x,y\n1,2\n2,3\n4,4\nTotal,9\n")).n == 3


def test_subtotals_under_a_label_of_their_own_are_asked_about(write):
    with pytest.raises(lw.LeastwiseError, match="line 8 .*Total"):
        lw.ols("y ~ x", write("g,x,y\na,1,2\na,2,5\na all,3,7\nb,4,1\nb,5,1\nb all,9,2\nTotal,12,9\n"))


def test_a_last_row_of_real_data_is_kept(write):
    fit = lw.ols("y ~ x", write("x,y\n" + "".join(f"{2**k},{2**k * 8 + 64}\n" for k in range(4, 20))))
    assert fit.n == 16
    assert len(fit.predict(write("quality,x\nGood,100\nPoor,300\nAverage,200\n"))) == 3


def test_two_stray_quotes_do_not_swallow_the_rows_between(write):
    with pytest.raises(lw.LeastwiseError, match="Line 3 .*quote"):
        lw.ols("y ~ x", write('y,x,note\n1,2,a\n2,3,"Big deal\n3,5,b\n4,4,12" pipe\n5,9,c\n'))


def test_labels_do_not_depend_on_the_file(write):
    assert lw.ols("y ~ factor(v)", write("y,v\n1,3.1\n2,3.10\n3,4.0\n4,4\n")).terms[1:] == [
        "factor(v)3.10",
        "factor(v)4",
    ]
    fit = lw.ols("y ~ g", [write("y,g\n1,T\n2,F\n"), write("y,g\n3,T\n", "more.csv")])
    close([*fit.predict({"g": [True, False]}), *fit.predict(write("g\nT\n"))], [2, 2, 2])
    close(lw.ols("g ~ 1", write("g\nT\nF\nT\nT\n")).coef, [0.75])


def test_a_decimal_mark_is_not_guessed_against_other_evidence(write):
    files = [write('y,x\n1,"1,5"\n2,"2,25"\n'), write('y,x\n3,"1,125"\n4,"2,375"\n', "more.csv")]
    for data in (files, files[::-1], write("v;x;y\n1.5;1.200;1\n1.6;2.600;2\n1.7;950;4\n", "unused.csv")):
        with pytest.raises(lw.LeastwiseError, match="decimal="):
            lw.ols("y ~ x", data)


def test_dotted_dates_are_day_first_unless_told_otherwise(write):
    path = write("y,x\n1,01.02.2024\n2,01.03.2024\n")
    close([lw.ols("y ~ x", data).coef[1] for data in (path, lw.read(path, dates="mdy"))], [1 / 29, 1])


def test_padded_large_integers_keep_their_digits(write):
    close(lw.ols("y ~ x", write("y, x\n" + "".join(f"{k}, {17 * 10**17 + 100 * k}\n" for k in range(8)))).coef[1], 0.01)


def test_a_column_without_a_heading(write):
    path = write(",y\n2024-01-01,1\n2024-01-03,2\n")
    close(lw.ols("y ~ column1", path).coef[1], 0.5)
    with pytest.raises(lw.LeastwiseError, match="column1"):
        lw.ols("y ~ .", path)


def test_a_stray_quote_is_text(write, small_batches):
    assert lw.ols("y ~ x", write('y,x,size\n1,2,5" pipe\n' + "1,2,a\n3,5,b\n" * 2000)).n == 4001


@given(st.text('a,"\n\r', max_size=40), st.integers(1, 9))
def test_chunks_lose_no_byte_and_count_their_lines(text, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", size)
        pieces = list(chunks.chunks(io.BytesIO(text.encode()), 0, ",", "text"))
    assert b"".join(piece.data for piece in pieces) == text.encode()
    assert sum(piece.lines for piece in pieces) == len(text.splitlines())


def test_paths_that_cannot_be_read(tmp_path, write):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(CLEAN.encode())[:900])
    for data, message in (
        (tmp_path / "none.csv", "no data file"),
        (tmp_path / "cut.gz", "Cannot read"),
        (write("PAR1 and no more", "a.parquet"), "Cannot read"),
        (write("PK\x03\x04 and no more", "a.xlsx"), "as a workbook"),
        ([write(CLEAN)] * 2, "twice"),
        ([write(CLEAN), write("price\n1\n", "short.csv")], "no column .* in .*short.csv"),
    ):
        with pytest.raises(lw.LeastwiseError, match=message):
            lw.ols(FORMULA, data)


@pytest.mark.slow
@given(
    st.binary(max_size=60)
    | st.text('0123456789.,;"\n\r\t -e$%/aT', max_size=60).map(lambda text: b"y,x\n" + text.encode())
)
def test_any_bytes_give_a_fit_or_a_clear_error(tmp_path, content):
    (tmp_path / "any.csv").write_bytes(content)
    try:
        fit = lw.ols("y ~ x", tmp_path / "any.csv")
    except lw.LeastwiseError:
        return
    assert 1 <= fit.n <= len(content.splitlines())
