"""Hand a case's data to leastwise in the form that the case drew."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

import leastwise as lw
from tests.differential.cases import ARRAYS


def thirds(frame):
    return [frame.iloc[len(frame) * k // 3 : len(frame) * (k + 1) // 3] for k in range(3)]


def table(case, frame, folder):
    if case.source == "dict":
        return {name: frame[name].to_numpy() for name in frame}
    if case.source == "categorical":
        return frame.astype(dict.fromkeys([*case.factors, "group"], "category"))
    if case.source in ("polars", "lazy"):
        return pl.from_pandas(frame).lazy() if case.source == "lazy" else pl.from_pandas(frame)
    if case.source == "arrow":
        return pa.Table.from_batches(pa.Table.from_pandas(frame).to_batches(len(frame) // 7))
    if case.source == "parquet":
        pq.write_table(pa.Table.from_pandas(frame), folder / "data.parquet", row_group_size=len(frame) // 5)
        return folder / "data.parquet"
    if case.source in ("csv", "csvs"):
        parts = thirds(frame) if case.source == "csvs" else [frame]
        for k, part in enumerate(parts):
            part.to_csv(folder / f"{k}.csv", index=False)
        return [folder / f"{k}.csv" for k in range(len(parts))]
    if case.source == "dask":
        import dask.dataframe

        return dask.dataframe.from_pandas(frame, npartitions=5)
    return frame


def matrix(case, frame):
    X = frame[[*case.numbers, *(["total"] if case.aliased else [])]].to_numpy()
    layouts = {
        "rows": np.ascontiguousarray,
        "columns": np.asfortranarray,
        "strided": lambda values: values.repeat(2, axis=1)[:, ::2],
        "float32": lambda values: values.astype(np.float32),
        "sparse": scipy.sparse.csc_matrix,
    }
    return layouts[case.source](X)


def fitted(case, frame, folder, formula=None, where=None, y=None, **options):
    """`y` stands in for the frame's, where the case is of arrays."""
    formula = formula or case.formula
    fit = getattr(lw, case.method)
    roles = {"weights": "w"} if case.weights else {}
    if case.clusters:
        roles["cluster"] = ["group", "period"] if case.second_way else "group"
    elif case.folds and case.gap is None:
        roles["folds"] = "group"
    if case.timed:
        roles["time"] = "period"
    kind = {"weight_kind": case.weights} if case.weights else {}
    if case.source in ARRAYS:
        arrays = {role: frame[name].to_numpy() for role, name in roles.items()}
        X = matrix(case, frame)
        y = frame.y.to_numpy() if y is None else y
        return fit(X, y, intercept=case.intercept, **kind, **arrays, **options)
    if case.source == "summaries":
        kind["impute"] = options.pop("impute", False)
        summary = sum(lw.summarize(formula, part, where=where, **kind, **roles) for part in thirds(frame))
        return fit(summary, **options, **({"cv": case.folds} if case.folds else {}))
    return fit(formula, table(case, frame, folder), where=where, **kind, **roles, **options)


def new_rows(case, frame):
    return matrix(case, frame) if case.source in ARRAYS else frame
