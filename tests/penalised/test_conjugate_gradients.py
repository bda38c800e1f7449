"""However the folds share their products, and whichever iteration is used, the errors are those of naive refits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import leastwise as lw
from leastwise.core.coordinates import Coordinates
from leastwise.penalised.ridge.iterative import conjugate_gradients, validation
from leastwise.penalised.sparse.batched_matvec import WIDTH, BatchedMatvec
from leastwise.penalised.sparse.design import SparseDesign
from tests.sparse_samples import scattered, text
from tests.support import close

ALPHAS = np.geomspace(0.01, 1e3, 30)


def design_of(matrix, weights):
    m = matrix.shape[1]
    return SparseDesign(
        starts=matrix.indptr.astype(np.uint64),
        columns=matrix.indices.astype(np.uint32),
        values=matrix.data,
        remainders=np.zeros(0),
        weights=weights,
        numbers=np.arange(m),
        full_width=m,
        coordinates=Coordinates(np.zeros(m), np.ones(m), 1.0),
        low=np.zeros(m),
        high=np.ones(m),
    )


def agrees_with_dense(X, y, alphas=ALPHAS, **options):
    options |= {"alpha": alphas, "standardize": False}
    fit = lw.ridge(X, y, solver="iterative", **options)
    right = lw.ridge(X.toarray(), y, **options)
    close(fit.cv["mse"], right.cv["mse"], 1e-7)
    close(fit.cv["se"], right.cv["se"], 1e-6)
    for term in fit.terms[:5]:
        close(fit.path[term], right.path[term], 1e-6, atol=1e-7)


@settings(max_examples=25)
@given(seed=st.integers(0, 99), count=st.integers(1, WIDTH), density=st.sampled_from([0.01, 0.2, 1.0]))
def test_each_lane_has_its_own_rows_product(seed, count, density):
    random = np.random.default_rng(seed)
    Z = random.normal(size=(40, 130)) * (random.random((40, 130)) < density)
    weights = random.random(40)
    sets = [random.integers(0, 40, 25) for _ in range(count)]
    lanes = BatchedMatvec(design_of(sparse.csr_array(Z), weights), sets)
    lanes.gram_times(list(random.normal(size=(count, 130))))  # must leave nothing behind
    mixes = random.normal(size=(count, 130))
    answer = lanes.gram_times(list(mixes))
    for lane, (rows, mix) in enumerate(zip(sets, mixes, strict=True)):
        close(answer.values[:, lane], Z @ mix, 1e-12, atol=1e-12)
        close(answer.products[lane].with_columns, weights[rows] * (Z[rows] @ mix) @ Z[rows], 1e-12, atol=1e-11)
        close(answer.products[lane].squares, weights[rows] @ np.square(Z[rows] @ mix), 1e-12)


@pytest.mark.parametrize("count", [2, 9, 35])
def test_any_number_of_folds(count):
    agrees_with_dense(*scattered(140, 30), cv=count)


def test_a_run_with_little_room_starts_again_for_the_alphas_that_it_gave_up(monkeypatch):
    monkeypatch.setattr(validation, "_BYTES_FOR_ALPHAS", 0)
    monkeypatch.setattr(validation, "_FEWEST_ALPHAS", 3)
    agrees_with_dense(*scattered(120, 90), cv=3)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"unpenalized": [4, 9], "weights": 1 + np.arange(300) % 3}])
def test_word_counts_with_warm_starts(options, monkeypatch):
    monkeypatch.setattr(conjugate_gradients, "_TRIAL_STEPS", (64,))
    monkeypatch.setattr(conjugate_gradients, "_WARM_START_COST", 1)
    agrees_with_dense(*text(300, 250, each=30), cv=3, **options)


@pytest.mark.slow
def test_multi_shift_goes_on_after_a_trial_that_fails(monkeypatch):
    monkeypatch.setattr(conjugate_gradients, "_TRIAL_STEPS", (8, 16))
    agrees_with_dense(*text(200, 150, each=30), cv=2)


@pytest.mark.slow
def test_columns_in_unlike_units():
    X, y = scattered(400, 60, each=8)
    units = 10 ** np.random.default_rng(0).uniform(-4, 4, 60)
    agrees_with_dense(X * units, y, np.geomspace(1e-6, 1e8, 15), cv=3)


def test_the_grid_and_its_bits_do_not_depend_on_the_threads():
    X, y = text(300, 200)
    curves = []
    try:
        for count in (1, 2):
            lw.set_threads(count)
            curves.append(lw.ridge(X, y, cv=5, standardize=False, solver="iterative").cv["mse"])
    finally:
        lw.set_threads(None)
    close(curves[0], curves[1], 0)
