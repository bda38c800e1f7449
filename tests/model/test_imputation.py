"""impute=True, against designs that are filled by hand."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import leastwise as lw
from tests.batches import batches_of
from tests.naive_imputation import design, held_out, splits_of
from tests.naive_lasso import naive_lasso
from tests.naive_subsets import NaiveSearch, naive_pcr
from tests.support import close, naive_ridge


def with_gaps(n=240, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(50, 3, n), "z": rng.uniform(1, 4, n), "u": rng.normal(size=n)})
    frame["g"] = rng.choice(list("abc"), n)
    frame["h"] = rng.choice(list("pq"), n, p=[0.7, 0.3])
    frame["y"] = frame.x - 2 * frame.z + frame.u + (frame.g == "b") + (frame.h == "q") + rng.normal(size=n)
    frame["w"] = rng.integers(1, 4, n)
    frame["fold"] = np.arange(n) % 4
    frame.loc[frame.x > 53, "x"] = np.nan
    frame.loc[rng.random(n) < 0.2, "z"] = np.nan
    frame.loc[rng.random(n) < 0.15, "g"] = None
    return frame


DATA = with_gaps()
NEW = with_gaps(60, seed=1)
MODELS = {
    "y ~ x + z + u + g": [("x",), ("z",), ("u",), ("g",)],
    "y ~ x * z": [("x",), ("z",), ("x", "z")],
    "y ~ x * g + u * z": [("x",), ("g",), ("u",), ("z",), ("x", "g"), ("u", "z")],
}
METHODS = {
    "ols": ({}, lambda X, y, w: naive_ridge(X, y, 0.0, w)),
    "ridge": ({"alpha": 5.0}, lambda X, y, w: naive_ridge(X, y, 5.0, w)),
    "lasso": ({"alpha": 0.1}, lambda X, y, w: naive_lasso(X, y, 0.1, w)),
}


@pytest.mark.parametrize("cells", [2**21, 128])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("formula", MODELS)
def test_the_fit_and_every_fold_are_filled_from_their_own_rows(formula, method, cells):
    options, naive = METHODS[method]
    data = DATA.sort_values("x", ignore_index=True)  # so that the last batches have no x at all
    with batches_of(cells):
        fit = getattr(lw, method)(formula, data, impute=True, weights="w", folds="fold", **options)
        predictions = fit.held_out_predictions(data)
    terms = MODELS[formula]
    coef = naive(design(terms, data, data, data.w), data.y.to_numpy(), data.w.to_numpy(float))
    assert (fit.n, fit.n_dropped) == (len(data), 0)
    close(fit.coef, coef, 1e-8, atol=1e-10)
    close(fit.predict(NEW), coef[0] + design(terms, data, NEW, data.w) @ coef[1:])
    expected = held_out(terms, data, splits_of(data.fold), naive, data.w)
    close(predictions, expected)
    close(fit.mse, np.average((data.y - expected) ** 2, weights=data.w))


def test_the_terms_are_named_and_the_notes_say_what_was_filled():
    fit = lw.ols("y ~ x + I(x^2) + u + g", DATA, impute=True)
    assert fit.terms == ["(Intercept)", "x", "I(x^2)", "u", "gb", "gc", "g(missing)", "x(missing)"]
    assert "Gaps in x were filled" in fit.notes[0]
    assert "Gaps in g are the level" in fit.notes[1]


def test_forward_folds_and_listed_splits_see_no_later_mean():
    data = DATA.assign(x=DATA.x + np.arange(len(DATA)) / 10)
    terms = MODELS["y ~ x + z + u + g"]
    splits = [(np.arange(40 * k), np.arange(40 * k, 40 * k + 40)) for k in range(1, 6)]
    expected = np.nanmean((data.y - held_out(terms, data, splits, METHODS["ridge"][1])) ** 2)
    for cv in ("forward", splits):
        close(lw.ridge("y ~ x + z + u + g", data, alpha=5.0, cv=cv, impute=True).mse, expected)


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_a_column_that_is_constant_in_a_training_set_stays_constant(value):
    data = DATA.assign(x=np.where(DATA.x.isna(), np.nan, value))
    data.loc[0, "x"] = 7.1
    terms = [("x",), ("u",)]
    expected = held_out(terms, data, splits_of(data.fold), METHODS["ridge"][1])
    close(lw.ridge("y ~ x + u", data, alpha=5.0, folds="fold", impute=True).mse, np.mean((data.y - expected) ** 2))


def test_a_curve_is_filled_with_the_mean_of_each_of_its_columns():
    fit = lw.ridge("y ~ poly(z, 2, raw = TRUE) + log(x)", DATA, alpha=5.0, folds="fold", impute=True)
    columns = DATA.assign(z2=DATA.z**2, x=np.log(DATA.x))
    terms = [("z",), ("z2",), ("x",)]

    def naive(X, y, w):
        return np.insert(naive_ridge(np.delete(X, 4, axis=1), y, 5.0, w), 5, 0.0)  # z and z2 share an indicator

    close(fit.mse, np.mean((DATA.y - held_out(terms, columns, splits_of(DATA.fold), naive)) ** 2))


def test_a_slope_for_each_level_needs_no_main_effect_but_a_bare_product_does():
    with batches_of(128):
        nested = lw.ols("y ~ h + h:x", DATA, folds="fold", impute=True)
    close(nested.mse, lw.ols("y ~ h * x", DATA, folds="fold", impute=True).mse)
    with pytest.raises(lw.LeastwiseError, match="Add x to the formula"):
        lw.ridge("y ~ x:u", DATA, impute=True)


@pytest.mark.parametrize(
    "formula", ["y ~ x + x:h - 1", "y ~ log(x) + x:h", "y ~ ns(x, df = 3) * bs(z)", "y ~ x + I(x^2) + x:I(x^2)"]
)
def test_batches_add_under_any_coding(formula):
    with batches_of(128):
        fit = lw.ridge(formula, DATA, alpha=1.0, impute=True)
    close(fit.coef, lw.ridge(formula, DATA, alpha=1.0, impute=True).coef)


def test_a_gap_where_training_had_none_takes_the_mean_or_the_average_level():
    fit = lw.ols("y ~ x + u + h", DATA, impute=True)
    row = {"x": 50.0, "u": 1.0, "h": "p"}
    close(fit.predict(row | {"u": None}), fit.predict(row | {"u": DATA.u.mean()}))
    close(fit.predict(row | {"h": None}), fit.predict(row) + fit["hq"].coef * (DATA.h == "q").mean())
    new = NEW.assign(h=NEW.h.where(NEW.fold > 0), u=NEW.u.where(NEW.fold < 3))
    residuals = new.y - fit.predict(new)
    close(fit.residuals(new), residuals)
    close(fit.errors(new).rmse, np.sqrt(np.mean(residuals**2)))
    assert np.isfinite(np.asarray(fit.interval(new))).all()
    with pytest.warns(lw.LeastwiseWarning, match="not seen in training"):
        assert np.isnan(fit.predict({"x": [50, 50], "u": [1, 1], "h": [None, "r"]})).tolist() == [False, True]


def test_a_row_still_needs_its_response_weight_and_offset():
    data = DATA.assign(y=DATA.y.where(DATA.index > 2), w=DATA.w.where(DATA.index != 5))
    fit = lw.ols("y ~ x + offset(z)", data, weights="w", impute=True)
    assert fit.n == len(data.dropna(subset=["y", "w", "z"]))
    assert set(fit.dropped) == {"y", "w", "z"}


def test_summaries_add_and_are_saved_whatever_gaps_each_has(tmp_path):
    formula = "y ~ x * g + z"
    parts = [DATA[DATA.x.isna()], DATA.dropna(), DATA[DATA.x.notna() & DATA.isna().any(axis=1)]]
    total = 0
    for part in parts:
        lw.summarize(formula, part, folds="fold", impute=True).save(tmp_path / "part.json")
        total += lw.load(tmp_path / "part.json")
    fit = lw.ridge(total, alpha=[1.0, 5.0])
    whole = lw.ridge(formula, DATA, alpha=[1.0, 5.0], folds="fold", impute=True)
    close(fit.cv["mse"], whole.cv["mse"])
    close(pickle.loads(pickle.dumps(fit)).predict(NEW), whole.predict(NEW))
    with pytest.raises(lw.LeastwiseError, match="differ in their imputation"):
        total + lw.summarize(formula, DATA, folds="fold")
    with pytest.raises(lw.LeastwiseError, match="takes no .*impute"):
        lw.ridge(total, impute=True)


def test_a_stream_is_imputed_in_its_one_pass():
    table = pa.Table.from_pandas(DATA)
    with batches_of(128):
        fit = lw.ridge("y ~ x + z + g", table.to_reader(16), impute=True)
    close(fit.cv["mse"], lw.ridge("y ~ x + z + g", DATA, impute=True).cv["mse"])


def test_fixed_effects_and_robust_errors_are_those_of_the_filled_columns():
    filled = DATA.assign(x=DATA.x.fillna(DATA.x.mean()), d=DATA.x.isna() * 1.0)
    with batches_of(128):
        fit = lw.ols("y ~ x + u | fold", DATA, cov="HC1", impute=True)
    by_hand = lw.ols("y ~ x + u + d | fold", filled, cov="HC1")
    close([fit.coef, fit.se], [by_hand.coef, by_hand.se])
    close(fit.predict(DATA), by_hand.predict(filled))


def test_each_group_and_response_is_filled_from_its_own_rows():
    fits = lw.ridge("y ~ x + z", DATA, alpha=2.0, by="h", impute=True)
    alone = lw.ridge("y ~ x + z", DATA[DATA.h == "q"], alpha=2.0, impute=True)
    close(fits["q"].coef, alone.coef)
    close(fits.predict(NEW)[NEW.h == "q"], alone.predict(NEW[NEW.h == "q"]))
    both = lw.ols("cbind(y, u) ~ x + g", DATA, impute=True)
    close(both["u"].coef, lw.ols("u ~ x + g", DATA, impute=True).coef)
    close(both.predict(NEW)[:, 1], both["u"].predict(NEW))


def test_an_array_is_imputed_column_by_column():
    X = DATA[["x", "z", "u"]].to_numpy()
    fit = lw.lasso(X, DATA.y.to_numpy(), impute=True)
    assert fit.terms[1:] == ["x1", "x2", "x3", "x1(missing)", "x2(missing)"]
    close(fit.predict(X), lw.lasso("y ~ x + z + u", DATA, impute=True).predict(DATA))
    with pytest.raises(lw.LeastwiseError, match="does not take a sparse matrix"):
        lw.ridge(scipy.sparse.csr_matrix(X), DATA.y, impute=True)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ridge", "lasso"])
def test_more_columns_than_rows(method):
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(40, 110))).add_prefix("x")
    terms = [(name,) for name in data]
    data["y"] = 3 * data.x0 + rng.normal(size=40)
    data.iloc[:, :5] = data.iloc[:, :5].where(rng.random((40, 5)) > 0.3)
    options, naive = METHODS[method]
    close(
        getattr(lw, method)("y ~ .", data, impute=True, **options).coef,
        naive(design(terms, data, data), data.y.to_numpy(), None),
        1e-8,
        atol=1e-10,
    )
    folds = np.arange(40) % 4
    expected = held_out(terms, data, splits_of(folds), naive)
    with batches_of(1024):
        fit = getattr(lw, method)("y ~ .", data, impute=True, folds=folds, **options)
        close(fit.held_out_predictions(data, folds=folds), expected, 1e-8)
    close(fit.mse, np.mean((data.y - expected) ** 2), 1e-8)


def test_the_iterative_solver_refuses_folds_that_it_could_not_fill():
    close(
        lw.ridge("y ~ x + g", DATA, alpha=2.0, solver="iterative", impute=True).coef,
        lw.ridge("y ~ x + g", DATA, alpha=2.0, impute=True).coef,
    )
    with pytest.raises(lw.LeastwiseError, match="anew in each fold"):
        lw.ridge("y ~ x + g", DATA, solver="iterative", impute=True)


def test_a_fit_that_loses_most_rows_points_to_it():
    mostly = DATA.assign(u=DATA.u.where(DATA.fold == 0))
    assert any("impute=True" in note for note in lw.ols("y ~ u", mostly).notes)
    assert not any("impute" in note for note in lw.ols("u ~ y", mostly).notes)
    with pytest.raises(lw.LeastwiseError, match="no rows to fit.*impute=True"):
        lw.ols("y ~ u + v", mostly.assign(v=DATA.u.where(DATA.fold == 1)))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + z + g", "y ~ x * g + ns(z, df = 3)"])
def test_every_view_takes_rows_with_gaps(formula, method, tmp_path):
    fit = getattr(lw, method)(formula, DATA, impute=True)
    assert len(fit.influence(DATA)) == len(DATA)
    assert str(fit.check(DATA))
    assert "(missing)" in str(fit.explain(DATA))
    fit.report(DATA, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "nan" not in page.split()
    assert "impute=True" in page
    if "*" not in formula:
        close(fit.slopes(DATA.dropna(), "x")["estimate"], [fit["x"].coef])
        close(fit.slopes(DATA, "x")["estimate"], [fit["x"].coef])
    if "g" in formula:
        assert list(fit.means(DATA, "g")["g"]) == ["a", "b", "c", "(missing)"]


def test_averages_over_rows_with_gaps_are_those_of_the_predictions():
    fit = lw.ols("y ~ x * h + z", DATA, impute=True)
    for at in ({}, {"x": 50.0}):
        at_q, at_p = (fit.predict(DATA.assign(**at, h=level)) for level in "qp")
        close(fit.slopes(DATA, "h", at=at or None)["estimate"], [np.mean(at_q - at_p)])
    curve = lw.ols("y ~ z + I(z^2) + g", DATA, impute=True)
    close(curve.slopes(DATA, "z")["estimate"], [curve["z"].coef + 2 * curve["I(z^2)"].coef * DATA.z.mean()])
    assert list(curve.slopes(DATA, "z", by="g")["g"]) == ["a", "b", "c", "(missing)"]
    at_50 = [fit.predict({"x": 50.0, "z": DATA.z.mean(), "h": level})[0] for level in "pq"]
    close(fit.means(DATA, "h", at={"x": 50.0})["estimate"], at_50)


@pytest.mark.slow
def test_a_report_takes_a_filled_column_for_a_line(tmp_path):
    lw.ols("y ~ x + u", DATA, impute=True).report(DATA, tmp_path / "report.html")
    assert "for each increase of 1 in x" in " ".join((tmp_path / "report.html").read_text().split())


@pytest.mark.parametrize("method", METHODS)
def test_contributions_add_up_in_rows_with_gaps(method):
    fit = getattr(lw, method)("y ~ x * g + ns(z, df = 2) + u + h", DATA, impute=True)
    new = NEW.assign(h=NEW.h.where(NEW.fold > 0), u=NEW.u.where(NEW.fold < 3))
    parts = fit.contributions(new)
    close(np.asarray(parts).sum(axis=1), fit.predict(new))
    close(parts["h"][new.h.isna()], np.zeros(new.h.isna().sum()), atol=1e-12)


def test_a_later_summary_takes_the_knots_and_fills_its_own_gaps():
    formula = "y ~ ns(z, df = 2) + scale(x)"
    first = lw.summarize(formula, DATA, impute=True)
    twice = lw.summarize(formula, DATA, impute=True, after=first)
    close(lw.ols(twice).coef, lw.ols(first).coef)


def test_inverse_prediction_is_that_of_the_complete_rows():
    fit = lw.ols("y ~ x", DATA, impute=True)
    close(fit.inverse(45.0)["estimate"], lw.ols("y ~ x", DATA).inverse(45.0)["estimate"])


def test_a_lasso_that_keeps_only_a_factors_interaction_still_averages_its_levels():
    data = DATA.assign(y=DATA.u * (DATA.h == "q"))
    fit = lw.lasso("y ~ u * h", data, alpha=0.05, impute=True)
    assert fit.kept == ["u:hq"]
    average = fit.intercept + fit["u:hq"].coef * (data.h == "q").mean()
    close(fit.predict({"u": 1.0, "h": None}), [average])
    close(fit.predict({"u": 1.0, "h": "new"}, unseen="average"), [average])


def test_a_gap_has_no_prediction_if_the_shares_of_the_levels_are_unknown():
    with pytest.warns(lw.LeastwiseWarning, match="not seen in training"):
        assert np.isnan(lw.ols("y ~ u:h", DATA, impute=True).predict({"u": 1.0, "h": None}))


def test_a_bound_on_every_slope_leaves_the_indicators_free():
    data = DATA.assign(y=-DATA.y)
    fit = lw.ols("y ~ x + z", data, bounds=(0, None), impute=True)
    assert fit.at_bounds == ["x"]
    close(fit.coef, lw.ols("y ~ x + z", data, bounds={"x": (0, None)}, impute=True).coef)
    assert fit["x(missing)"].coef < 0


@pytest.mark.parametrize("method", ["best", "forward", "backward"])
def test_a_search_for_subsets_fills_each_fold_from_its_own_rows(method):
    terms = MODELS["y ~ x + z + u + g"]
    search = NaiveSearch([[0], [1], [2], [3, 4, 5], [6], [7]], needs=[(4, 0), (5, 1)])
    table = lw.subsets("y ~ x + z + u + g", DATA, impute=True, method=method, criterion="cv", folds="fold").table()
    for size, mse in zip(table["size"], table["mse"], strict=True):

        def chosen(X, y, w, size=size):
            model = [each for each in search.models(X, y, w, method) if search.size(each) <= size][-1]
            coef = np.zeros(X.shape[1] + 1)
            coef[[0, *(k + 1 for t in sorted(model) for k in search.terms[t])]] = search.coef(X, y, w, model)
            return coef

        close(mse, np.mean((DATA.y - held_out(terms, DATA, splits_of(DATA.fold), chosen)) ** 2))


@pytest.mark.parametrize("formula", MODELS)
def test_every_chosen_model_keeps_its_fills(formula, tmp_path):
    data = DATA.assign(y=DATA.y.where(DATA.index > 3))
    used = data[4:]
    search = lw.subsets(formula, data, impute=True, method="forward")
    names = lw.ols(formula, data, impute=True).terms[1:]
    X, new = (design(MODELS[formula], used, rows) for rows in (used, NEW))
    for size in search.table()["size"]:
        search.best(size).save(tmp_path / "model.json")
        fit = lw.load(tmp_path / "model.json")
        columns = [names.index(name) for name in fit.terms[1:]]
        coef = naive_ridge(X[:, columns], used.y.to_numpy(), 0.0) if size else [used.y.mean()]
        close(fit.predict(NEW), coef[0] + new[:, columns] @ coef[1:])
        close(np.asarray(fit.contributions(NEW)).sum(axis=1), fit.predict(NEW))
        assert len(fit.influence(data)) == len(used)
        assert set(fit.terms) <= set(lw.ols(fit.formula, data, impute=True).terms)


def test_principal_components_are_those_of_the_filled_columns():
    terms = MODELS["y ~ x + z + u + g"]
    fit = lw.pcr("y ~ x + z + u + g", DATA, impute=True, components=3, folds="fold")
    close(fit.coef, naive_pcr(design(terms, DATA, DATA), DATA.y.to_numpy(), 3, np.ones(len(DATA))))
    expected = held_out(terms, DATA, splits_of(DATA.fold), lambda X, y, w: naive_pcr(X, y, 3, w))
    close(fit.held_out_predictions(DATA), expected)
    close(fit.mse, np.mean((DATA.y - expected) ** 2))
