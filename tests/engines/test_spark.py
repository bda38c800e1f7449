import os
import socket
import sys
from decimal import Decimal

import numpy as np
import pytest

import leastwise as lw
from leastwise.sources.opening import wrap_if_remote
from tests.engines.agreement import (
    FORMULA,
    FRAME,
    assert_agrees,
    assert_agrees_in_time,
    assert_handles_the_rest,
    require,
)
from tests.engines.events import assert_events_agree
from tests.engines.iv import assert_instruments_agree
from tests.engines.lasso import assert_lasso_agrees
from tests.engines.many import assert_many_agree
from tests.engines.subsets import assert_selection_agrees
from tests.least_squares.fixed_effects.panels import assert_engine_agrees
from tests.one_table import as_arrow, assert_every_role, table
from tests.support import ROOT, close, examples

pytestmark = pytest.mark.slow

require("pyspark", "java")


@pytest.fixture(scope="module")
def spark():
    """A classic session, which also serves Spark Connect."""
    from pyspark.sql import SparkSession

    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(free_port),
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="module")
def frame(spark):
    return spark.createDataFrame(FRAME).cache()


@pytest.fixture(scope="module", params=["classic", "connect"])
def either(request, spark):
    if request.param == "classic":
        yield spark
        return
    if not os.environ.get("CI"):
        pytest.importorskip("grpc_status", reason="needs pyspark[connect]")
    from pyspark.sql.connect.session import SparkSession

    session = SparkSession(f"sc://127.0.0.1:{spark.conf.get('spark.connect.grpc.binding.port')}")
    yield session
    session.client.release_session()
    session.client.close()


def test_sorted_empty_and_tiny_partitions_agree_with_memory(frame):
    assert_agrees(frame.repartition(5, "g").where("z > 1.1").union(frame.where("z <= 1.1")).cache())


def test_time_runs_on_across_partitions(frame):
    assert frame.rdd.getNumPartitions() > 1
    assert_agrees_in_time(frame)


def test_many_partitions_are_added_as_a_tree(frame, monkeypatch):
    collected, collect = [], type(frame).collect
    monkeypatch.setattr(type(frame), "collect", lambda self: collected.extend(collect(self)) or collected)
    close(lw.ols("y ~ x * g", frame.repartition(70)).se, lw.ols("y ~ x * g", FRAME).se, 1e-10)
    assert len(collected) == 5


def test_the_rest(frame, tmp_path):
    assert_handles_the_rest(frame, tmp_path)


def test_the_example_in_the_docs(frame, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {"spark": frame.sparkSession}
    exec(next(code for _, code, _ in examples("docs/large-data.md") if "spark." in code), names)
    assert names["scored"].columns[-1] == "fit"


def test_predict_adds_a_lazy_column(frame):
    fit = lw.ols(FORMULA, FRAME)
    found = fit.interval(frame.dropna()).toPandas()
    assert list(found) == [*FRAME, "fit", "lower", "upper"]
    close(found[["fit", "lower", "upper"]], fit.interval(found), 1e-13)


def test_the_tree_keeps_the_order_of_the_partitions(either):
    def row_numbers(batches, _):
        return [number for batch in batches for number in batch.read()["id"].hi.tolist()]

    assert wrap_if_remote(either.range(0, 140, numPartitions=70)).reduce({"id": None}, row_numbers) == list(range(140))


def test_odd_names_of_columns(either):
    odd = FRAME[["y", "z", "g", "w"]].set_axis(["log.y", "c0", "group.of 3", "Fit"], axis=1)
    formula = "log.y ~ c0 + `group.of 3`"
    frame = either.createDataFrame(odd)
    fit = lw.ols(formula, frame, weights="Fit", cov="HC1")
    close(fit.se, lw.ols(formula, odd, weights="Fit", cov="HC1").se, 1e-10)
    scored = fit.predict(frame).toPandas()
    assert list(scored) == [*odd, "fit_"]
    close(scored.fit_, fit.predict(scored), 1e-13)


def test_a_row_without_an_answer_is_null(either):
    fit = lw.ols("y ~ x", FRAME)
    scored = fit.predict(either.createDataFrame(FRAME))
    rows, mean = scored.selectExpr("count(fit)", "avg(fit)").first()
    assert rows == 398
    close(mean, FRAME.dropna().y.mean())


def test_long_decimal_ids_are_distinct_clusters(spark):
    rows = [(y, z, Decimal(10**19 + k % 40)) for k, (y, z) in enumerate(FRAME[["y", "z"]].to_numpy().tolist())]
    frame = spark.createDataFrame(rows, "y double, z double, id decimal(20, 0)")
    close(lw.ols("y ~ z", frame, cluster="id").se, lw.ols("y ~ z", FRAME, cluster=np.arange(400) % 40).se, 1e-10)


def test_a_column_alone_is_refused(frame):
    with pytest.raises(lw.LeastwiseError, match="Give a DataFrame and a formula"):
        lw.ols(frame.z, frame.y)


def test_absorbed_effects(spark):
    assert_engine_agrees(lambda frame: spark.createDataFrame(frame).repartition(3), lambda rows: rows.toPandas().fit)


def test_the_lasso(spark):
    assert_lasso_agrees(spark.createDataFrame(FRAME).repartition(3))


def test_instruments(spark):
    assert_instruments_agree(spark.createDataFrame(FRAME).repartition(3))


def test_subsets_and_pcr(spark):
    assert_selection_agrees(spark.createDataFrame(FRAME).repartition(3))


def test_event_studies(spark):
    assert_events_agree(lambda frame: spark.createDataFrame(frame).repartition(3))


def test_many_fits(frame):
    assert_many_agree(frame, lambda lazy: lazy.toPandas()["fit"].to_numpy())


@pytest.mark.parametrize("name", ["float32", "text", "zoned", "durations"])
def test_a_column_of_each_kind_in_every_role(name, spark):
    frame, k = table(name, seed=2)
    spark.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
    try:
        rows = spark.createDataFrame(as_arrow(frame)).coalesce(2)
        assert_every_role(name, frame, k, rows)
        if name == "zoned":
            fit = lw.ols("y ~ x + weekday(v)", frame)
            close(lw.ols("y ~ x + weekday(v)", rows).coef, fit.coef)
            close(fit.predict(rows).toArrow()["fit"].to_numpy()[:-1], fit.predict(frame[:-1]))
    finally:
        spark.conf.unset("spark.sql.session.timeZone")


def test_a_frame_that_samples_anew_for_each_pass_is_refused(spark):
    rows = spark.createDataFrame(FRAME).where("reflect('java.lang.Math', 'random') < '0.5'")
    with pytest.raises(lw.LeastwiseError, match=r"other rows.*\.persist\(\)"):
        lw.ols(FORMULA, rows, cov="HC1")


@pytest.mark.parametrize("interval", ["make_interval(0, 1)", "make_ym_interval(0, 1)", "array(make_interval(0, 1))"])
def test_predicting_beside_an_interval_names_that_column(interval, spark):
    rows = spark.range(9).selectExpr("id as x", "id * id as y", f"{interval} as term")
    fit = lw.ols("y ~ x", rows)
    with pytest.raises(lw.LeastwiseError, match="'term' .* Drop it"):
        fit.predict(rows)
    assert fit.predict(rows.drop("term")).count() == 9
