"""Dealing rows to folds, and summing all the folds in one walk."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.core.block import Block, DenseColumns
from leastwise.core.grouping import Partition
from leastwise.core.products import gram_of, grams_of
from leastwise.passes.folds import RandomFolds
from tests.batches import batches_of


def split_mix(number):
    word = (number + 1) * 0x9E3779B97F4A7C15 % 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


def dealt_by_sorting(count, seed, start, rows, partition):
    key = split_mix(split_mix(seed) ^ partition)
    folds = []
    for first in range(start // count * count, start + rows, count):
        folds += sorted(range(count), key=lambda fold: split_mix(first + fold + key))
    return folds[start % count :][:rows]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(2, 70), st.integers(0, 2**63 - 1), st.integers(0, 10**12), st.integers(0, 3000), st.integers(0, 9))
def test_each_run_is_dealt_in_the_order_of_its_words(count, seed, start, rows, partition):
    dealt = RandomFolds(count, seed).folds_at(start, rows, partition)
    assert dealt.tolist() == dealt_by_sorting(count, seed, start, rows, partition)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 3, 4, 5, 6, 7, 12, 13, 50, 129, 200])
@pytest.mark.parametrize("layout", ["C", "F", "float32", "strided", "huge"])
def test_groups_summed_together_match_the_exact_kernel(width, layout):
    random = np.random.default_rng(width)
    n = 1501
    X = random.normal(5, 1, (n, 2 * width))
    X = {
        "C": X[:, :width].copy(),
        "F": np.asfortranarray(X[:, :width]),
        "float32": X[:, :width].astype(np.float32),
        "strided": X[::-1, :width],
        "huge": X[:, :width] * 1e200,
    }[layout]
    weights = random.uniform(0.5, 2, n) if width % 2 else None
    block = Block((DenseColumns(X), DenseColumns(random.normal(size=(n, 1)))), n, weights)
    codes = random.permutation(np.repeat([0, 1, 3], [900, 598, 3]))
    by_group = grams_of(block, Partition.of_codes(codes, 5), exact=False)
    assert list(by_group) == [0, 1, 3]
    pairs = [(gram, block.only(codes == group)) for group, gram in by_group.items()]
    for gram, rows in [*pairs, (gram_of(block, exact=False), block)]:
        exact = gram_of(rows, exact=True)
        assert gram.n == exact.n
        assert (np.abs((gram.products - exact.products).hi) <= 2 * np.outer(gram.error, gram.error)).all()
        assert (gram.low == exact.low).all()
        assert (gram.high == exact.high).all()
        assert gram.log_weight == pytest.approx(exact.log_weight, rel=1e-12, abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("width", [2, 4, 5, 7, 12, 13, 128, 300])
@pytest.mark.parametrize("layout", ["C", "F", "strided"])
@pytest.mark.parametrize("n", [8, 1024, 1501])
def test_rows_in_order_give_the_bits_of_numbered_rows(width, layout, n):
    random = np.random.default_rng(width)
    X = random.normal(5, 1, (n, 2 * width))
    X = {"C": X[:, :width].copy(), "F": np.asfortranarray(X[:, :width]), "strided": X[::-1, :width]}[layout]
    block = Block((DenseColumns(X), DenseColumns(random.normal(size=(n, 1)))), n, None)
    in_order = gram_of(block, exact=False)
    numbered = gram_of(replace(block, rows=np.arange(n)), exact=False)
    assert (in_order.products.hi == numbered.products.hi).all()
    assert (in_order.products.lo == numbered.products.lo).all()
    assert (in_order.low == numbered.low).all()
    assert (in_order.high == numbered.high).all()


@pytest.mark.parametrize("gaps", [[], [0], [2500], [10, 1700, 1701, 4999], range(400, 2000)])
def test_folds_count_usable_rows_whichever_batch_has_the_gaps(gaps):
    random = np.random.default_rng(0)
    X = random.normal(size=(5000, 3))
    y = X.sum(axis=1) + random.normal(size=5000)
    y[list(gaps)] = np.nan
    usable = ~np.isnan(y)
    labels = RandomFolds(7, 3).folds_at(0, int(usable.sum()))
    with batches_of(1000):
        dealt = lw.ridge(X, y, alpha=5.0, cv=7, seed=3)
    assert dealt.mse == pytest.approx(lw.ridge(X[usable], y[usable], alpha=5.0, folds=labels).mse, rel=1e-13)
