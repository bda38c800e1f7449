"""Every format, folder and stream gives the fit of the same rows in a frame."""

import bz2
import datetime
import gzip
import lzma
import subprocess
import sys
import zipfile

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlwt

import leastwise as lw
from leastwise.sources import streams
from leastwise.sources.opening import open_table
from leastwise.sources.text import chunks, reader, workbook
from tests.support import close, mixed_frame

FRAME = mixed_frame(300)[["x", "g", "y"]].round(4)
FORMULA = "y ~ x + g"
RIGHT = lw.ols(FORMULA, FRAME)
CSV = FRAME.to_csv(index=False).encode()


def assert_right(data, formula=FORMULA, **options):
    fit = lw.ols(formula, data, **options)
    assert (fit.terms, fit.n) == (RIGHT.terms, len(FRAME))
    close(fit.coef, RIGHT.coef, 1e-12)
    return fit


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def to_xls(path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for row, cells in enumerate([FRAME.columns, *FRAME.itertuples(index=False)]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    book.save(path)


def to_ipc_stream(path):
    with pa.ipc.new_stream(str(path), pa.table(FRAME).schema) as stream:
        stream.write_table(pa.table(FRAME), 50)


WRITERS = {
    "gzip": lambda path: path.write_bytes(gzip.compress(CSV[:900]) + gzip.compress(CSV[900:])),
    "bz2": lambda path: path.write_bytes(bz2.compress(CSV)),
    "xz": lambda path: path.write_bytes(lzma.compress(CSV)),
    "zstd": lambda path: path.write_bytes(pa.compress(CSV, "zstd", asbytes=True)),
    "zip": lambda path: zipped(path, {"README.txt": "Hello", "d/a.csv": CSV, "__MACOSX/d/._a.csv": "\0"}),
    "parquet in a zip": lambda path: zipped(path, {"a.parquet": FRAME.to_parquet()}),
    "feather": lambda path: pyarrow.feather.write_feather(FRAME, path, chunksize=70),
    "arrow stream": to_ipc_stream,
    "stata 114": lambda path: FRAME.to_stata(path, write_index=False, version=114),
    "stata 118, packed": lambda path: FRAME.to_stata(path, write_index=False, version=118, compression="gzip"),
    "spss": lambda path: pyreadstat.write_sav(FRAME, str(path)),
    "spss, compressed": lambda path: pyreadstat.write_sav(FRAME, str(path), compress=True),
    "sas transport": lambda path: pyreadstat.write_xport(FRAME, str(path)),
    "xls": to_xls,
    "ods": lambda path: FRAME.to_excel(path, index=False, engine="odf"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", WRITERS)
def test_formats_are_told_by_their_content(kind, tmp_path, small_batches):
    path = tmp_path / ("data.ods" if kind == "ods" else "data")
    WRITERS[kind](path)
    fit = assert_right(path, "y ~ .", cov="HC1")
    fit.write_predictions(path, tmp_path / "out.csv")
    close(pd.read_csv(tmp_path / "out.csv").fit, RIGHT.predict(FRAME))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_cut_short_is_refused(kind, tmp_path):
    path = tmp_path / ("data.ods" if kind == "ods" else "data")
    WRITERS[kind](path)
    path.write_bytes(path.read_bytes()[: 601 if kind == "sas transport" else path.stat().st_size // 2 + 1])
    with pytest.raises(lw.LeastwiseError, match="Cannot"):
        lw.ols(FORMULA, path)


def test_a_zip_of_two_tables_is_refused(tmp_path):
    with pytest.raises(lw.LeastwiseError, match="train.csv, test.csv. Unpack"):
        lw.ols(FORMULA, zipped(tmp_path / "a.zip", {"train.csv": CSV, "test.csv": CSV}))


@pytest.mark.parametrize("start", [b"\x89PNG\r\n\x1a\n", b"%PDF-1.7\n", b"SQLite format 3\0", b"\x93NUMPY"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_another_binary_file_is_called_that_without_its_bytes(start, pack, tmp_path):
    (tmp_path / "a.csv").write_bytes(pack(start + np.random.default_rng(0).bytes(3000)))
    with pytest.raises(lw.LeastwiseError, match=r"^\S+ is a binary file [\w ,.]+$"):
        lw.ols(FORMULA, tmp_path / "a.csv")


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_value_labels_and_declared_missing_codes(kind, tmp_path):
    path = tmp_path / f"a.{kind}"
    gap = "a" if kind == "dta" else -9
    frame = pd.DataFrame({"y": [1.0, 2, 4, 7, 8, 9], "size": [1, 1, 2, 3, gap, 3], "score": [1, 2, 5, 3, 4, 2]})
    labels = {"size": {1: "small", 2: "medium", 3: "large"}, "score": {1: "never", 5: "always"}}
    declared = {"missing_user_values" if kind == "dta" else "missing_ranges": {"size": [gap]}}
    getattr(pyreadstat, f"write_{kind}")(frame, str(path), variable_value_labels=labels, **declared)
    fit = lw.ols("y ~ size + score", path)
    assert (fit.terms[1:], fit.dropped) == (["sizemedium", "sizelarge", "score"], {"size": 1})
    close(lw.ols("y ~ size", path).coef, [1.5, 2.5, 6.5])
    assert lw.ols("y ~ size", lw.read(path, as_is=True)).terms[1:] == ["size"]
    assert lw.ols("y ~ size", lw.read(path, missing=2)).terms[1:] == ["sizelarge"]


def test_the_extra_is_named_when_it_is_absent(tmp_path, monkeypatch):
    FRAME.to_stata(tmp_path / "a.dta")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(lw.LeastwiseError, match=r"pip install .*\[stata\]"):
        lw.ols(FORMULA, tmp_path / "a.dta")


def test_options_for_lines_are_refused_where_there_are_none(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(lw.LeastwiseError, match="no lines. Leave out skip"):
        lw.ols(FORMULA, lw.read(tmp_path / "a.parquet", skip=2))


class OnlyAStream:
    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table(FRAME).__arrow_c_stream__(requested_schema)


def test_tables_that_are_not_files(small_batches):
    odd_names = FRAME.rename(columns={"x": 'x "1"'})
    close(lw.ols('y ~ `x "1"` + g', duckdb.from_df(odd_names)).coef, RIGHT.coef)
    for data in (ds.dataset(pa.table(FRAME)), duckdb.from_df(FRAME), FRAME.to_dict("records")):
        close(assert_right(data, cov="HC3").se, lw.ols(FORMULA, FRAME, cov="HC3").se)
        close(RIGHT.predict(data), RIGHT.predict(FRAME))
    assert_right(OnlyAStream())
    with pytest.raises(lw.LeastwiseError, match="only once"):
        lw.ols(FORMULA, OnlyAStream(), cov="HC3")


def test_records_may_lack_keys_and_serve_as_x():
    assert lw.ols("y ~ x", [{"y": 1, "x": 1}, {"y": 5}, {"x": 2, "y": 2}]).dropped == {"x": 1}
    close(lw.ols(FRAME[["x", "g"]].to_dict("records"), FRAME.y.to_numpy()).coef, RIGHT.coef)


def test_a_lazy_frame_of_128_bit_integers():
    frame = pl.LazyFrame({"x": pl.Series([1, 2, 4], dtype=pl.Int128), "y": [3, 5, 9]})
    close(lw.ols("y ~ x", frame).coef, [1, 2])


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_folders_that_keep_deleted_rows_are_refused(marker, kind, tmp_path):
    folder = tmp_path / "table"
    FRAME.to_parquet(folder, partition_cols=["g"])
    (folder / marker).parent.mkdir()
    (folder / marker).write_text("{}")
    for data in (folder, tmp_path, folder / "g=a", folder / "**" / "*.parquet"):
        with pytest.raises(lw.LeastwiseError, match=rf"{kind} format.*\("):
            lw.ols(FORMULA, data)


def test_spark_timestamps_far_in_the_future(tmp_path):
    days = [datetime.datetime(2020, 1, 1), datetime.datetime(2021, 1, 1), datetime.datetime(9999, 12, 31)]
    table = pa.table({"day": days, "y": [float(day.toordinal()) for day in days]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    close(lw.ols("y ~ day", tmp_path / "a.parquet").coef[1], 1)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("keys", "formula", "terms"),
    [
        (["k=3.1", "k=3.10"], "y ~ factor(k)", ["factor(k)3.10"]),
        (["month=01", "month=10"], "y ~ .", ["month"]),
        (["k=9007199254740992", "k=9007199254740993"], "y ~ factor(k)", ["factor(k)9007199254740993"]),
        (["my%20key=a%2Fb", "my%20key=c%3Dd", "my%20key=__HIVE_DEFAULT_PARTITION__"], "y ~ my_key", ["my_keyc=d"]),
        (["dose=0.5", "dose=1.5"], "y ~ dose", ["dose"]),
        (["k=1", "k=b"], "y ~ k", ["kb"]),
    ],
)
def test_hive_keys_are_typed_across_all_the_files(keys, formula, terms, suffix, tmp_path):
    for k, key in enumerate(keys):
        folder = tmp_path / "run=1" / key
        folder.mkdir(parents=True)
        getattr(pd.DataFrame({"y": [9.0 * k, 9.0 * k + 2]}), f"to_{suffix}")(folder / f"part.{suffix}", index=False)
    fit = lw.ols(formula, tmp_path)
    assert fit.terms[1:] == terms
    close(fit.coef[1], 1 if terms == ["month"] else 9)


def test_a_folder_has_the_files_that_pyarrow_finds(tmp_path):
    folder = tmp_path / "table"
    for name, rows in {
        "table/part-0.parquet": FRAME[:100],
        "table/000001_0": FRAME[100:200],
        "elsewhere/part-2.parquet": FRAME[200:],
        "table/_temporary/part-0.parquet": FRAME[:100],
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        rows.to_parquet(tmp_path / name)
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    assert_right(ds.dataset(folder))
    assert_right([folder / "**" / "*.parquet", folder / "000001_0"])
    (folder / "README").write_text("Some words")
    zipped(folder / "all.zip", {"a.csv": CSV})
    assert assert_right(folder).notes == ("Did not read README, all.zip with the folder's other files.",)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_saved_index_is_no_part_of_dot(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    frame = FRAME.set_axis(pd.Index(np.arange(300) ** 2, name="case"))
    (pq.write_table if suffix == "parquet" else pyarrow.feather.write_feather)(pa.table(frame), path)
    assert_right(path, "y ~ .")
    assert_right(ds.dataset(path, format=suffix), "y ~ .")
    assert lw.ols("y ~ case", path).n == 300


def test_a_hidden_sheet_is_read_only_when_named(tmp_path):
    path = tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as writer:
        FRAME[:50].to_excel(writer, sheet_name="Old", index=False)
        FRAME.to_excel(writer, sheet_name="New", index=False)
        writer.book["Old"].sheet_state = "hidden"
    assert_right(path)
    assert lw.ols(FORMULA, lw.read(path, sheet="Old")).n == 50


def test_a_stored_fraction_is_the_same_level_and_number_as_in_a_frame(tmp_path):
    frame = pd.DataFrame({"dose": [1.234, 2.345, 1.234, 2.345], "y": [1, 5, 3, 7]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    close(lw.ols("y ~ factor(dose)", tmp_path / "a.xlsx").predict(frame), [2, 6, 2, 6])
    close(lw.ols("y ~ dose", lw.read(tmp_path / "a.xlsx", decimal=",")).coef[1], 4 / 1.111)


def test_a_merged_title_and_a_merged_number(tmp_path):
    book = openpyxl.Workbook()
    for row in (["A title"], ["x", "y"], [1, 2], [None, 4], [2, 5], [None, 7]):
        book.active.append(row)
    for cells in ("A1:B1", "A3:A4", "A5:A6"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    close(lw.ols("y ~ x", tmp_path / "a.xlsx").coef, [0, 3], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_workbook_is_measured_in_bytes_before_it_is_read(is_shared, tmp_path, monkeypatch):
    path = tmp_path / "a.xlsx"
    FRAME.assign(text="@" if is_shared else "a" * 4000).to_excel(path, index=False)
    if is_shared:
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        sheet = "xl/worksheets/sheet1.xml"
        members[sheet] = members[sheet].replace(b't="inlineStr"><is><t>@</t></is>', b't="s"><v>0</v>')
        strings = members.get("xl/sharedStrings.xml", b"<sst><si><t>@</t></si></sst>")
        zipped(path, members | {"xl/sharedStrings.xml": strings.replace(b"@", b"a" * 4000)})
    assert_right(path)
    monkeypatch.setattr(workbook, "MAX_TEXT_BYTES", 2**20)
    monkeypatch.setattr(workbook, "CalamineWorkbook", None)
    with pytest.raises(lw.LeastwiseError, match="over 1 MB of text"):
        lw.ols(FORMULA, path)


@pytest.mark.slow
@pytest.mark.parametrize("store_schema", [False, True])
def test_long_repeated_strings_come_a_few_rows_at_a_time(store_schema, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BATCH_BYTES", 2**20)
    codes = np.arange(3000) % 2
    table = pa.table({"g": pa.DictionaryArray.from_arrays(codes, ["a" * 20_000, "b" * 20_000]), "y": 3.0 * codes})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=store_schema)
    batches = open_table(tmp_path / "a.parquet", ["g"]).batches({"g": None})
    assert max(batch.length for batch in batches) * 20_000 <= 2**20
    close(lw.ols("y ~ g", tmp_path / "a.parquet").coef[1], 3)


@pytest.mark.parametrize("before", [65_534, 65_535, 65_536])
def test_an_accent_that_straddles_the_end_of_the_head(before, write):
    start = "y,g\n" + "1,a\n2,b\n" * 8000
    path = write(start + "1," + "a".ljust(before - len(start) - 6) + "\n5,Köln\n")
    assert path.read_bytes().index("ö".encode()) == before
    assert lw.ols("y ~ g", path).terms[-1] == "gKöln"


@pytest.mark.slow
@pytest.mark.parametrize("size", [200_000, 3_000_000])
def test_a_long_quoted_cell_in_a_file_with_a_blank_line(size, write, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**21)
    cell = "some words\n" * (size // 11)
    close(lw.ols("y ~ x", write(f'y,x,note\n1,1,a\n\n3,2,"{cell}"\n5,3,c\n')).coef, [-1, 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("separator", "cell", "last"),
    [(",", "7", "-"), (", ", "7", "8"), (", ", "7.5", "8"), (";", "1.200", "2,5"), (",", "", "8"), (",", "5%", "8%")],
)
def test_no_column_reads_the_file_again_for_itself(separator, cell, last, write, monkeypatch):
    names = [f"x{k}" for k in range(30)]
    rows = [["y", *names], *(["1"] + [cell] * 30 for _ in range(300)), ["2"] + [last] * 30]
    path = write("\n".join(map(separator.join, rows)))
    passes = []
    monkeypatch.setattr(reader, "chunks", lambda *arguments: passes.append(1) or chunks.chunks(*arguments))
    list(open_table(path, names).batches(dict.fromkeys(names)))
    assert len(passes) <= 3


@pytest.mark.slow
def test_a_plain_file_is_read_without_pandas(write):
    path = write("g,x,y\na,1,2.5\nb,2,NA\n\na,4,3.5\nb,5,6\nTotal,12,12\n")
    code = f"import sys, leastwise; leastwise.ols('y ~ x + g', {str(path)!r}); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0


def test_a_binary_file_that_is_mostly_zeros_is_called_binary(tmp_path):
    path = tmp_path / "data.db"
    path.write_bytes(b"SQLite format 3\0\x10\0\1\1" + bytes(4000))
    with pytest.raises(lw.LeastwiseError, match="binary file"):
        lw.ols("y ~ x", path)
