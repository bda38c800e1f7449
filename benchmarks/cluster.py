"""2M x 10 on Spark local[2] and on two Dask worker processes, already in the engine's memory."""

import os
import sys
import tempfile

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

NAMES = [f"x{k}" for k in range(10)]
ALPHAS = np.geomspace(1e-2, 1e2, 10)


def spark(X, y, folder):
    from pyspark.ml import evaluation, feature, regression, tuning
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "driver.bindAddress": "127.0.0.1",
        "driver.host": "127.0.0.1",
        "driver.memory": "6g",
        "ui.enabled": "false",
        "ui.showConsoleProgress": "false",
    }
    session = (
        SparkSession.builder.master("local[2]").config(map={f"spark.{k}": v for k, v in settings.items()}).getOrCreate()
    )
    session.sparkContext.setLogLevel("ERROR")
    pd.DataFrame(X, columns=NAMES).assign(label=y).to_parquet(f"{folder}/data.parquet")
    frame = session.read.parquet(f"{folder}/data.parquet").repartition(2).cache()
    frame.count()
    assembled = feature.VectorAssembler(inputCols=NAMES, outputCol="features").transform(frame)
    model = regression.LinearRegression(solver="normal")
    grid = tuning.ParamGridBuilder().addGrid(model.regParam, ALPHAS / len(y)).build()
    search = tuning.CrossValidator(
        estimator=model, estimatorParamMaps=grid, evaluator=evaluation.RegressionEvaluator(), numFolds=5
    )
    best = race(
        {
            "leastwise": lambda: lw.ols("label ~ .", frame).se[1:],
            "peer": lambda: model.fit(assembled).summary.coefficientStandardErrors[:-1],
        }
    )
    row("Spark, with standard errors", ms(best["leastwise"]), "MLlib `LinearRegression`", against(best, "peer"))
    contenders = {
        "leastwise": lambda: lw.ridge("label ~ .", frame, alpha=ALPHAS, cv=5).coef[1:],
        "peer": lambda: search.fit(assembled).bestModel.coefficients.toArray(),
    }
    best = race(contenders, rtol=1e-3)
    row("Spark, 5 folds x 10 alphas", ms(best["leastwise"]), "MLlib `CrossValidator`", against(best, "peer"))
    session.stop()


def dask(X, y):
    import dask.array as da
    from dask_ml.linear_model import LinearRegression
    from distributed import Client, LocalCluster, wait

    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=scheduler
        ) as cluster,
        Client(cluster) as client,
    ):
        X, y = client.persist([da.from_array(X, (250_000, -1)), da.from_array(y, 250_000)])
        wait([X, y])
        contenders = {
            "leastwise": lambda: lw.ols(X, y).coef[1:],
            "its default solver": lambda: LinearRegression(C=1e6).fit(X, y).coef_,
            "L-BFGS": lambda: LinearRegression(C=1e6, solver="lbfgs").fit(X, y).coef_,
        }
        best = race(contenders, rtol=1e-2)
    for solver in list(contenders)[1:]:
        row("Dask", ms(best["leastwise"]), f"dask-ml, {solver}", against(best, solver))


def main():
    X, y = data(2_000_000, 10)
    heading("2,000,000 x 10 on a cluster, ms", "work", "leastwise", "peer", "peer's time")
    dask(X, y)
    with tempfile.TemporaryDirectory() as folder:
        spark(X, y, folder)
