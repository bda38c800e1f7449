"""Which of the user's sparse columns stay sparse. Any other is made dense, a batch at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from leastwise.design.spec import ARRAY, Spec
from leastwise.design.terms.numeric import NumericTerm
from leastwise.design.terms.undecided import UndecidedTerm
from leastwise.formula.syntax import Name, names_in
from leastwise.passes import guards
from leastwise.sources.arrays import integers
from leastwise.sources.base import Source
from leastwise.sources.columns import Numbers
from leastwise.sources.convert import to_column
from leastwise.sources.memory import MemorySource, library
from leastwise.sources.sparse import SparseMatrix, SparseVector, compressed_rows

_FEWEST_COLUMNS = 20  # that are worth keeping sparse
_NARROW = 1_000  # columns, up to which the dense kernels are quicker on a matrix that is
_WELL_FILLED = 0.1  # by this share or more


def sparse_matrix_source(matrix: Any) -> Source:
    """A SciPy matrix as the one column x."""
    rows = compressed_rows(matrix)
    length, width = rows.shape
    if width < _FEWEST_COLUMNS or (width <= _NARROW and rows.nnz > _WELL_FILLED * length * width):
        return MemorySource((ARRAY,), length, lambda _: rows)
    column = SparseMatrix.holding(rows, _as_numbers(rows.data, "X"))
    return MemorySource((ARRAY,), length, lambda _: column, sparse_width=width)


def by_name(matrix: Any, names: Sequence[str], spec: Spec) -> Source:
    """A SciPy matrix as a table with these columns."""
    columns = compressed_rows(matrix).tocsc()
    length = columns.shape[0]
    positions = {name: k for k, name in enumerate(names)}
    source = MemorySource(tuple(names), length, lambda name: columns[:, [positions[name]]].toarray()[:, 0])
    stored = _as_numbers(columns.data, "X")
    vectors = {}
    for name in _plain_columns(spec, NumericTerm):
        span = slice(columns.indptr[positions[name]], columns.indptr[positions[name] + 1])
        vectors[name] = SparseVector.holding(columns.indices[span], stored[span], length)
    return _with_vectors(source, vectors)


def keeping_sparse(source: Source, data: Any, spec: Spec, with_roles: Collection[str]) -> Source:
    """The `source` of a pandas frame, in which a sparse column stays so if it is a term and nothing else.

    A column of booleans is a factor as usual, unless there are too many of them for a Gram.
    """
    if len(spec.crossings) < _FEWEST_COLUMNS or library(data) != "pandas" or not isinstance(source, MemorySource):
        return source
    if not any(map(is_mostly_zeros, getattr(data, "dtypes", ()))):
        return source
    numeric = _plain_columns(spec, NumericTerm)
    plain = (numeric | _plain_columns(spec, UndecidedTerm)) - set(with_roles)
    arrays = {str(name): series.array for name, series in data.items() if is_mostly_zeros(series.dtype)}
    arrays = {name: array for name, array in arrays.items() if name in plain}
    vectors = {
        name: SparseVector.holding(array.sp_index.indices, _as_numbers(array.sp_values, name), source.length)
        for name, array in arrays.items()
        if array.dtype.kind != "b" or name in numeric or len(arrays) > guards.MAX_COLUMNS
    }
    return _with_vectors(source, vectors)


def is_mostly_zeros(dtype: Any) -> bool:
    """Whether it is a sparse type of pandas that holds numbers and leaves out zeros, and not missing values."""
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
