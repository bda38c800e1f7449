"""Coded and sparse parts give what the same columns give when they are dense, or what fractions give."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from leastwise.core import entries
from leastwise.core.block import Block, CodedColumns, DenseColumns, SparseColumns
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.products import cross_products, gram_of, origin_of, project
from leastwise.core.row_statistics import LinearMap, Multiples, row_statistics, sum_scores
from tests.support import close

seeded = settings(max_examples=40, derandomize=True, deadline=None)


def drawn(seed):
    """Every kind of part, with offsets, units, low parts, weights and picked rows."""
    random = np.random.default_rng(seed)
    n = int(random.choice([1, 7, 90, 700]))
    unit = random.choice([1.0, 1.0, 1e140, 1e-140])
    matrix = sparse.random_array((n, 9), density=random.choice([0.1, 0.8]), rng=random, format="csr")
    values = random.normal(size=(n, 2)) + random.choice([0, 1e9])
    low = values * 1e-17 * random.normal(size=(n, 2)) if seed % 3 == 0 else None
    mostly_one_level = np.where(random.random(n) < random.choice([0, 0.9]), 1, random.integers(-1, 5, n))
    parts = (
        CodedColumns(random.integers(-1, 12, n), 12),
        DenseColumns(random.normal(size=(n, 3)) + 5),
        CodedColumns(mostly_one_level, 10, DenseColumns(values, low), (0, 5)),
        SparseColumns(matrix.indptr, matrix.indices, matrix.data * unit, 9),
        DenseColumns(random.normal(size=(n, 1)).astype(np.float32)),
    )
    weights = random.uniform(0.1, 3, n) * random.choice([1, 1e-80]) if seed % 2 else None
    rows = np.sort(random.choice(n, n // 2 + 1, replace=False)) if seed % 5 < 2 else None
    return Block(parts, n, weights, rows)


def as_dense(block):
    return replace(block, parts=tuple(part.dense() for part in block.parts))


def mix_for(gram, count, seed):
    hi = np.random.default_rng(seed).normal(size=(count, len(gram.low)))
    return DD(hi, hi * 1e-17)


@seeded
@given(st.integers(0, 10**6), st.booleans())
def test_the_gram_is_within_its_bound_of_the_dense_one(seed, exact):
    block = drawn(seed)
    right = gram_of(as_dense(block), exact=True)
    gram = gram_of(block, exact=exact)
    close([gram.low, gram.high], [right.low, right.high], 0)
    close(gram.coordinates.frame(), right.coordinates.frame(), 0)
    close(origin_of(block), right.coordinates.origin, 0)
    close(gram.error, gram_of(as_dense(block), exact=exact).error, 1e-10)
    close(gram.log_weight, right.log_weight, 1e-12, 1e-12)
    assert (np.abs((gram.products - right.products).hi) <= np.outer(gram.error, gram.error)).all()


@seeded
@given(st.integers(0, 10**6))
def test_projections_lengths_and_cross_products(seed):
    block = drawn(seed)
    dense = as_dense(block)
    gram = gram_of(dense, exact=True)
    coordinates = gram.coordinates
    mix = mix_for(gram, 11, seed)
    right = project(dense, coordinates, mix)
    z = dense.shifted(coordinates.origin, coordinates.scale)
    assert (np.abs(right - z @ mix.hi.T) <= 1e-14 * np.abs(z) @ np.abs(mix.hi.T)).all()
    close(project(block, coordinates, mix), right, 1e-15)
    for rows in (block, dense):
        close(
            row_statistics(rows, coordinates, whitener=LinearMap.of(mix)).squared_norms,
            np.square(right).sum(axis=1),
            1e-13,
        )
    products = cross_products(dense, coordinates, mix[:3])
    gaps = (cross_products(block, coordinates, mix[:3]) - products).hi
    assert np.abs(np.tril(gaps, block.m)).max() <= 1e-29 * np.abs(products.hi).max()


@seeded
@given(st.integers(0, 10**6))
def test_scores_by_group(seed):
    block = drawn(seed)
    gram = gram_of(block, exact=True)
    coordinates = gram.coordinates
    random = np.random.default_rng(seed)
    multiples = random.normal(size=block.n)
    codes = np.unique(random.integers(0, 9, block.n), return_inverse=True)[1]
    member = (codes == np.arange(codes.max() + 1)[:, None]) * multiples
    z = block.shifted(coordinates.origin, coordinates.scale)
    sums = entries.sums_by_code(block, coordinates, multiples, codes, len(member)).dense().hi
    assert (np.abs(sums - member @ z) <= 1e-14 * np.abs(member) @ np.abs(z)).all()

    mix = mix_for(gram, 6, seed)
    q = project(block, coordinates, mix)
    whitener = LinearMap(mix, np.arange(6) == 2)
    scored = sum_scores(as_dense(block), coordinates, whitener, Multiples(multiples, multiples), [codes, codes * 0])
    size = np.abs(q).max() * block.n
    close(scored.by_group[0], member @ q, 0, 1e-13 * size)
    close(scored.by_group[1], [multiples @ q], 0, 1e-13 * size)
    close(scored.products, (q.T * multiples**2) @ q, 0, 1e-13 * size**2)


def test_a_long_sum_of_equal_terms_keeps_all_its_digits():
    """Their rounding errors all lean one way, so they would add up."""
    n = 300_000
    codes = np.arange(n) % 3
    part = CodedColumns(codes, 3, DenseColumns(np.full((n, 1), 0.3)))
    gram = gram_of(Block((part,), n, np.full(n, 0.1)), exact=True)
    for column, term in ((0, Fraction(0.3)), (1, Fraction(0.3) ** 2)):
        got = Fraction(gram.products.hi[1, column]) + Fraction(gram.products.lo[1, column])
        assert abs(got / (term * Fraction(0.1) * n / 3) - 1) < 2**-100


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_stored_value_that_is_not_finite(bad):
    part = SparseColumns(np.array([0, 1, 1, 2]), np.array([0, 2]), np.array([1.0, bad]), 3)
    assert gram_of(Block((part,), 3), exact=False) is None


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("form", [as_dense, lambda block: block])
def test_the_bits_of_a_row_do_not_depend_on_its_neighbours(form, exact):
    block = form(next(each for each in map(drawn, range(99)) if each.n == 700))
    coordinates = Coordinates(origin_of(block), np.ones(block.m), 1.0)
    mix = LinearMap.of(DD.of(np.random.default_rng(0).normal(size=(7, block.m))), exact=exact)
    whole = row_statistics(block, coordinates, mix, mix)
    for rows in ([3], [699, 0, 5], np.arange(13, 400)):
        some = row_statistics(block.only(np.array(rows)), coordinates, mix, mix)
        close(some.values, whole.values[:, rows], 0)
        close(some.squared_norms, whole.squared_norms[rows], 0)
