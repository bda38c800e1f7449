"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw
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
    "labelled total": CLEAN + "Total,1,2,3,\n",
    "unlabelled total": CLEAN
    + f"Köln,{FRAME.price.sum():.2f},{FRAME.floor_area.sum():.1f},{FRAME.rooms.sum()},2024-01-01\n",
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


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_forms(form, cut, write, request):
    if cut:
        request.getfixturevalue("small_batches")
    assert_clean(write(FORMS[form]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("zipped", [False, True])
def test_encodings(encoding, zipped, write, small_batches):
    path = write(CLEAN, encoding=encoding)
    if zipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert_clean(path)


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
        (path, "Several sheets.*--sheet"),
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
        ("y;x\n2.600;1\n3.100;2\n1.500;4\n", "'2.600' at line 2.*--decimal", {"decimal": ","}),
        ("y,x\n1,01/02/2024\n2,03/04/2024\n4,05/05/2024\n", "'01/02/2024' at line 2.*--dates", {"dates": "mdy"}),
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


def test_a_stray_quote_is_text(write, small_batches):
    assert lw.ols("y ~ x", write('y,x,size\n1,2,5" pipe\n' + "1,2,a\n3,5,b\n" * 2000)).n == 4001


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
