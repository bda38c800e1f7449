"""X as a source, for fitting or as new rows, whether it comes as a table, an array or a sparse matrix.

A sparse column that is not kept sparse is made dense, a batch at a time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.spec import ARRAY, Spec
from leastwise.design.terms.base import as_dense, numbered
from leastwise.design.terms.numeric import NumericTerm
from leastwise.design.terms.registry import UndecidedTerm
from leastwise.errors import LeastwiseError, counted, listing, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Name, names_in
from leastwise.passes import guards
from leastwise.sources.base import Source, SourceView
from leastwise.sources.columns import Batch, Column, Needs, Numbers, integers
from leastwise.sources.convert import to_column
from leastwise.sources.memory import MemorySource, as_array, library
from leastwise.sources.opening import open_table
from leastwise.sources.sparse import SparseMatrix, SparseVector, compressed_rows

_FEWEST_COLUMNS = 20  # that are worth keeping sparse
_NARROW = 1_000  # columns, up to which the dense kernels are quicker on a matrix of high density
_HIGH_DENSITY = 0.1  # the share of stored cells above which the density is high

_MATRIX = 2  # dimensions


def sparse_matrix_source(matrix: Any) -> Source:
    """A SciPy matrix as the one column x. It stays sparse unless the dense kernels would be quicker."""
    rows = compressed_rows(matrix)
    length, width = rows.shape
    if width < _FEWEST_COLUMNS or (width <= _NARROW and rows.nnz > _HIGH_DENSITY * length * width):
        return MemorySource((ARRAY,), length, lambda _: rows)
    column = SparseMatrix.from_stored(rows, _as_numbers(rows.data, "X"))
    return MemorySource((ARRAY,), length, lambda _: column, sparse_width=width)


def sparse_table_source(matrix: Any, names: Sequence[str], spec: Spec) -> Source:
    """A SciPy matrix as a table with these columns."""
    columns = compressed_rows(matrix).tocsc()
    length = columns.shape[0]
    positions = {name: k for k, name in enumerate(names)}
    source = MemorySource(tuple(names), length, lambda name: columns[:, [positions[name]]].toarray()[:, 0])
    stored = _as_numbers(columns.data, "X")
    vectors = {}
    for name in _plain_columns(spec, NumericTerm):
        span = slice(columns.indptr[positions[name]], columns.indptr[positions[name] + 1])
        vectors[name] = SparseVector.from_stored(columns.indices[span], stored[span], length)
    return _with_vectors(source, vectors)


def keeping_sparse(source: Source, data: Any, spec: Spec, with_roles: Collection[str]) -> Source:
    """The `source` of a pandas frame, in which a sparse column stays sparse if it is a term and nothing else.

    A column of booleans is a factor as usual, unless there are too many of them for a Gram.
    """
    if len(spec.crossings) < _FEWEST_COLUMNS or library(data) != "pandas" or not isinstance(source, MemorySource):
        return source
    if not any(map(is_sparse_dtype, getattr(data, "dtypes", ()))):
        return source
    numeric = _plain_columns(spec, NumericTerm)
    plain = (numeric | _plain_columns(spec, UndecidedTerm)) - set(with_roles)
    arrays = {str(name): series.array for name, series in data.items() if is_sparse_dtype(series.dtype)}
    arrays = {name: array for name, array in arrays.items() if name in plain}
    vectors = {
        name: SparseVector.from_stored(array.sp_index.indices, _as_numbers(array.sp_values, name), source.length)
        for name, array in arrays.items()
        if array.dtype.kind != "b" or name in numeric or len(arrays) > guards.MAX_COLUMNS
    }
    return _with_vectors(source, vectors)


def is_sparse_dtype(dtype: Any) -> bool:
    """Whether it is a sparse numeric dtype of pandas whose fill value is zero, and not a missing value."""
    return hasattr(dtype, "fill_value") and dtype.kind in "fiub" and dtype.fill_value in {0}


def _with_vectors(source: MemorySource, vectors: Mapping[str, SparseVector]) -> Source:
    if len(vectors) < _FEWEST_COLUMNS:
        return source

    def fetch(name: str) -> Any:
        return vectors[name] if name in vectors else source.fetch(name)

    return MemorySource(source.names, source.length, fetch, index=source.index, sparse_width=len(vectors))


def _plain_columns(spec: Spec, kind: type) -> set[str]:
    """The columns that make a term of this kind as they are, and that nothing else reads."""
    uses = Counter([*names_in(spec.response.expression), *spec.absorbed_inputs])
    uses.update(
        name
        for crossing in (*spec.crossings, spec.offsets)
        for k in crossing
        for name in names_in(spec.variables[k].expression)
    )
    alone = (spec.variables[crossing[0]] for crossing in spec.crossings if len(crossing) == 1)
    expressions = (variable.expression for variable in alone if isinstance(variable, kind))
    return {node.text for node in expressions if isinstance(node, Name) and uses[node.text] == 1}


def _as_numbers(stored: Any, name: str) -> Numbers:
    column = integers(stored) if stored.dtype.kind == "b" else to_column(stored, name, "number", str)
    assert isinstance(column, Numbers)
    return column


def as_table(X: Any, wanted: Sequence[str]) -> Source | None:
    """X as a source with named columns, or None if its columns have no names."""
    if (type(X) is np.ndarray and not X.dtype.names) or (isinstance(X, Source) and X.matrix_width is not None):
        return None
    if library(X) == "scipy":  # whose DOK format is a dict
        return None
    if _is_series(X):
        X = X.to_frame(ARRAY if X.name in (None, "") else X.name)
    return open_table(X, wanted)


def matrix_source(X: Any, trained: int | None) -> tuple[Source, int]:
    """X as the one column x, and its width: 0 if it has one dimension. `trained` is the width that it must have."""
    if isinstance(X, Source):
        assert X.matrix_width is not None
        _check_width(X.matrix_width or 1, trained)
        return X, X.matrix_width
    array = _as_array(X, trained)
    matrix = _as_matrix(array, trained)
    if library(matrix) == "scipy":
        return sparse_matrix_source(matrix), matrix.shape[1]
    return MemorySource((ARRAY,), matrix.shape[0], lambda _: matrix), 0 if array.ndim == 1 else matrix.shape[1]


def input_names(spec: Spec) -> list[str]:
    """The names of the columns in which a table would hold the predictors."""
    if spec.array_width:
        return spec.variables[0].column_names()
    return list(dict.fromkeys(spec.predictor_inputs + spec.absorbed_inputs))


def new_predictors(spec: Spec, data: Any, wanted: list[str]) -> Source:
    """New rows as a source. Columns are matched by name where they have names, and otherwise by position."""
    if spec.lags:
        from leastwise.passes import lags

        wanted = [*input_names(spec), *wanted]
        if table := as_table(data, lags.in_the_data(spec, wanted)):
            return lags.for_new_rows(table, spec, wanted)
    columns = list(spec.fitted_inputs) or input_names(spec)
    if _is_series(data) and len(columns) > 1 and library(data) == "pandas" and data.index.dtype.kind == "O":
        data = data.to_dict()  # one row of a frame
    is_unnamed_series = _is_series(data) and data.name not in columns
    table = None if is_unnamed_series else as_table(data, [*input_names(spec), *wanted])
    if spec.form == "array":
        if table and _is_sparse_frame(data) and not set(columns) <= set(table.names):
            return matrix_source(data.sparse.to_coo(), len(columns))[0]
        return _Stacked(table, columns) if table else matrix_source(data, len(columns))[0]
    if table:
        return keeping_sparse(table, data, spec, spec.roles.needs())
    if spec.form == "formula" and len(columns) > 1:
        raise LeastwiseError(
            f"The model reads its columns by name: {listing(map(quoted, columns))}. Give a data frame, "
            "a dict or a file."
        )
    if isinstance(data, Source):
        return matrix_source(data, len(columns))[0].by_column(columns)
    matrix = _as_matrix(_as_array(data, len(columns)), len(columns))
    if library(matrix) == "scipy":
        return sparse_table_source(matrix, columns, spec)
    return _by_column(matrix, columns)


def array_as_table(X: Any) -> Source:
    """A dense array as a table whose columns have the names of its terms."""
    array = _as_array(X, None)
    matrix = _as_matrix(array, None)
    return _by_column(matrix, [ARRAY] if array.ndim == 1 else [ARRAY + label for label in numbered(matrix.shape[1])])


def _by_column(matrix: Any, names: list[str]) -> Source:
    return MemorySource(tuple(names), len(matrix), dict(zip(names, matrix.T, strict=True)).__getitem__)


def _is_series(data: Any) -> bool:
    return library(data) in ("pandas", "polars") and hasattr(data, "to_frame")


def _is_sparse_frame(data: Any) -> bool:
    return library(data) == "pandas" and data.ndim > 1 and all(map(is_sparse_dtype, data.dtypes))


def _as_array(X: Any, trained: int | None) -> Any:
    array = X if library(X) == "pyarrow" else as_array([X] if trained and np.isscalar(X) else X, "X")
    return array.to_numpy(zero_copy_only=False) if library(array) == "pyarrow" else array


def _as_matrix(array: Any, trained: int | None) -> Any:
    """The array in two dimensions. A vector is a column, or one row for a model that has several predictors."""
    if array.ndim == 1:
        array = array[None, :] if trained and trained > 1 else array[:, None]
    if array.ndim != _MATRIX or not array.shape[1]:
        raise LeastwiseError(
            f"X has shape {array.shape}. Give it one row for each case and one column for each predictor."
        )
    _check_width(array.shape[1], trained)
    return array


def _check_width(width: int, trained: int | None) -> None:
    if trained and width != trained:
        raise LeastwiseError(
            f"X has {counted(width, 'column')}, and the model was fitted on {trained}. Give the same columns, in order."
        )


class _Stacked(SourceView):
    """A table as the matrix x of a model fitted on arrays: by the names x1, x2, ..., or else in order."""

    def __init__(self, table: Source, columns: list[str]) -> None:
        if not set(columns) <= set(table.names):
            _check_width(len(table.names), len(columns))
            columns = list(table.names)
        super().__init__(table)
        self.columns = columns
        self.names = (ARRAY, *(name for name in table.names if name != ARRAY))
        self.sparse_width = 0

    def batches(self, needs: Needs) -> Iterator[Batch]:
        others = {name: need for name, need in needs.items() if name != ARRAY}
        for batch in self.source.batches(others | dict.fromkeys(self.columns, needs[ARRAY])):
            yield replace(batch, read=partial(self._read, batch, batch.read))

    def _read(self, batch: Batch, read: Callable[[], dict[str, Column]]) -> dict[str, Column]:
        scope = Scope(batch, read())
        parts = [scope.numeric(name) for name in self.columns]
        hi = np.hstack([as_dense(part).hi for part in parts], dtype=np.float64)
        lo = np.column_stack([part.exact().lo for part in parts])
        stacked = set(self.columns)
        others = {name: column for name, column in scope.columns.items() if name not in stacked}
        return others | {ARRAY: Numbers(hi, lo, is_date=parts[0].is_date)}
