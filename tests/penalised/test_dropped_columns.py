"""A lasso predicts without the columns that it dropped, whatever has become of them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import leastwise as lw
from tests.support import close, command, mixed_frame, sample

pytestmark = pytest.mark.filterwarnings("error::leastwise.LeastwiseWarning")
FORMULA = "y ~ log(u) + x + g + factor(store) + z + h * ns(u, 3) + day + offset(w)"
DROPPED = ["u", "store", "h", "day"]


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(1)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, 300), "D")
    return mixed_frame(300).assign(u=random.uniform(1, 2, 300), store=random.integers(0, 20, 300), day=days)


@pytest.fixture(scope="module")
def fit(data):
    fit = lw.lasso(FORMULA, data, alpha=0.3)
    assert fit.kept == ["x", "gb", "z"]
    return fit


def spoilt(data):
    return [
        data.drop(columns=DROPPED),
        data.assign(**dict.fromkeys(DROPPED, np.nan)),
        data.assign(u=-1e9, store=99, h="new", day="never"),
    ]


@pytest.mark.slow
def test_every_answer_is_the_same(data, fit, tmp_path, small_batches):
    coef = dict(zip(fit.terms, fit.coef, strict=True))
    right = fit.intercept + coef["x"] * data.x + coef["gb"] * (data.g == "b") + coef["z"] * data.z + data.w
    leverage = fit.influence(data)["leverage"]
    fit.save(tmp_path / "fit.json")
    for new in spoilt(data):
        close(lw.load(tmp_path / "fit.json").predict(new), right)
        close(fit.predict(new.iloc[0].to_dict()), right[:1])
        close(fit.residuals(new), data.y - right)
        close(fit.errors(new).rmse, np.sqrt(np.mean((data.y - right) ** 2)))
        close(fit.interval(new), fit.interval(data))
        widths = fit.interval(new, method="normal")["upper"] - right
        close(widths / widths[0], np.sqrt((1 + leverage) / (1 + leverage[0])))
        new.to_csv(tmp_path / "new.csv", index=False)
        fit.write_predictions(tmp_path / "new.csv", tmp_path / "out.csv")
        close(pd.read_csv(tmp_path / "out.csv")["fit"], right)
    assert not command("predict", tmp_path / "fit.json", tmp_path / "new.csv").stderr


def test_what_it_kept_is_still_needed(data, fit):
    with pytest.raises(lw.LeastwiseError, match="'z'"):
        fit.predict(data.drop(columns="z"))
    with pytest.raises(lw.LeastwiseError, match="'u'"):
        fit.influence(data.drop(columns="u"))
    new = spoilt(data)[0].assign(g="new")
    with pytest.warns(lw.LeastwiseWarning, match="not seen"):
        assert np.isnan(fit.predict(new)).all()
    shares = data.g.value_counts(normalize=True)
    right = sum(share * fit.predict(data.assign(g=level)) for level, share in shares.items())
    close(fit.interval(new, unseen="average")["fit"], right)


def test_a_column_that_is_kept_only_in_an_interaction_is_needed(data):
    fit = lw.lasso("y ~ x * u", data.assign(y=data.x * data.u), alpha=0.5)
    assert fit.kept == ["x:u"]
    with pytest.raises(lw.LeastwiseError, match="'u'"):
        fit.predict(data[["x"]])


def test_a_fit_that_kept_nothing(data):
    fit = lw.lasso("y ~ x + g", data, alpha=1e3)
    close(fit.predict(data[["z"]]), np.full(300, data.y.mean()))
    close(lw.lasso(data.x.to_numpy(), data.y, alpha=1e3).predict([1, np.nan]), [data.y.mean()] * 2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("columns", [6, 150])
def test_gaps_in_an_array(form, columns):
    X, y = sample(80, 2)
    X = np.hstack([X, sparse.random_array((80, columns - 2), density=0.05, rng=0).toarray()])
    fit = lw.lasso(form(X), y + 3 * X[:, 0], alpha=0.5, cv=3)
    assert len(fit.kept) < 4
    right = fit.intercept + X @ fit.coef[1:]
    new = X.copy()
    new[::20, fit.coef[1:] == 0] = np.nan
    for given in (form(new), new):
        close(fit.predict(given), right)
        close(fit.interval(given), fit.interval(form(X)))
    new[1, 0] = np.nan
    with pytest.warns(lw.LeastwiseWarning, match="1 row"):
        assert np.flatnonzero(np.isnan(fit.predict(form(new)))).tolist() == [1]


def test_many_models(data):
    by_group = lw.lasso("y ~ x + z + u", data, by="g", alpha=0.4)
    close(by_group.predict(data.drop(columns="u")), by_group.predict(data))
    close(by_group.score(data.drop(columns="u")), by_group.score(data))
    several = data.assign(a=data.x, b=data.z, c=data.x + data.z, d=-data.x)
    fits = lw.lasso("cbind(a, b, c, d) ~ x + z + u", several, alpha=0.4)
    right = np.asarray(fits.predict(data))
    close(fits.predict(data.drop(columns="u")), right)
    close(fits.score(several.drop(columns="u")), fits.score(several))
    with pytest.warns(lw.LeastwiseWarning, match="missing"):
        close(fits.predict(data.assign(z=np.nan)), right * [1, np.nan, np.nan, 1])
