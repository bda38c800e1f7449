"""A seed's combination of features, and its data."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

TABLES = ["dict", "pandas", "categorical", "polars", "lazy", "arrow", "csv", "csvs", "parquet", "dask", "summaries"]
ARRAYS = ["rows", "columns", "strided", "float32", "sparse"]


@dataclass(frozen=True)
class Case:
    seed: int
    rows: int
    batch_cells: int
    source: str
    numeric: int
    levels: tuple[int, ...]
    crossed: bool
    intercept: bool
    missing: bool
    weights: str | None
    aliased: bool
    units: tuple[float, ...]
    offsets: tuple[float, ...]
    method: str
    cov: str
    clusters: int
    group_type: str
    folds: int
    standardize: bool
    order: str
    saved: bool
    iterative: bool
    second_way: bool = False  # clusters by period too
    lags: int | None = None  # of HAC errors, if not the default
    gap: int | None = None  # of forward folds, in the place of labelled ones
    timed: bool = False  # whether the periods, and not the rows' order, serve those two

    @property
    def numbers(self):
        return [f"x{k + 1}" for k in range(self.numeric)]

    @property
    def factors(self):
        return [f"g{k + 1}" for k in range(len(self.levels))]

    @property
    def formula(self):
        terms = [*self.numbers, *(["total"] if self.aliased else []), *(f"factor({name})" for name in self.factors)]
        if self.crossed:
            terms.append("x1:factor(g1)")
        return "y ~ " + " + ".join(terms) + ("" if self.intercept else " - 1")


def draw(seed):
    return with_small_sample_errors(with_time(without_time(seed)))


def with_small_sample_errors(case):
    """Only for few rows, since their naive forms need rows x rows matrices."""
    rng = np.random.default_rng([case.seed, 9])
    copies = 3 if case.weights == "frequency" else 1
    if case.cov == "HAC" and case.rows * copies < 560 and rng.random() < 0.7:  # beyond that, periods are put in blocks
        return replace(case, lags=None)
    if case.cov != "cluster":
        return case
    if case.rows >= 1_000:
        return replace(case, cov="HC1")
    return replace(case, cov=["CR2", "CR2", "HC1" if case.second_way else "CR3"][rng.integers(3)])


def with_time(case):
    rng = np.random.default_rng([case.seed, 7])
    if case.source == "summaries" or rng.random() < 0.6:
        return case
    if case.clusters:
        # With many dummies the covariance would need repair, which is tested elsewhere.
        return replace(case, second_way=not case.levels and case.numeric <= 3)
    case = replace(case, gap=int(rng.integers(3)) if case.folds and not case.levels else None)
    if case.cov in ("HC0", "HC1") and max(case.levels, default=0) <= 4:
        case = replace(case, cov="HAC", lags=int(rng.integers(6)))
    return replace(case, timed=(case.gap is not None or case.lags is not None) and rng.random() < 0.5)


def without_time(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    rows = int(pick(rng.integers(150, 400), rng.integers(400, 3000), rng.integers(20_000, 50_000)))
    source = pick(*TABLES, *ARRAYS)
    numeric = pick(2, 2, 3, 9)
    levels = () if source in ARRAYS else pick((), (3,), (2, 4), (3, max(2, min(rows // 100, 60))))
    crossed = bool(levels) and pick(False, True)
    intercept = pick(True, True, False)
    method = pick("ols", "ols", "ridge")
    has_rows = source != "summaries"
    cov = pick("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "cluster") if has_rows else "classical"
    if method == "ridge":
        cov = "classical"
        if source not in ("dask", "summaries") and pick(False, False, False, True):
            rows, numeric, levels = 90, 130, levels[:1]  # more columns than rows
    aliased = method == "ols" and pick(False, False, True)
    standardize = pick(True, False)
    rescalable = method == "ols" or standardize
    units = [2.0 ** pick(0, 0, -40, 30) if rescalable else 1.0 for _ in range(numeric)]
    offsets = [pick(0.0, 0.0, 2000.0, 1.7e9) if intercept else 0.0 for _ in range(numeric)]
    if source == "float32":
        offsets = [min(offset, 2000.0) for offset in offsets]
    if crossed:
        offsets[0] = 0.0
    if aliased:
        units[1] = units[0]
    return Case(
        seed=seed,
        rows=rows,
        batch_cells=pick(2**21, 2**16 if rows > 3000 else 2**11),
        source=source,
        numeric=numeric,
        levels=levels,
        crossed=crossed,
        intercept=intercept,
        missing=pick(False, True),
        weights=pick(None, None, "precision", "frequency"),
        aliased=aliased,
        units=tuple(units),
        offsets=tuple(offsets),
        method=method,
        cov=cov,
        clusters=pick(40, rows // 3, rows // 10 + 30) if cov == "cluster" else 0,
        group_type=pick("integer", "text", "large", "float"),
        folds=pick(0, 3, 5) if cov != "cluster" else 0,
        standardize=standardize,
        order=pick("as drawn", "by group", "by level", "by x"),
        saved=pick(False, True),
        iterative=method == "ridge" and source not in ("dask", "summaries") and seed % 3 == 0,
    )


def plain_data(case):
    """Well scaled numbers on a binary grid, so that every source, unit and offset holds them exactly."""
    rng = np.random.default_rng([case.seed, 1])
    n = case.rows
    shared = rng.normal(size=n)
    frame = pd.DataFrame({name: np.round((shared + rng.normal(size=n)) * 256) / 256 for name in case.numbers})
    signal = 3 + frame.to_numpy() @ rng.normal(size=case.numeric)
    for name, count in zip(case.factors, case.levels, strict=True):
        codes = rng.permutation(n) % count
        frame[name] = np.array([f"level{code:02}" for code in range(count)], dtype=object)[codes]
        signal += rng.normal(size=count)[codes]
    frame["group"] = rng.permutation(n) % (case.clusters or case.folds or 1)
    shock = rng.normal(size=case.clusters)[frame.group] if case.clusters else 0.0
    frame["y"] = signal + shock + rng.normal(size=n) * np.exp(frame.x1 / 3)
    frame["w"] = {None: 1.0, "precision": rng.uniform(0.2, 3, n), "frequency": rng.integers(1, 4, n)}[case.weights]
    if case.weights:
        frame.loc[rng.random(n) < 0.03, "w"] = 0
    for name in ["x1", "y", *case.factors[:1]] if case.missing else []:
        frame.loc[rng.random(n) < 0.03, name] = np.nan
    frame["period"] = np.random.default_rng([case.seed, 8]).permutation(n) % 70 * 3
    key = {"as drawn": None, "by group": "group", "by x": "x2", "by level": [*case.factors, "y"]}[case.order]
    return frame if key is None else frame.sort_values(key, ascending=False, ignore_index=True)


def given_data(case, plain):
    """What the user has: other units and origins, other names for the groups, and perhaps a redundant column."""
    frame = plain.copy()
    for name, unit, offset in zip(case.numbers, case.units, case.offsets, strict=True):
        frame[name] = (frame[name] + offset) * unit
    if case.aliased:
        frame["total"] = frame.x1 + frame.x2
    spelt = {
        "text": "unit " + plain.group.astype(str),
        "large": plain.group + 2**60,
        "float": 1e6 + plain.group / 2**32,
    }
    frame["group"] = spelt.get(case.group_type, plain.group)
    return frame
