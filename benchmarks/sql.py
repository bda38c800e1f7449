"""Scoring a table inside a database, against a query written by hand and against fetching the rows to predict them."""

import sqlite3
import time

import duckdb
import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

NUMBERS = [f"x{k}" for k in range(10)]


def table(n):
    X, y = data(n, len(NUMBERS))
    random = np.random.default_rng(1)
    levels = np.array([f"district {k:02}" for k in range(20)])
    return pd.DataFrame(X, columns=NUMBERS).assign(y=y, g=random.choice(levels, n), shop=random.integers(0, n // 50, n))


def by_hand(fit):
    """The plain sum that a person would write. It has no guard for NaN, padding or an unseen level."""
    coef = dict(zip(fit.terms, fit.coef.tolist(), strict=True))
    parts = [f"{fit.intercept:.17e}", *(f"{coef[name]:.17e} * {name}" for name in NUMBERS)]
    if levels := [f"WHEN '{name[1:]}' THEN {value:.17e}" for name, value in coef.items() if name.startswith("g")]:
        parts.append(f"CASE g {' '.join(levels)} ELSE 0 END")
    return f"SELECT *, {' + '.join(parts)} AS prediction FROM new"


def compare(dialect, connection, frame, ending):
    fit = lw.ols(f"y ~ {' + '.join(NUMBERS)}{ending}", frame)
    fit.to_sql("new", dialect)
    start = time.perf_counter()
    query = fit.to_sql("new", dialect)
    writing = time.perf_counter() - start

    def total(query):
        return connection.execute(f"SELECT SUM(prediction) FROM ({query})").fetchall()[0][0]

    def fetched():
        rows = connection.sql("FROM new") if dialect == "duckdb" else pd.read_sql("SELECT * FROM new", connection)
        return fit.predict(rows).sum()

    contenders = {"leastwise": lambda: total(query), "fetched": fetched}
    if "|" not in ending:
        contenders["by hand"] = lambda: total(by_hand(fit))
    best = race(contenders, rounds=2, rtol=1e-9)
    plain = against(best, "by hand") if "by hand" in best else ""
    model = f"`10 numbers{ending}`".replace("|", "\\|")
    row(dialect, f"{len(frame):,}", model, ms(writing), ms(best["leastwise"]), plain, against(best, "fetched"))


def main():
    heading(
        "Scoring a table, ms", "database", "rows", "model", "`to_sql`", "its query", "by hand", "fetch and `predict`"
    )
    for dialect, n in (("duckdb", 1_000), ("duckdb", 1_000_000), ("sqlite", 1_000), ("sqlite", 100_000)):
        frame = table(n)
        if dialect == "duckdb":
            connection = duckdb.connect()
            connection.from_df(frame).create("new")
        else:
            connection = sqlite3.connect(":memory:")
            frame.to_sql("new", connection, index=False)
        for ending in ("", " + g", " | shop"):
            compare(dialect, connection, frame, ending)
        connection.close()
