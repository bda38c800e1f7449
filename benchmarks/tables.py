"""A formula on 2M rows of 10 numeric columns and a 5-level text column."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyfixest
import statsmodels.formula.api as smf

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

NAMES = [f"x{k}" for k in range(10)]
FORMULA = f"y ~ {' + '.join(NAMES)} + g"


def frame(n):
    X, y = data(n, 10)
    codes = np.random.default_rng(1).integers(0, 5, n)
    labels = np.array(["north", "south", "east", "west", "centre"])[codes]
    return pd.DataFrame(X.round(6), columns=NAMES).assign(g=labels, y=(y + codes).round(6))


def main():
    table = frame(2_000_000)
    contenders = {
        "leastwise": lambda: lw.ols(FORMULA, table).se[1:11],
        "statsmodels": lambda: smf.ols(FORMULA, table).fit().bse[NAMES],
        "pyfixest": lambda: pyfixest.feols(FORMULA, table, vcov="iid").se()[NAMES],
    }
    best = race(contenders)
    heading("A formula on 2,000,000 rows, ms", "from", "leastwise", "peer", "peer's time")
    for peer in ("statsmodels", "pyfixest"):
        row("a pandas frame", ms(best["leastwise"]), peer, against(best, peer))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        pyarrow.csv.write_csv(pa.table(table), path, pyarrow.csv.WriteOptions(quoting_style="none"))
        contenders = {"frame": contenders["leastwise"], "leastwise": lambda: lw.ols(FORMULA, path).se[1:11]}
        best = race(contenders | {"read": lambda: pyarrow.csv.read_csv(path)}, unchecked=("read",))
    row("a CSV file", ms(best["leastwise"]), "PyArrow, only reading it", against(best, "read"))
