import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw
from leastwise.access import parts_of
from leastwise.many import chunks
from leastwise.passes import guards
from leastwise.sources.files import FileSource
from tests.batches import batches_of
from tests.many.members import assert_each_group, assert_rows_agree, assert_same, shops
from tests.support import close, rational_fit

FRAME = shops()
PLAIN = [
    ("y ~ x + z + t", {}),
    ("y ~ x + z - 1", {"weights": "w"}),
    ("log(v) ~ x * z + poly(t, 1, raw = TRUE) + I(z^2)", {"weights": "copies", "weight_kind": "frequency"}),
    ("y ~ 1", {}),
]
OTHERS = [
    (lw.ols, "y ~ x * g + t", {"weights": "w"}),
    (lw.ols, "y ~ poly(z, 2) + scale(x)", {"cov": "HC3"}),
    (lw.ols, "y ~ x + z", {"cluster": "unit"}),
    (lw.ols, "y ~ x + z", {"cv": 4, "seed": 3}),
    (lw.ols, "y ~ x", {"sigma2": 2.0}),
    (lw.ridge, "y ~ x + z + g", {}),
    (lw.ridge, "y ~ x + z", {"folds": "unit", "rule": "1se", "unpenalized": "x"}),
    (lw.ridge, "y ~ x + z", {"cv": "loo", "weights": "w"}),
    (lw.ridge, "y ~ x + z", {"cv": "forward", "gap": 2}),
    (lw.ridge, "y ~ x + z", {"cv": "forward", "time": "day"}),
    (lw.ridge, "y ~ x + z", {"alpha": 3.0, "standardize": False}),
    (lw.ridge, "y ~ x + z + g", {"solver": "iterative", "cv": 3}),
    (lw.ridge, "y ~ scale(x) + z", {"solver": "iterative", "cv": "forward", "time": "day", "weights": "w"}),
    (lw.lasso, "y ~ x + z + g", {"cv": 3}),
    (lw.ols, "y ~ x + ns(z, 3) + offset(v)", {}),
    (lw.ols, "y ~ x + offset(z)", {}),
    (lw.ols, "y ~ x + z | unit + g", {"cluster": "unit"}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("formula", "options"), PLAIN)
@pytest.mark.parametrize("cells", [2**21, 512])
def test_groups_that_are_solved_together_equal_their_own_fits(formula, options, cells):
    with batches_of(cells):
        fits = assert_each_group(lw.ols, formula, FRAME, **options)
    assert not parts_of(fits).singles
    own = lw.ols(formula, FRAME[FRAME.shop == 2], **options)
    assert parts_of(fits[2]).counts == parts_of(own).counts


@pytest.mark.slow
@pytest.mark.parametrize(("call", "formula", "options"), OTHERS)
def test_every_option_gives_each_group_its_own_fit(call, formula, options):
    assert_each_group(call, formula, FRAME, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("call", "formula", "options"), OTHERS)
def test_a_file_too_large_to_hold_gives_the_same(call, formula, options, tmp_path):
    FRAME.to_csv(tmp_path / "shops.csv", index=False)
    with batches_of(128):
        fits = call(formula, tmp_path / "shops.csv", by="shop", **options)
    for key in (1, 3):
        assert_same(fits[key], call(formula, FRAME[FRAME.shop == key], **options), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("call", [lw.ridge, lw.lasso])
def test_a_factor_too_large_for_a_gram_is_fitted_from_a_large_file(call, tmp_path, monkeypatch):
    FRAME.to_parquet(tmp_path / "shops.parquet")
    monkeypatch.setattr(guards, "MAX_COLUMNS", 20)
    monkeypatch.setattr("leastwise.penalised.tuning.FEW_CELLS", 0)
    with batches_of(128):
        fits = call("cbind(y, v) ~ x + factor(day)", tmp_path / "shops.parquet", by="shop", alpha=0.05)
    for response in ("y", "v"):
        alone = call(f"{response} ~ x + factor(day)", FRAME[FRAME.shop == 3], alpha=0.05)
        assert_same(fits[3, response], alone, 1e-9)


@pytest.mark.parametrize("as_given", [pd.DataFrame, lambda frame: pa.Table.from_pandas(frame).to_reader(100)])
def test_iteration_gathers_the_rows_of_each_group(as_given):
    frame = FRAME.copy()
    bad = frame.index[(frame.shop == 2) & (frame.z > 2) & frame.y.notna()][-1]
    frame.loc[bad, "x"] = np.inf
    with batches_of(128):
        fits = lw.ridge("y ~ x + g", as_given(frame), by="shop", where="z > 2", alpha=2, solver="iterative")
    close(fits[3].coef, lw.ridge("y ~ x + g", frame[(frame.shop == 3) & (frame.z > 2)], alpha=2).coef)
    assert list(fits.failed) == [2]
    assert f"row {bad} " in fits.failed[2]


@pytest.mark.slow
@pytest.mark.parametrize("where", [None, "z > 2"])
def test_several_responses_in_a_large_file_take_a_list_of_splits(where, tmp_path):
    FRAME.to_csv(tmp_path / "shops.csv", index=False)
    splits = [(range(500), range(500, 700)), (range(100, 700), range(700, 900))]
    with batches_of(128):
        fits = lw.ridge("cbind(y, v) ~ x + z", tmp_path / "shops.csv", cv=splits, where=where)
    for response in ("y", "v"):
        assert_same(fits[response], lw.ridge(f"{response} ~ x + z", FRAME, cv=splits, where=where), 1e-9)


def test_a_stream_is_read_once():
    def stream():
        return pa.Table.from_pandas(FRAME).to_reader(100)

    for cells in (2**21, 128):
        with batches_of(cells):
            fits = lw.ridge("y ~ x + g", stream(), by="shop")
        assert_same(fits[1], lw.ridge("y ~ x + g", FRAME[FRAME.shop == 1]))
        with batches_of(cells), pytest.raises(lw.LeastwiseError, match="HC1.* second"):
            lw.ols("y ~ x", stream(), by="shop", cov="HC1")


@pytest.mark.slow
def test_a_large_file_is_read_no_more_often_for_more_groups(tmp_path, monkeypatch):
    FRAME.to_csv(tmp_path / "shops.csv", index=False)
    passes = []
    batches = FileSource.batches
    monkeypatch.setattr(FileSource, "batches", lambda *arguments: passes.append(None) or batches(*arguments))

    def count(formula, **options):
        passes.clear()
        with batches_of(128):
            lw.ols(formula, tmp_path / "shops.csv", by="unit", **options)
        return len(passes)

    assert count("y ~ x + z") == 1
    assert count("cbind(y, v) ~ x + z", cov="HC1") <= 3  # the sums, their last digits, and the scores


@pytest.mark.slow
@given(st.integers(0, 10**6), st.sampled_from([0.0, 1e4, 1.7e9, 2.0**52]), st.booleans())
def test_each_group_keeps_its_digits_whatever_its_offset(seed, offset, weighted):
    random = np.random.default_rng(seed)
    groups = random.permutation(60) % 3
    X = np.round(random.normal(size=(60, 2)) * 64) + offset * groups[:, None]
    y = X[:, 0] - 2 * X[:, 1] + np.round(random.normal(size=60) * 64)
    weights = random.uniform(0.1, 10, 60) if weighted else None
    fits = lw.ols(X, y, by=groups, weights=weights)
    for group in range(3):
        own = groups == group
        coef, se, _ = rational_fit(X[own], y[own], None if weights is None else weights[own])
        if not np.isnan(fits.coef[group]).any():  # at 2**52 a column may be no more than its own rounding
            close([fits.coef[group], fits.se[group]], [coef, se], 1e-12, atol=1e-300)
        else:
            assert offset == 2.0**52


def test_groups_that_are_hard_are_fitted_singly():
    frame = shops(300, 6, gaps=False)
    frame.loc[frame.shop == 0, "x"] *= 1e200
    frame.loc[frame.shop == 1, "y"] = 3 * frame.z
    frame.loc[frame.shop == 2, "z"] = frame.x + 1e-13 * frame.z
    frame.loc[frame.shop == 3, "z"] = 7.0
    frame.loc[frame.shop == 4, "y"] = 2.5
    frame = frame.drop(frame.index[frame.shop == 5][2:])
    fits = assert_each_group(lw.ols, "y ~ x + z", frame)
    assert 0 in parts_of(fits).singles
    assert fits[3].aliased == ["z"]


def test_a_constant_column_stands_in_for_the_intercept():
    assert_each_group(lw.ols, "y ~ one + x - 1", FRAME.assign(one=1.0))


def test_one_bad_group_costs_the_others_nothing():
    frame = FRAME.copy()
    frame.loc[frame.shop == 0, "y"] = np.nan
    frame.loc[frame.index[frame.shop == 3][4], "z"] = -1.0
    fits = lw.ols("y ~ log(z)", frame, by="shop")
    assert list(fits.failed) == [0, 3]
    assert f"no finite value at row {frame.index[frame.shop == 3][4]} " in fits.failed[3]
    assert not fits[3]
    assert np.isnan(fits.coef[[0, 3]]).all()
    assert_same(fits[2], lw.ols("y ~ log(z)", frame[frame.shop == 2]))
    assert_rows_agree(fits)
    with pytest.raises(lw.LeastwiseError, match="no fit for shop 0. There are no rows to fit"):
        fits[0].predict(frame)
    assert "There is no fit for shop 3" in str(fits)


def test_what_stops_every_group_is_an_error():
    with pytest.raises(lw.LeastwiseError, match="^There is no term 'q'"):
        lw.ridge("y ~ x", FRAME, by="shop", unpenalized="q")
    with pytest.raises(lw.LeastwiseError, match="no column 'shops'"):
        lw.ols("y ~ x", FRAME, by="shops")
    with pytest.raises(lw.LeastwiseError, match="no groups"):
        lw.ols("y ~ x", FRAME.assign(shop=np.nan), by="shop")
    with pytest.raises(lw.LeastwiseError, match="no rows"):
        lw.ols("y ~ x", FRAME[:0], by="shop")
    with pytest.raises(lw.LeastwiseError, match="No row meets"):
        lw.ols("y ~ x", FRAME, by="shop", where="x > 99")
    with pytest.raises(lw.LeastwiseError, match="summary is of one model"):
        lw.ols(lw.summarize("y ~ x", FRAME), by="shop")
    with pytest.raises(lw.LeastwiseError, match="each model has only its own"):
        lw.ridge("y ~ x", FRAME, by="shop", cv=[([0, 1, 2], [3]), ([1, 2, 3], [0])])


@pytest.mark.slow
@pytest.mark.parametrize("cells", [2**21, 128])
@pytest.mark.parametrize("kind", ["frame", "file", "stream"])
@pytest.mark.parametrize(("call", "formula"), [(lw.ols, "y ~ x"), (lw.ridge, "y ~ x + g")])
def test_a_condition_without_a_value_fails_only_that_group(call, formula, kind, cells, tmp_path):
    frame = FRAME.astype({"shop": float})
    bad = {shop: frame.index[frame.shop == shop][position] for shop, position in [(0, 3), (3, -2), (4, 70)]}
    frame.loc[[bad[0], bad[4]], "z"] = -np.inf
    frame.loc[bad[3], "z"] = -1.0
    frame.loc[bad[4], "shop"] = np.nan  # so it is no group's fault
    frame.to_csv(tmp_path / "shops.csv", index=False)
    data = {"frame": frame, "file": tmp_path / "shops.csv", "stream": pa.Table.from_pandas(frame).to_reader(100)}
    with batches_of(cells):
        fits = call(formula, data[kind], by="shop", where="sqrt(z) > 1.5")
    assert list(fits.failed) == [0, 3]
    for shop in (0, 3):
        place = f"line {bad[shop] + 2} of" if kind == "file" else f"row {bad[shop]} ("
        assert f"no finite value at {place}" in fits.failed[shop]
    for shop in (1, 2, 4):
        close(fits[shop].coef, call(formula, frame[(frame.shop == shop) & (frame.z > 2.25)]).coef)
    assert_rows_agree(fits)


def test_a_condition_that_is_wrong_for_every_group_is_an_error():
    with pytest.raises(lw.LeastwiseError, match="must be TRUE or FALSE"):
        lw.ols("y ~ x", FRAME, by="shop", where="z")
    with pytest.raises(lw.LeastwiseError, match="^The condition .* compares the dates"):
        lw.ols("y ~ x", FRAME.assign(day=pd.to_datetime(FRAME.day, unit="D")), by="shop", where="day > 3")


def test_a_group_has_its_own_levels():
    fits = lw.ols("y ~ g + x", FRAME, by="shop")
    assert fits.terms == ["(Intercept)", "gb", "gc", "x"]
    assert fits[1].terms == ["(Intercept)", "gc", "x"]
    assert "The baseline of g is 'a', but 'b' for shop 1." in " ".join(fits.notes)
    table = fits.table().to_pandas()
    assert list(table.term[table.shop == 1]) == fits[1].terms
    close(table[table.shop == 1][["lower", "upper"]], np.asarray(fits[1].confint()))


def test_a_condition_comes_before_the_groups():
    fits = lw.ols("y ~ x", FRAME, by="shop", where="shop != 2 & z > 2")
    assert list(fits) == [0, 1, 3, 4]
    alone = lw.ols("y ~ x", FRAME[FRAME.shop == 3], where="shop != 2 & z > 2")
    assert_same(fits[3], alone, ignore=("n_excluded", "notes"))
    assert f"leaves out {((FRAME.shop == 2) | (FRAME.z <= 2)).sum()} of the 900" in fits.notes[0]
    assert str(fits).count("z > 2") == 1


@pytest.mark.parametrize("formula", ["y ~ x * z", "y ~ x * z + g"])
def test_a_group_keeps_the_condition_for_its_own_rows(formula, tmp_path):
    rows = FRAME[FRAME.shop == 3]
    alone = lw.ols(formula, rows, where="z > 3")
    lw.ols(formula, FRAME, by="shop", where="z > 3").save(tmp_path / "fits.json")
    lw.load(tmp_path / "fits.json")[3].save(tmp_path / "fit.json")
    member = lw.load(tmp_path / "fit.json")
    close(np.asarray(member.slopes(rows, "x")), np.asarray(alone.slopes(rows, "x")), 1e-9)
    assert list(member.influence(rows)["row"]) == list(alone.influence(rows)["row"])
    assert member.n_excluded is None
    assert member.notes[0] == "Only the group's rows where z > 3 are used."


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + g"])
def test_keys_are_the_values_in_the_data(formula, tmp_path):
    def keys(column, data=None):
        fits = lw.ols(formula, FRAME.assign(key=column) if data is None else data, by="key")
        assert all(fits[key] for key in fits)
        return list(fits)

    three = FRAME.shop % 3
    assert keys(three * 5) == [0, 5, 10]
    assert keys(three / 2) == [0.0, 0.5, 1.0]
    assert keys(three + 2**60) == [2**60, 2**60 + 1, 2**60 + 2]
    assert keys(three == 1) == [False, True]
    assert keys((three * 5).astype(str)) == ["0", "5", "10"]
    assert keys(pd.Categorical.from_codes(three, ["low", "mid", "high", "unused"])) == ["low", "mid", "high"]
    FRAME.assign(key=three * 5).to_csv(tmp_path / "numbers.csv")
    assert keys(None, tmp_path / "numbers.csv") == [0, 5, 10]
    FRAME.assign(key=three.map(["007", "7", "b"].__getitem__)).to_csv(tmp_path / "codes.csv")
    assert keys(None, tmp_path / "codes.csv") == ["007", "7", "b"]
    dated = lw.ols(formula, FRAME.assign(key=pd.Timestamp("2024-01-01") + pd.to_timedelta(three, "D")), by="key")
    assert dated[datetime.date(2024, 1, 2)].n == dated[pd.Timestamp("2024-01-02")].n == dated["2024-01-02"].n


def test_it_is_a_read_only_mapping():
    fits = lw.ols("y ~ x", pl.from_pandas(FRAME), by="shop")
    assert (len(fits), 3 in fits, "3" in fits, 9 in fits, fits.get(9)) == (5, True, True, False, None)
    with pytest.raises(KeyError, match="no group '9'"):
        fits[9]
    with pytest.raises(TypeError):
        fits[3] = None
    with pytest.raises(ValueError, match="read-only"):
        fits.coef[0, 0] = 1
    with pytest.raises(AttributeError, match=r"fits\[0\].anova"):
        fits.anova()
    close(pickle.loads(pickle.dumps(fits)).se, fits.se, 0)
    fits[3].check(FRAME[FRAME.shop == 3])


def test_several_columns_make_groups_and_the_dot_leaves_them_out():
    frame = FRAME[["shop", "g", "x", "y"]].copy()
    frame.loc[:4, "g"] = None
    fits = lw.ols("y ~ .", frame, by=["g", "shop"])
    assert list(fits)[:5] == [("a", 0), ("a", 2), ("a", 3), ("a", 4), ("b", 0)]
    close(fits["b", 1].coef, lw.ols("y ~ x", frame[(frame.g == "b") & (frame.shop == 1)]).coef)
    assert "Left out 5 rows with no value in g or shop, and so no group." in fits.notes


def test_sparse_rows_are_grouped():
    random = np.random.default_rng(0)
    X = scipy.sparse.random_array((300, 12), density=0.3, format="csr", rng=random)
    y = X @ np.arange(12.0) + random.normal(size=300)
    groups = np.arange(300) % 2
    fits = lw.ridge(X, y, alpha=2.0, by=groups)
    close(fits.coef[1], lw.ridge(X[1::2].toarray(), y[1::2], alpha=2.0).coef)
    close(fits.predict(X, by=groups)[1::2], fits[1].predict(X[1::2]))


def test_too_many_fits_are_refused(monkeypatch):
    frame = pd.DataFrame({"id": np.arange(200_000) // 2, "x": 1.0, "y": 2.0})
    monkeypatch.setattr(chunks, "MAX_CELLS", 10**5)
    with pytest.raises(lw.LeastwiseError, match="at least [0-9,]+ fits, over the limit of 11,111 for about 3 columns"):
        lw.ols("y ~ x", frame, by="id")
    with pytest.raises(lw.LeastwiseError, match="over the limit of .* and 10 folds"):
        lw.ridge("y ~ x", frame, by="id")


def many_levels():
    """40 groups, each with all 300 levels of h, in order of h."""
    h, group = np.divmod(np.arange(24_000), 80)
    return pd.DataFrame({"h": h + 1.0, "group": group % 40, "y": np.random.default_rng(0).normal(size=len(h))})


@pytest.mark.slow
@pytest.mark.parametrize(
    "term",
    [
        "factor(h)",
        "factor(h + 0)",
        "factor(log(h))",
        "cut(h, 300)",
        f"cut(h, c({', '.join(map(str, range(301)))}))",
        "factor(scale(h))",
        "cut(h, 100):factor(pmin(h, 3))",
    ],
    ids=lambda term: term[:20],
)
@pytest.mark.parametrize("cells", [2**21, 1024])
def test_levels_count_however_they_are_made_and_wherever_they_turn_up(term, cells, monkeypatch):
    frame = many_levels()
    frame.loc[0, "h"] = 0  # which has no logarithm
    monkeypatch.setattr(chunks, "MAX_CELLS", 2 * 10**6)
    with batches_of(cells), pytest.raises(lw.LeastwiseError, match="at least 40 fits, over the limit of"):
        lw.ols(f"y ~ {term}", pl.from_pandas(frame).lazy(), by="group")


def test_a_few_large_groups_are_not_hidden_by_many_small_ones(monkeypatch):
    frame = many_levels()
    frame.loc[frame.group >= 4, "h"] %= 2
    monkeypatch.setattr(chunks, "MAX_CELLS", 3 * 10**5)
    with pytest.raises(lw.LeastwiseError, match="at least 40 fits"):
        lw.ols("y ~ factor(h)", frame, by="group")
    assert len(lw.ols("y ~ factor(h)", frame, by="group", where="group != 0")) == 39


def test_members_without_cross_products_do_not_count_them(monkeypatch):
    frame = many_levels().query("group < 4")
    monkeypatch.setattr(chunks, "MAX_CELLS", 10**5)
    assert not lw.ridge("y ~ factor(h)", frame, by="group", alpha=1, solver="iterative").failed
    monkeypatch.setattr(guards, "MAX_COLUMNS", 200)
    assert not lw.ridge("y ~ factor(h)", frame, by="group", alpha=1).failed
    frame.loc[frame.group > 0, "h"] %= 2
    assert list(lw.ols("y ~ factor(h)", frame, by="group").failed) == [0]


def test_few_rows_lift_the_limit_only_for_a_penalised_fit(monkeypatch):
    X = np.random.default_rng(0).normal(size=(12, 100))
    groups = np.arange(12) // 4
    monkeypatch.setattr(chunks, "MAX_CELLS", 20_000)
    assert len(lw.ridge(X, X[:, 0], alpha=1.0, by=groups)) == 3
    with pytest.raises(lw.LeastwiseError, match="at least 3 fits, over the limit of 1 for about 102 columns"):
        lw.ols(X, X[:, 0], by=groups)


def test_the_bits_do_not_depend_on_the_threads():
    frame = shops(30_000, 50)
    answers = []
    for count in (1, 3):
        lw.set_threads(count)
        answers.append(lw.ols("y ~ x + t", frame, by="shop").se)
    lw.set_threads(None)
    close(*answers, 0)
