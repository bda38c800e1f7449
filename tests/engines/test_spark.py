import os
import sys

import pytest

import leastwise as lw
from tests.engines.agreement import FORMULA, FRAME, assert_agrees, assert_handles_the_rest, require
from tests.support import ROOT, close, examples

require("pyspark", "java")


@pytest.fixture(scope="module")
def frame():
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    yield session.createDataFrame(FRAME).cache()
    session.stop()


def test_sorted_empty_and_tiny_partitions_agree_with_memory(frame):
    assert_agrees(frame.repartition(5, "g").where("z > 1.1").union(frame.where("z <= 1.1")).cache())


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
    exec(next(code for _, code, _ in examples("docs/clusters.md") if "spark." in code), names)
    assert names["scored"].columns[-1] == "fit"


def test_predict_adds_a_lazy_column(frame):
    fit = lw.ols(FORMULA, FRAME)
    found = fit.interval(frame.dropna()).toPandas()
    assert list(found) == [*FRAME, "fit", "lower", "upper"]
    close(found[["fit", "lower", "upper"]], fit.interval(found), 1e-13)
