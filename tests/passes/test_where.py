"""where= must give just what fitting on those rows alone gives, from any source."""

import html
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import leastwise as lw
from tests.batches import batches_of
from tests.support import close, command, mixed_frame

FRAME = mixed_frame(900).sort_values("z", ignore_index=True)
FRAME["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(900) * 90, unit="min")
FRAME["year"] = 1980 + np.arange(900) % 9
FRAME["flag"] = FRAME.x > 4
FRAME.loc[::17, "x"] = np.nan
FRAME.loc[::23, "h"] = None
WHERE = "z > 3 & g != 'a' & (z < 5 | z > 7)"  # the rows are sorted by z, so whole batches go
IS_KEPT = (FRAME.z > 3) & (FRAME.g != "a") & ((FRAME.z < 5) | (FRAME.z > 7))
KEPT = FRAME[IS_KEPT].reset_index(drop=True)
FORMULA = "y ~ scale(x) + poly(z, 2) + g + log(z - 3)"


def sources(folder):
    FRAME.to_csv(folder / "rows.csv", index=False)
    FRAME.to_parquet(folder / "rows.parquet")
    return [FRAME, folder / "rows.csv", folder / "rows.parquet", pl.from_pandas(FRAME).lazy()]


@pytest.mark.slow
@pytest.mark.parametrize("cells", [2**21, 300])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "year"}, {"cov": "HC3", "cv": 5}])
def test_nothing_is_learnt_from_the_other_rows(tmp_path, cells, options):
    expected = lw.ols(FORMULA, KEPT, **options)
    for data in sources(tmp_path):
        with batches_of(cells):
            fit = lw.ols(FORMULA, data, where=WHERE, **options)
        assert (fit.terms, fit.n, fit.dropped) == (expected.terms, expected.n, expected.dropped)
        close([*fit.coef, *fit.se, fit.mse], [*expected.coef, *expected.se, expected.mse])
        assert f"leaves out {900 - len(KEPT)} of the 900" in fit.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"cv": "loo"}, {"folds": "year"}, {"cv": "forward", "time": "day"}])
def test_ridge_is_tuned_on_those_rows(options):
    with batches_of(300):
        fit = lw.ridge(FORMULA, FRAME, where=WHERE, **options)
    expected = lw.ridge(FORMULA, KEPT, **options)
    close([fit.alpha, fit.mse, *fit.coef], [expected.alpha, expected.mse, *expected.coef], rtol=1e-6)


def test_listed_splits_number_the_rows_of_the_data():
    def halves(is_first):
        return [(np.flatnonzero(is_first), np.flatnonzero(~is_first))]

    fit = lw.ols("y ~ x", FRAME, where=WHERE, cv=halves(FRAME.year > 1983))
    close(fit.mse, lw.ols("y ~ x", KEPT, cv=halves(KEPT.year > 1983)).mse)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "is_kept"),
    [
        ("year >= 1985", FRAME.year >= 1985),
        ("year == '1985' | 1987 < year", (FRAME.year == 1985) | (FRAME.year > 1987)),
        ("year %in% c(1981, 1988)", FRAME.year.isin([1981, 1988])),
        ("!g %in% c('a', 'b') | flag", (FRAME.g == "c") | FRAME.flag),
        ("!flag", ~FRAME.flag),
        ("h != 'u'", FRAME.h == "v"),
        ("is.na(h) | x > 2 * pi", FRAME.h.isna() | (FRAME.x > 2 * np.pi)),
        ("!(x > 5 & z > 5)", (FRAME.x <= 5) | (FRAME.z <= 5)),
        ("z > 4 & log(z - 4) > 0", FRAME.z > 5),
        ("day >= '2020-01-20 04:30' & '2020-02-10' > day", FRAME.day.between("2020-01-20 04:30", "2020-02-09 23:59")),
        ("weekday(day) <= 5 & month(day) == 2", (FRAME.day.dt.weekday < 5) & (FRAME.day.dt.month == 2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_conditions(tmp_path, where, is_kept):
    """year is read as text for the factor and the clusters, and as a number for the condition."""
    expected = lw.ols("y ~ z + factor(year)", FRAME[is_kept], cluster="fold")
    for data in sources(tmp_path)[:2]:
        fit = lw.ols("y ~ z + factor(year)", data, where=where, cluster="fold")
        assert (fit.n, fit.terms) == (is_kept.sum(), expected.terms)
        close(fit.se, expected.se)


def test_codes_keep_their_spelling_and_decimals_match(tmp_path):
    path = tmp_path / "codes.csv"
    path.write_text("code,dose,y\n" + "".join(f"{k % 3 + 1}.10,0.{k % 4},{k * k % 7}\n" for k in range(24)))
    assert lw.ols("y ~ factor(code)", path, where="code != '2.10'").terms[1:] == ["factor(code)3.10"]
    assert lw.ols("y ~ 1", path, where="dose == 0.3").n == 6


@pytest.mark.parametrize("kind", [np.float32, Decimal])
def test_a_number_matches_whatever_type_holds_it(kind):
    data = {"dose": np.array([kind(text) for text in ("0.1", "0.1", "0.3", "0.7")]), "y": [1.0, 2, 4, 8]}
    for where, n in {"dose == 0.1": 2, "dose <= 0.3": 3, "0.7 <= dose": 1, "dose %in% c(0.3, 0.7)": 2}.items():
        assert lw.ols("y ~ 1", data, where=where).n == n


def test_two_columns_of_text():
    data = {"a": list("xyzxyzxy"), "b": [*"xxzzyy", None, "q"], "y": [1.0, 2, 4, 8, 16, 32, 64, 128]}
    close(lw.ols("y ~ 1", data, where="a == b").coef, [7])
    fit = lw.ols("y ~ 1", data, where="a != b")
    close(fit.coef, [42.5])
    assert "leaves out 4 of the 8. In 1 of those, a missing value" in fit.notes[0]


def test_a_stream_is_still_read_once():
    with batches_of(300):
        fit = lw.ols("y ~ x + g", pa.table(FRAME).to_reader(50), where=WHERE)
    close(fit.coef, lw.ols("y ~ x + g", KEPT).coef)


def test_x_and_y():
    X = FRAME[["z", "w"]]
    close(lw.ols(X, FRAME.y, where="z > 5").coef, lw.ols(X[X.z > 5], FRAME.y[X.z > 5]).coef)
    y = FRAME.y.to_numpy()
    for matrix in (X.to_numpy(), sparse.random_array((900, 40), density=0.05, format="csr", rng=0)):
        close(lw.ols(matrix, y, where="y > 22").coef, lw.ols(matrix[y > 22], y[y > 22]).coef)
        with pytest.raises(lw.LeastwiseError, match="have no names"):
            lw.ols(matrix, y, where="x1 > 5")


def test_a_sparse_frame():
    values = sparse.random_array((900, 30), density=0.2, rng=0).toarray()
    dense = pd.DataFrame(values, columns=[f"v{k}" for k in range(30)])
    fit = lw.ols(dense.astype(pd.SparseDtype(float, 0.0)), FRAME.y, where="v3 < 0.5")
    close(fit.coef, lw.ols(dense[dense.v3 < 0.5], FRAME.y[dense.v3 < 0.5]).coef)


def test_summaries_add_under_one_condition():
    halves = [lw.summarize("y ~ x + g", part, where=WHERE) for part in (FRAME[:100], FRAME[100:])]
    fit = lw.ols(sum(halves))
    assert str(fit) == str(lw.ols("y ~ x + g", FRAME, where=WHERE))
    with pytest.raises(lw.LeastwiseError, match="conditions"):
        halves[1] + lw.summarize("y ~ x + g", FRAME)
    with pytest.raises(lw.LeastwiseError, match="holds no rows"):
        lw.ols(halves[1], where="x > 1")


def test_a_saved_model_knows_its_rows_and_predicts_for_all(tmp_path):
    lw.ols("y ~ z", FRAME, where=WHERE).save(tmp_path / "fit.json")
    fit = lw.load(tmp_path / "fit.json")
    expected = lw.ols("y ~ z", KEPT)
    assert [finding.verdict for finding in fit.check(FRAME)] == [finding.verdict for finding in expected.check(KEPT)]
    close(fit.influence(FRAME)["cooks_distance"], expected.influence(KEPT)["cooks_distance"])
    close(fit.predict(FRAME[["z"]]), expected.predict(FRAME))
    assert fit.errors(FRAME).n == 900
    assert WHERE in " ".join(str(fit.explain(FRAME)).split())


def test_a_fault_is_placed_in_the_data(tmp_path):
    data = {"x": [1.0, 2, 3, 0, 5], "y": [9.0, 1, 2, 3, 4]}
    pd.DataFrame(data).to_csv(tmp_path / "d.csv", index=False)
    for source, place in ((data, "row 3 "), (tmp_path / "d.csv", "line 5 ")):
        with pytest.raises(lw.LeastwiseError, match=place):
            lw.ols("y ~ log(x)", source, where="y < 9")


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("g == a", "no column 'a'.*text goes in quotes"),
        ("g = 'a'", "write =="),
        ("z > 1 and x > 1", "Write &"),
        ("not flag", "Write !"),
        ("~flag", "Write !"),
        ("x != NA", r"is.na\(x\)"),
        ("z > 1 || x > 1", r"Write \|"),
        ("g in ('a', 'b')", "%in%"),
        ("g %in% 'a'", "after %in%"),
        ("2 < z < 5", "chains comparisons"),
        ("z", "must be TRUE or FALSE"),
        ("1 > 0", "names no column"),
        ("", "the end at character 1"),
        ("g == 'A'", "none of the 900 meets"),
        ("g < 'b'", "only if it is a date"),
        ("day > 2020-01-20", "dates in 'day' with a number"),
        ("day > '20/01/2020'", "not a date"),
        ("year(z) == 2020", "needs dates"),
        ("scale(z) > 0", r"has scale\(\)"),
        ("log(z - 4) > 0", "no finite value at row 0"),
        ("year == 12345678901234567", "Put it in quotes"),
        (FRAME.z > 3, "given a Series"),
    ],
    ids=range(22),
)
def test_bad_conditions(where, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols("y ~ x", FRAME, where=where)


@pytest.mark.slow
def test_the_command_and_its_report(tmp_path):
    path = sources(tmp_path)[1]
    done = command("ols", "y ~ x", path, "--where", WHERE, "--json", "--report", tmp_path / "r.html")
    close(json.loads(done.stdout)["coef"], lw.ols("y ~ x", KEPT).coef)
    assert f"where={WHERE!r}" in html.unescape((tmp_path / "r.html").read_text())


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (np.array([0.1, 0.3, np.nan, 2.0, 0.0, 7.5] * 3), ["0.3", "2", "-0", "9"]),
        (np.array([0.1, 0.3, np.nan, 2.0, 0.0, 7.5] * 3, np.float32), ["0.3", "7.5", "0.1000001"]),
        (2**60 + np.arange(18), [f"'{2**60 + k}'" for k in (3, 4, 0)]),
        (["a", "b", None, "2.0", "TRUE", "c d"] * 3, ["'a'", "'2'", "'c d'", "'zebra'"]),
        (np.datetime64("2024-01-01") + np.arange(18), ["'2024-01-03'", "'2024-01-09'", "'2030-01-01'"]),
    ],
)
def test_in_is_a_chain_of_equalities(column, values):
    data = {"v": column, "y": 2.0 ** np.arange(18)}
    among = lw.ols("y ~ 1", data, where=f"v %in% c({', '.join(values)})")
    equal = lw.ols("y ~ 1", data, where=" | ".join(f"v == {value}" for value in values))
    assert (among.n, among.coef[0]) == (equal.n, equal.coef[0])
    assert 0 < among.n < 18
