"""A pickle holds the saved file and names only public modules, so no move of the code can break it."""

import copy
import io
import pickle

import numpy as np
import pytest

import leastwise as lw
from leastwise.sklearn import LassoCV, LinearRegression, Ridge, RidgeCV
from tests.support import close, mixed_frame, sample

FRAME = mixed_frame(200)
X, y = sample(120, 4)
Y = y[:, None] + np.random.default_rng(0).normal(size=(120, 9))
RESULTS = {
    "clustered": lambda: lw.ols("y ~ x + g", FRAME, cluster="fold"),
    "fixed effects": lambda: lw.ols("y ~ x | g", FRAME),
    "ridge": lambda: lw.ridge("y ~ x + g", FRAME),
    "lasso": lambda: lw.lasso("y ~ x + g", FRAME),
    "groups": lambda: lw.ridge("y ~ x + z", FRAME, by="g"),
    "responses": lambda: lw.ols(X, Y),
}


def unpickled(result):
    """Its copy through a pickle, which may name no module of ours but the public ones."""

    class OfPublicNames(pickle.Unpickler):
        def find_class(self, module, name):
            assert module in ("leastwise", "leastwise.sklearn") or not module.startswith("leastwise")
            return super().find_class(module, name)

    return OfPublicNames(io.BytesIO(pickle.dumps(result))).load()


@pytest.mark.slow
@pytest.mark.parametrize("kind", RESULTS)
def test_a_result_is_pickled_as_its_saved_file(kind, tmp_path):
    result = RESULTS[kind]()
    result.save(tmp_path / "saved.json")
    assert (tmp_path / "saved.json").read_bytes() in pickle.dumps(result)
    assert (unpickled(result).to_dict(), str(unpickled(result))) == (result.to_dict(), str(result))
    assert copy.deepcopy(result) is result


def test_a_summary():
    close(lw.ridge(unpickled(lw.summarize(X, y, cv=5))).coef, lw.ridge(X, y, cv=5).coef)


@pytest.mark.slow
@pytest.mark.parametrize("targets", [y, Y[:, :2], Y], ids=["one", "few", "many"])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), RidgeCV(cv=4), LassoCV(cv=4)], ids=repr)
def test_an_unpickled_estimator_takes_more_rows(model, targets):
    first = copy.deepcopy(model).set_params(pickle_result=True).fit(X[:80], targets[:80])
    again = unpickled(first)
    close(again.predict(X), first.predict(X), 0)
    close(again.partial_fit(X[80:], targets[80:]).coef_, first.partial_fit(X[80:], targets[80:]).coef_, 1e-12)


def test_a_damaged_pickle_is_refused():
    pickled = pickle.dumps(lw.ols(X, y)).replace(b'"read":120', b'"read":121')
    with pytest.raises(lw.LeastwiseError, match="The pickled result is damaged"):
        pickle.loads(pickled)
