"""Kernels read raw memory. These arrays end where a page that cannot be read begins, so a read beyond them crashes."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.products import gram_of, project

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no mprotect")
NO_ACCESS = 0


def before_a_guard(values):
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), NO_ACCESS) == 0
    guarded = memory[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    guarded[:] = values
    return guarded


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("width", [1, 2, 3, 5, 9])
@pytest.mark.parametrize("order", ["all", "rising", "falling"])
def test_the_last_row_is_not_read_past_in_whichever_order_the_rows_are_picked(order, width, dtype):
    n = 301
    X = before_a_guard(np.random.default_rng(width).integers(-9, 10, (n, width)).astype(dtype))
    rows = {"all": None, "rising": np.arange(0, n, 2), "falling": np.arange(n - 1, -1, -2)}[order]
    block = Block((DenseColumns(X),), n, rows=rows)
    z = np.column_stack([np.ones(block.n), block.picked(X)])
    as_they_are = Coordinates.identity(block.m)
    for exact in (True, False):
        assert np.array_equal(gram_of(block, exact=exact).moved(as_they_are).products.hi, np.tril(z.T @ z))
    assert np.array_equal(project(block, as_they_are, DD.of(np.eye(block.m))), z)
