"""Distinct values are distinct groups, however many there are and however they are spread over batches."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import leastwise as lw
from tests.support import ROOT, close, sample


def naive_clustered(X, y, codes):
    X = np.column_stack([np.ones(len(y)), X])
    bread = np.linalg.inv(X.T @ X)
    scores = pd.DataFrame(X * (y - X @ bread @ X.T.dot(y))[:, None]).groupby(codes).sum().to_numpy()
    (n, k), count = X.shape, len(scores)
    return np.sqrt(np.square(scores @ bread).sum(axis=0) * count / (count - 1) * (n - 1) / (n - k))


@pytest.mark.slow
@pytest.mark.parametrize(("firms", "years"), [(1000, 50), (5000, 12), (20_000, 3), (7, 9000)])
@pytest.mark.parametrize("order", ["by year", "by firm", "shuffled"])
@pytest.mark.parametrize("as_text", [False, True])
def test_panels_of_thousands_of_clusters(firms, years, order, as_text):
    X, y = sample(firms * years, 5)
    codes = np.repeat(np.arange(firms), years) if order == "by firm" else np.tile(np.arange(firms), years)
    if order == "shuffled":
        np.random.default_rng(0).shuffle(codes)
    fit = lw.ols(X, y, cluster=np.char.add("firm ", codes.astype(str)) if as_text else codes, cov="HC1")
    assert f"{firms:,} clusters" in " ".join(str(fit).split())
    close(fit.se, naive_clustered(X, y, codes), 1e-9)


STEPS = np.arange(40)
CLOSE_VALUES = {
    "milliseconds": np.datetime64("2024-01-01", "ms") + 25 * STEPS,
    "nanoseconds": np.datetime64("2024-01-01", "ns") + STEPS,
    "durations": np.timedelta64(400, "D") + STEPS.astype("m8[ns]"),
    "floats": 1 + STEPS * 2.0**-52,
    "16 digits": 123456789012345.5 + STEPS / 16,
    "int64": 2**62 + STEPS,
    "uint64": np.uint64(10**19) + STEPS.astype(np.uint64),
    "decimals": pa.array([Decimal(10**18 + k) for k in range(40)], pa.decimal128(20, 0)),
}


@pytest.mark.parametrize("kind", CLOSE_VALUES)
def test_values_that_differ_only_far_down(kind, small_batches):
    codes = np.tile(STEPS, 5)
    X, y = sample(200, 1)
    data = {"x": X[:, 0], "y": y, "id": CLOSE_VALUES[kind].take(codes), "code": codes}
    close(lw.ols("y ~ x", data, cluster="id", cov="HC1").se, naive_clustered(X, y, codes), 1e-10)
    fit = lw.ols("y ~ x + factor(id)", data)
    assert len(fit.terms) == 41
    close(fit.predict(data), lw.ols("y ~ x + factor(code)", data).predict(data), 1e-12)


def test_a_cluster_is_the_same_as_a_number_in_one_file_and_text_in_another(tmp_path):
    X, y = sample(60, 1)
    codes = np.arange(60) % 10
    pq.write_table(pa.table({"x": X[:30, 0], "y": y[:30], "id": codes[:30]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": X[30:, 0], "y": y[30:], "id": codes[30:].astype(str)}), tmp_path / "b.parquet")
    fit = lw.ols("y ~ x", [tmp_path / "a.parquet", tmp_path / "b.parquet"], cluster="id", cov="HC1")
    close(fit.se, naive_clustered(X, y, codes), 1e-10)


def test_short_numbers_keep_their_short_names():
    values = np.array([0.1, 2.5, 1e-7, 3.0])
    for column in (values, values.astype(np.float32)):
        fit = lw.ols("y ~ factor(v) - 1", {"v": column, "y": [1, 2, 3, 4]})
        assert fit.terms == ["factor(v)1e-07", "factor(v)0.1", "factor(v)2.5", "factor(v)3"]


def test_a_version_1_summary_with_rounded_levels_adds_to_a_new_one():
    rows = {"v": np.tile([1 / 3, 2 / 3, 1.0], 4), "y": np.arange(12.0)}
    new = lw.summarize("y ~ factor(v)", rows)
    old = lw.load(ROOT / "tests" / "fixtures" / "v1-thirds.json")
    for total in (old + new, new + old):
        close(lw.ols(total).coef, [4.5, 1, 2], 1e-14)
        close(lw.ols(total).predict({"v": [2 / 3]}), [5.5], 1e-14)
    twins = lw.summarize("y ~ factor(v)", {"v": [1 / 3, np.nextafter(1 / 3, 0)], "y": [1, 2]})
    with pytest.raises(lw.LeastwiseError, match="rounded the levels"):
        old + twins
