"""A line is left out where that is certain, asked about where it only may be, and otherwise data."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import leastwise as lw
from leastwise import errors
from leastwise.cli.main import app
from leastwise.sources import opening
from leastwise.sources.text import chunks, line_rule
from tests.sources.advice import asked, followed, ways_on
from tests.support import close, command

FOLDER = Path(__file__).parents[1] / "cases" / "rows"
CASES = {case["file"]: case for case in json.loads((FOLDER / "cases.json").read_text())}
TAKEN_AS_IS = ("real_row_named_total.csv", "level_NA_quoted.csv")  # in the others, the first way on is the right one

random = np.random.default_rng(3)
FRAME = pd.DataFrame(
    {
        "site": [f"plot {k}" for k in range(30)],
        "x": random.uniform(10, 20, 30).round(1),
        "z": random.integers(1, 40, 30),
        "y": random.uniform(40, 80, 30).round(2),
    }
)
HEADER, *ROWS = FRAME.to_csv(index=False).splitlines()
RIGHT = np.polyfit(FRAME.x, FRAME.y, 1)[::-1]


def summary(label, statistic="sum", rows=slice(None)):
    return ",".join([label, *(f"{value:.2f}" for value in FRAME[rows][["x", "z", "y"]].agg(statistic))])


def table(*parts):
    return "\n".join([HEADER, *(line for part in parts for line in ([part] if isinstance(part, str) else part))]) + "\n"


def assert_right(fit):
    assert fit.n == len(FRAME)
    close(fit.coef, RIGHT)


@pytest.fixture(params=[2**22, 16])
def any_chunks(request, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", request.param)


def assert_case(case, n, terms, coef):
    assert (n, terms) == (case["n"], list(case["coef"]))
    close(coef, list(case["coef"].values()), 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_cases_give_the_right_fit_at_once_or_by_their_advice(name, any_chunks):
    case = CASES[name]
    try:
        fit = lw.ols(case["formula"], FOLDER / name)
    except lw.LeastwiseError:
        assert case["outcome"] == "fit or ask"
        fit = followed(case["formula"], FOLDER / name, -1 if name in TAKEN_AS_IS else 0, r"line \d+")
    assert_case(case, fit.n, fit.terms, fit.coef)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["outcome"] == "fit or ask"])
def test_every_way_on_works_on_the_command_line(name, monkeypatch):
    monkeypatch.setattr(errors, "_on_command_line", True)
    case = CASES[name]
    arguments = ["ols", case["formula"], str(FOLDER / name), "--json"]
    runs = [CliRunner().invoke(app, arguments)]
    if runs[0].exception:
        ways = re.findall(r": (--.*)$", str(runs[0].exception), re.MULTILINE)
        runs = [CliRunner().invoke(app, arguments + shlex.split(way)) for way in ways]
        assert len(runs) > 1
    assert [run.exception for run in runs] == [None] * len(runs)
    fit = json.loads(runs[-1 if name in TAKEN_AS_IS else 0].stdout)
    assert_case(case, fit["n"], fit["terms"], fit["coef"])


@pytest.mark.slow
def test_a_real_command_asks_and_takes_the_answer(write):
    path = write(table(ROWS, "lost,-9999,3,50", "Total,1,2,3"))
    arguments = ["ols", "y ~ x", path, "--json"]
    for _ in range(2):
        run = command(*arguments)
        assert (run.returncode, run.stdout) == (1, "")
        arguments += shlex.split(re.search(": (--.*)", run.stderr)[1])
    close(json.loads(command(*arguments).stdout)["coef"], RIGHT)


CERTAIN = {
    "foot": (
        table(ROWS, "", *(summary(name, name.lower()) for name in ("Sum", "Median", "Count", "Var", "Std", "SEM"))),
        "lines 33-38",
    ),
    "sections": (
        table(ROWS[:9], summary("North Total", rows=slice(9)), ROWS[9:], summary("South Total", rows=slice(9, None))),
        "lines 11, 33",
    ),
    "sections and a grand total": (
        table(
            ROWS[:9],
            summary("Subtotal", rows=slice(9)),
            summary("Mean", "mean", slice(9)),
            ROWS[9:],
            summary("Subtotal", rows=slice(9, None)),
            summary("Grand total:"),
        ),
        "lines 11-12, 34-35",
    ),
    "means of sections": (
        table(ROWS[:9], summary("A Average", "mean", slice(9)), ROWS[9:], summary("B Average", "mean", slice(9, None))),
        "lines 11, 33",
    ),
    "other spellings": (table(ROWS, summary("**Total**"), summary("Σ"), summary("STDEV.S", "std")), "lines 32-34"),
    "a ruled header": (table("----,-,:-:,-", ROWS, "________"), "lines 2, 33"),
    "a ratio among the totals": (table(ROWS, f"Total,{FRAME.x.sum():.1f},0.123,{FRAME.y.sum():.2f}"), "line 32"),
    "a short total": (table(ROWS, f"Total,{FRAME.x.sum():.1f}"), "line 32"),
    "comments": (table("# a, b", ROWS[:4], "# c,,,", "// d", "% e, f", ROWS[4:]), "lines 2, 7-9"),
    "footnotes": (table(ROWS, "* provisional", "Note: a, b, c, d, e"), "lines 32-33"),
    "a note at the foot": (table(ROWS, ",,,", "Compiled by us,,,"), "line 33"),
    "rulings": (table("--------", ROWS, "========", "\x1a"), "lines 2, 33-34"),
    "units": (table("name,cm,%,kg", ROWS), "line 2"),
    "files joined end to end": (table(ROWS[:20], "\ufeff" + HEADER, ROWS[20:], HEADER), "lines 22, 33"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", CERTAIN)
def test_what_is_certain_is_left_out_with_a_note(kind, write, any_chunks):
    text, lines = CERTAIN[kind]
    path = write(text)
    fit = lw.ols("y ~ x", path)
    assert_right(fit)
    assert [note.split(" of ")[0] for note in fit.notes] == [f"Left out {lines}"]
    with pytest.warns(lw.LeastwiseWarning, match=f"Left out {lines}"):
        assert len(fit.predict(path)) == len(FRAME)


DOUBTED = {
    "a label alone": table(ROWS[:9], "Total,1,2,3", ROWS[9:]),
    "an average that is not one": table(ROWS, "Average,1,2,3"),
    "a lone maximum": table(ROWS, summary("Max", "max")),
    "one wrong line in a foot": table(ROWS, summary("Total"), "Median,1,2,3"),
    "no label, at the foot": table(ROWS, summary("")),
    "no label, on top": table(summary("", "mean"), ROWS),
    "no label, between sections": table(ROWS[:9], summary("", rows=slice(9)), ROWS[9:]),
    "above their sections": table(
        summary("Total", rows=slice(9)), ROWS[:9], summary("Total", rows=slice(9, None)), ROWS[9:]
    ),
    "all, on top": table(summary("All sites"), ROWS),
    "a second table of another shape": table(ROWS, "", "By year", "year,y", "2030,5", "2031,6"),
    "the header again, after a gap": table(ROWS, "", HEADER, "a,1,2,3"),
    "a second table under a note": table(ROWS, "", "Note: by year", "a,1,2,3"),
    "a second table under a padded title": table(ROWS, "Table 2: by year,,,", "a,1,2,3"),
    "the header again, under a padded title": table(ROWS, "Females,,,", HEADER, "a,1,2,3"),
    "a source that fills the row": table(ROWS, "Source: us, 2021, 2022, 2023"),
    "several long rows": table(ROWS, "a,1,2,3,late", "b,1,2,3,late"),
    "an unknown label at the end of a foot": table(ROWS, summary("Mean", "mean"), "Range,9,38,39"),
    "an unknown label within a foot": table(ROWS, summary("Total"), "Range,9,38,39", summary("SD", "std")),
    "rows commented out": table("#a,1,2,3", ROWS, "# b,4,5,6"),
    "a code": table(ROWS, "a,-99.9,2,50"),
    "a repeated negative value": table("a,-200,2,50", ROWS, "b,-200,2,50"),
    "several codes": table("a,997,2,50", ROWS, "b,999,2,50", "c,15,2,-9999"),
    "codes of a survey": table("a,98,2,50", ROWS, "b,99,2,50", "c,98,2,50"),
    "a word": table(ROWS, "a,n.d.,2,50"),
    "a short row": table(ROWS[:9], "a,15", ROWS[9:]),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", DOUBTED)
def test_what_is_in_doubt_is_asked_about_and_the_advice_works(kind, write, any_chunks):
    path = write(DOUBTED[kind])
    ways = asked("y ~ x", path, r"[Ll]ine \d+")
    assert_right(lw.ols("y ~ x", lw.read(path, **ways[0])))
    if "as_is" in ways[-1]:
        rows = len(DOUBTED[kind].splitlines()) - 1 - len(ways[-1].get("skip", ()))
        assert lw.ols("y ~ x", lw.read(path, **ways[-1])).n == rows


@pytest.mark.slow
@pytest.mark.parametrize(
    "extra",
    [
        summary("Everything"),
        "Max,15,3,50",
        "SD,15,3,50",
        "Total Recall,15,3,50",
        ",15,3,50",
        "Average,15,3,50\nplot,14,3,50\nAverage,12,3,55",
        "outlier,-200,3,50",
        "outlier,12345,3,50",
        "near,25,3,99",
    ],
)
def test_all_else_is_data(extra, write, any_chunks):
    text = table(ROWS[:9], extra, ROWS[9:])
    fit = lw.ols("y ~ x", write(text))
    assert (fit.n, fit.notes) == (len(text.splitlines()) - 1, ())


def test_every_way_on_covers_all_the_words_among_numbers(write):
    path = write(table(ROWS[:9], "a,<0.5,2,50", ROWS[9:], "b,n.d.,2,50"))
    for way in (0, 1):
        assert_right(followed("y ~ x", path, way))


def test_a_total_set_apart_from_a_table_of_numbers_is_asked_about(write, any_chunks):
    lines = [line.partition(",")[2] for line in table(ROWS, "", summary("")).splitlines()]
    assert_right(followed("y ~ x", write("\n".join(lines)), match="line 33 .* sum up"))
    lines[-1] = "15,3,50"
    assert lw.ols("y ~ x", write("\n".join(lines))).n == len(FRAME) + 1


def test_notes_below_the_table_are_no_second_table(write, any_chunks):
    assert_right(lw.ols("y ~ x", write(table(ROWS, ",,,", "Data from our database,,,", "Last updated in May,,,"))))


def test_remarks_beside_a_padded_table_are_no_part_of_it(write):
    lines = [f"{HEADER},,", f"{ROWS[0]},,Total", f"{ROWS[1]},,Mean", *(f"{row},," for row in ROWS[2:])]
    assert_right(lw.ols("y ~ . - site - z", write("\n".join(lines))))


def test_the_advice_for_a_second_table_covers_its_title(write):
    lines = [line.partition(",")[2] for line in table(ROWS).splitlines()]
    path = write("\n".join([*lines, "Run 2,,", *lines[:3]]))
    assert_right(followed("y ~ x", path))
    assert followed("y ~ x", path, 1).n == len(FRAME) + 2


def test_a_header_that_fits_no_row_is_named(write):
    with pytest.raises(lw.LeastwiseError, match="correct the header at line 1") as error:
        lw.ols("y ~ x", write("\n".join([f"{HEADER},comment", *ROWS])))
    assert not ways_on(error.value)


def test_exponents_as_fortran_writes_them(write):
    close(lw.ols("y ~ x", write("x y\n1 0.25D+01\n2 0.5D+01\n4 100.0D-01\n")).coef[1], 2.5)


def test_two_digit_years_of_a_whole_century_are_asked_about(write):
    path = write("y,day\n" + "".join(f"{year},01-Jan-{year % 100:02}\n" for year in range(1930, 2030, 4)))
    close(followed("y ~ day", path, match="either century").coef[1], 1 / 365.25)


@pytest.mark.slow
def test_units_may_come_again_with_the_header(write, any_chunks):
    units = "name,cm,count,kg"
    fit = lw.ols("y ~ x", write(table(units, ROWS[:20], HEADER, units, ROWS[20:])))
    assert_right(fit)
    assert [note.split(" of ")[0] for note in fit.notes] == ["Left out line 2", "Left out lines 23-24"]


def test_a_sure_code_is_asked_about_even_among_few_rows(write):
    assert followed("y ~ x", write("y,x\n1,2\n2,-9999\n3,5\n")).n == 2


def test_percentages_and_years_are_judged_across_files(write):
    paths = [write("y,x,day\n0,0%,31-Dec-68\n1,5%,30-Dec-68\n"), write("y,x,day\n-1,(5),01-Jan-69\n", "more.csv")]
    for order in (paths, paths[::-1]):
        close(followed("y ~ x", order).coef[1], 20)
        close(followed("y ~ day", order).coef[1], -1)


def test_labels_that_start_with_a_hash_are_data(write):
    assert_right(lw.ols("y ~ x", write(table([f"#{row}" for row in ROWS], "# a comment"))))


def test_the_advice_for_as_is_keeps_out_what_is_certain(write):
    path = write(table("# by us", ROWS, summary("Total"), "a,-9999,2,50"))
    assert asked("y ~ x", path)[-1] == {"as_is": True, "skip": [2, 33]}
    assert followed("y ~ x", path, -1).n == len(FRAME) + 1


def test_advice_adds_to_the_options_given(write):
    path = write(table("a,M,1,1", ROWS, "b,-9999,1,50", "junk", "Total,1,2,3"))
    options = {"missing": "M", "skip": 34}
    options |= asked("y ~ x", path, **options)[0]
    options |= asked("y ~ x", path, **options)[0]
    assert options == {"missing": ["M", -9999], "skip": [34, 35]}
    assert_right(lw.ols("y ~ x", lw.read(path, **options)))


def test_advice_about_one_file_leaves_the_others_whole(write):
    paths = [write(table(ROWS[:20]), "a.csv"), write(table("Total,1,2,3", ROWS[20:]), "b.csv")]
    assert_right(followed("y ~ x", paths))
    assert_right(lw.ols("y ~ x", lw.read(paths, skip="b.csv:2")))
    with pytest.raises(lw.LeastwiseError, match="no file 'c.csv'"):
        lw.read(paths, skip="c.csv:2")


def test_a_code_that_is_a_true_value_of_another_column_is_named_for_its_own(write):
    path = write("x,y\n" + "".join(f"{k % 5},{90 + k}\n" for k in range(20)) + "99,95\n")
    assert asked("y ~ x", path)[0] == {"missing": [{"x": 99}]}
    assert followed("y ~ x", path).dropped == {"x": 1}


def test_a_code_is_judged_across_files_and_formats(write, tmp_path):
    FRAME.assign(x=np.float32(-99.9))[:2].to_parquet(tmp_path / "lost.parquet")
    assert_right(followed("y ~ x", [tmp_path / "lost.parquet", write(table(ROWS))], match="-99.9 in 2 rows"))


def test_named_values_are_missing_in_every_kind_of_column(write):
    path = write(
        "y,g,day\n1,a,2024-01-01\n2,b,-9\n3,-9.0,2024-01-05\n4,a,2024-01-09\n6,b,2024-01-02\n-9.0,b,2024-01-04\n"
    )
    assert lw.ols("y ~ g + day", lw.read(path, missing=-9)).dropped == {"g": 1, "day": 1, "y": 1}


def test_as_is_makes_na_a_word_but_not_a_number(write):
    fit = lw.ols("y ~ g", lw.read(write("y,g\n1,EU\n2,NA\nNA,EU\n4,\n5,NA\n"), as_is=True))
    assert (fit.terms[-1], fit.dropped) == ("gNA", {"y": 1, "g": 1})


def test_na_without_the_quotes_of_the_codes_is_missing(write):
    assert lw.ols("y ~ g", write('"y","g"\n1,"EU"\n2,NA\n3,"US"\n4,"EU"\n')).dropped == {"g": 1}
    assert followed("y ~ g", write("y,g\n1,EU\n2,NA\n3,US\n4,EU\n")).dropped == {"g": 1}


def test_the_header_can_be_named_or_denied(write):
    path = write("y,x\n" + "a remark\n" * 300 + "y,x\n1,2\n2,3\n4,4\n")
    for options in ({"header": 302}, {"skip": range(1, 302)}):
        close(lw.ols("y ~ x", lw.read(path, **options)).coef[1], 1.5)
    fit = lw.ols(
        "column1 ~ column2", lw.read(write("a,u\nb,v\na,u\n".replace("a", "1").replace("b", "3")), header=False)
    )
    close(fit.coef, [1, 2])


def test_numbered_columns_are_a_header(write):
    fit = lw.ols(np.array([[1.0, 2, 4], [2, 3, 1], [5, 1, 1], [3, 3, 3], [4, 4, 2]]), np.arange(5.0))
    assert len(fit.predict(write("0,1,2\n2,3,3\n"))) == 1
    with pytest.warns(lw.LeastwiseWarning, match="no header"):
        assert len(fit.predict(write("1.5,1,2\n2,3,3\n"))) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"skip": 0},
        {"skip": "5-2"},
        {"skip": [1.5]},
        {"header": 0},
        {"header": True},
        {"missing": [None]},
        {"years_from": 50},
    ],
)
def test_bad_options_are_named(options, write):
    with pytest.raises(lw.LeastwiseError, match=next(iter(options))):
        lw.read(write(table(ROWS)), **options)


def test_an_option_for_a_column_that_is_not_there(write):
    with pytest.raises(lw.LeastwiseError, match="no column 'q'"):
        lw.ols("y ~ x", lw.read(write(table(ROWS)), missing={"q": 9}))


def test_two_digit_years_on_one_side_keep_their_spacing(write):
    close(lw.ols("y ~ day", write("y,day\n0,31-Dec-73\n1,01-Jan-74\n3,03-Jan-74\n")).coef[1], 1)


def test_two_digit_years_round_2000_need_no_question(write):
    close(lw.ols("y ~ day", write("y,day\n0,31-Dec-99\n1,01-Jan-00\n3,03-Jan-00\n")).coef[1], 1)


def test_eight_digit_dates_at_prediction_follow_the_model(write):
    path = write("y,day,other\n0,20240130,01/02/2024\n2,20240201,02/02/2024\n3,20240202,04/02/2024\n")
    fit = followed("y ~ day", path)
    close(fit.predict(path), [0, 2, 3], atol=1e-9)
    assert followed("y ~ day + other", path, dates="ymd").n == 3
    assert lw.ols("y ~ factor(day)", path).n == 3


def test_a_percent_sign_that_is_missed_only_far_down(write, small_batches):
    path = write("y,x\n" + "0,0\n" * 300 + "1,5%\n" * 2000 + "2,10\n" * 2000)
    close(followed("y ~ x", path, match="'10' at line 2302").coef[1], 20)


def test_months_are_not_taken_for_school_years(write, small_batches):
    fit = lw.ols("y ~ month", write("y,month\n" + "0,2008-09\n" * 300 + "30,2008-10\n"))
    close(fit.coef[1], 1)


def test_a_column_of_punctuation_alone_holds_categories(write):
    assert lw.ols("y ~ g", write("y,g\n1,*\n2,**\n3,*\n5,**\n")).terms[-1] == "g**"


def test_a_long_file_is_not_surveyed_for_a_category_but_its_total_is_found(write, monkeypatch, small_batches):
    monkeypatch.setattr(line_rule, "HEAD_LINES", 100)
    rows = [f"{'Average' if k % 3 else 'Good'},{k % 17},{k % 23}" for k in range(900)]
    total = f"Total,{sum(k % 17 for k in range(900))},{sum(k % 23 for k in range(900))}"
    assert lw.ols("y ~ x", write("\n".join(["rating,x,y", *rows, total]))).n == 900


def test_more_subtotals_than_are_judged_are_refused(write, monkeypatch):
    monkeypatch.setattr(line_rule, "MOST_JUDGED", 5)
    with pytest.raises(lw.LeastwiseError, match="line 4 .*Total"):
        lw.ols("y ~ x", write("g,x,y\n" + "a,1,2\nb,2,5\nTotal,3,7\n" * 9))


ODD_LINES = [
    *(summary(label, name) for label, name in (("Total", "sum"), ("", "sum"), ("Mean", "mean"), ("Max", "max"))),
    summary("Total", rows=slice(9)),
    *(
        "",
        ",,,",
        HEADER,
        "# a",
        "#a,1,2,3",
        "A heading",
        "Heading,,,",
        "Table 2,,,",
        "Source: us",
        ",cm,kg,m",
        "a,-9999,1,50",
    ),
    *('"two\nlines",15,3,50', '5" pipe,15,3,50', ' "padded",15,3,50', "a,,,", "a,15%,3,50"),
]


@pytest.mark.slow
@given(
    st.lists(st.tuples(st.sampled_from([0, 9, 20, 30]), st.sampled_from(ODD_LINES)), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 200),
)
def test_the_outcome_does_not_depend_on_where_chunks_end(tmp_path, insertions, line_end, size):
    rows = list(ROWS)
    for at, line in sorted(insertions, reverse=True):
        rows.insert(at, line)
    path = tmp_path / "data.csv"
    path.write_bytes(table(rows).replace("\n", line_end).encode())

    def outcome():
        try:
            fit = lw.ols("y ~ x", path)
        except lw.LeastwiseError as error:
            return "asked" if ways_on(error) else str(error)
        return fit.n, fit.notes, fit.coef.round(9).tolist()

    whole = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", size)
        assert outcome() == whole


@pytest.mark.parametrize(("name", "first"), [("No", 1), ("index", 0), ("row.names", 7)])
def test_dot_leaves_out_a_row_counter_in_files_and_frames(name, first, write, small_batches):
    frame = FRAME[["x", "y"]].assign(**{name: np.arange(first, first + 30)})
    for data in (frame, write(frame.to_csv(index=False))):
        fit = lw.ols("y ~ .", data)
        assert_right(fit)
        assert f"leaves out '{name}'" in fit.notes[0]
        assert name in lw.ols(f"y ~ . + `{name}`", data).terms
    assert lw.ols("y ~ .", lw.read(write(frame.to_csv(index=False)), skip=9)).terms == ["(Intercept)", "x"]


@pytest.mark.parametrize("rows_ahead", [5, 100])
def test_dot_leaves_out_a_row_counter_in_a_stream_that_is_read_once(rows_ahead, monkeypatch):
    monkeypatch.setattr(opening, "_ROWS_AHEAD", rows_ahead)

    def stream(ids):
        return pa.table(FRAME[["x", "y"]].assign(id=ids)).to_reader(max_chunksize=2)

    fit = lw.ols("y ~ .", stream(np.arange(30)))
    assert_right(fit)
    assert "leaves out 'id'" in fit.notes[0]
    fit = lw.ols("y ~ .", stream(np.arange(30) % 4))
    assert (fit.n, fit.terms[-1]) == (30, "id")


@pytest.mark.parametrize("column", [{"id": np.arange(30) % 29}, {"id": 2 * np.arange(30)}, {"year": np.arange(30)}])
def test_dot_keeps_other_columns(column):
    assert lw.ols("y ~ .", FRAME[["x", "y"]].assign(**column)).terms[-1] in column


@pytest.mark.slow
def test_the_report_carries_the_options(write, tmp_path, monkeypatch):
    from leastwise.report.page import python_call

    (tmp_path / "parts" / "k=1").mkdir(parents=True)
    write("A title\n" + table(ROWS[:9], "a,M,1,1"), "parts/k=1/a.csv")
    write("A title\n" + table("Total,1,2,3", ROWS[9:], "b,-9999,1,1"), "parts/k=1/b.csv")
    skip = f"{tmp_path}/parts/k=1/b.csv:3"
    data = lw.read(tmp_path / "parts/*/*.csv", missing=["M", {"x": -9999}], skip=skip, header=2, as_is=True)
    code = python_call(lw.ols("y ~ x", data), data)
    assert str(tmp_path) not in code
    monkeypatch.chdir(tmp_path / "parts")
    names = {}
    exec(code, names)
    assert_right(names["fit"])
    assert "as_is=True" in Path("report.html").read_text()
