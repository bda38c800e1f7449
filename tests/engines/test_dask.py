import os
import signal
from itertools import pairwise

import numpy as np
import pytest

import leastwise as lw
from tests.engines.agreement import FORMULA, FRAME, assert_agrees, assert_handles_the_rest, require
from tests.support import ROOT, close, examples, sample

require("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402
from distributed import Client, LocalCluster  # noqa: E402


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def cut(*ends):
    return dd.from_delayed(
        [dask.delayed(FRAME[a:b]) for a, b in pairwise([0, *ends, 400])], meta=FRAME[:0], verify_meta=False
    )


@pytest.mark.parametrize("ends", [(), (0, 2, 2, 5, 399), range(10, 400, 10)], ids=["one", "empty and tiny", "a tree"])
def test_any_partitioning_agrees_with_memory(ends):
    assert_agrees(cut(*ends))


def test_the_rest(tmp_path):
    assert_handles_the_rest(cut(150), tmp_path)


def test_predict_is_a_lazy_column():
    fit, frame = lw.ols(FORMULA, FRAME), dd.from_pandas(FRAME.dropna(), npartitions=3)
    assert isinstance(fit.predict(frame), dd.Series)
    close(frame.assign(fit=fit.predict(frame)).compute().fit, fit.predict(FRAME.dropna()), 0)
    close(fit.interval(frame).compute(), fit.interval(FRAME.dropna()), 1e-13)
    close(lw.ols(frame[["x", "g"]], frame.y, weights=frame.w).se, lw.ols("y ~ x + g", FRAME, weights="w").se)


def test_the_example_in_the_docs(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(next(code for _, code, _ in examples("docs/clusters.md") if "dask" in code), names)
    assert names["fit"].n == 342


def test_arrays():
    X, y = sample(500, 6)
    lazy, folds = da.from_array(X, chunks=((3, 0, 297, 200), 4)), np.arange(500) % 3
    fit, right = (
        lw.ols(lazy, da.from_array(y, 111), weights=abs(lazy[:, 0]), cov="HC1"),
        lw.ols(X, y, weights=abs(X[:, 0]), cov="HC1"),
    )
    close([fit.coef, fit.se], [right.coef, right.se], 1e-10)
    close(lw.ridge(lazy, y, folds=folds).cv["mse"], lw.ridge(X, y, folds=folds).cv["mse"], 1e-10)
    assert isinstance(fit.predict(lazy), da.Array)
    close(fit.residuals(lazy, y).compute(), fit.residuals(X, y), 0)
    close(lw.ols(lazy[:, 0], y).predict(lazy[:, 0]).compute(), lw.ols(X[:, 0], y).predict(X[:, 0]))


def test_workers_start_no_threads(client):
    lw.ols(da.random.default_rng(0).normal(size=(2_000_000, 3), chunks=1_000_000), np.arange(2e6))
    names = client.run(lambda: [thread.name for thread in __import__("threading").enumerate()])
    assert not any(name.startswith("leastwise") for own in names.values() for name in own)


def test_a_worker_killed_mid_fit(client, tmp_path):
    marker, before = tmp_path / "killed", set(client.run(os.getpid).values())

    def fatal(part):
        if part.index[0] == 200 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    fit = lw.ols("y ~ z + g", dd.from_pandas(FRAME, npartitions=20).map_partitions(fatal, meta=FRAME[:0]))
    assert int(marker.read_text()) in before
    assert fit.n == 400
    close(fit.se, lw.ols("y ~ z + g", FRAME).se, 1e-12)
