"""What must leave a fit alone: layout, order, batches, threads and units."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import leastwise as lw
from leastwise.sources import base
from leastwise.threads import thread_count
from tests.support import ROOT, close, rational_fit, sample

seeds = st.integers(0, 10**6)
LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "a slice of columns": lambda X: np.hstack([X, X * np.nan])[:, : X.shape[1]],
    "backwards": lambda X: X[::-1].copy()[::-1],
    "byte-swapped": lambda X: X.astype(X.dtype.newbyteorder()),
}


@pytest.mark.slow
@settings(max_examples=400)
@given(
    seeds,
    st.just(1) | st.integers(1, 20),
    st.integers(25, 700),
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from("fd"),
    st.booleans(),
    st.booleans(),
)
def test_both_kernels_on_any_layout(seed, p, n, layout, dtype, weighted, exact):
    from leastwise.core.block import Block, DenseColumns
    from leastwise.core.products import gram_of

    X, w = sample(n, p, seed)
    X, w = LAYOUTS[layout if layout != "byte-swapped" else "rows"](X.astype(dtype)), np.abs(w) if weighted else None
    block = Block(
        (DenseColumns(X), DenseColumns(np.sin(X[:, :1], dtype=float))),
        n,
        w,
        np.arange(0, n, 3) if seed % 3 == 0 else None,
    )
    gram = gram_of(block, exact=exact)
    z = block.shifted(gram.coordinates.origin, gram.coordinates.scale)
    right = (z.T * block.picked_weights()) @ z
    close(gram.products.hi, np.tril(right), 0, 1e-13 * right.max())
    close([gram.low, gram.high], block.ranges(), 0)
    close(gram.log_weight, np.log(block.picked_weights()).sum(), 1e-12, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "g", "i1", "u2", "i4", "i8", "u8", "?"])
def test_any_dtype_and_stride_is_read_and_left_alone(layout, dtype):
    X, y = sample(200, 3)
    X = LAYOUTS[layout]((X > 3 if dtype == "?" else np.abs(10 * X)).astype(dtype))
    before, X.flags.writeable = X.copy(), False
    close(lw.ols(X, y).coef, rational_fit(X.astype(float), y)[0], 1e-13)
    assert (before == X).all()


@given(seeds, st.integers(1, 5), st.booleans())
def test_row_order_and_batch_size(seed, p, weighted):
    X, y = sample(300, p, seed)
    w = np.abs(y) if weighted else None
    order, whole = np.random.default_rng(seed).permutation(300), lw.ols(X, y, weights=w)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "BATCH_CELLS", 16 + seed % 500)
        cut = lw.ols(X[order], y[order], weights=None if w is None else w[order])
    close([*cut.coef, *cut.se, cut.loglik], [*whole.coef, *whole.se, whole.loglik], 1e-10)


@given(seeds, st.lists(st.integers(-900, 900), min_size=2, max_size=2), st.integers(-100, 100), st.integers(-400, 400))
def test_change_of_units(seed, powers, y_power, w_power):
    X, y = sample(40, 2, seed)
    w, units = np.abs(y), np.ldexp(1.0, [y_power, y_power - powers[0], y_power - powers[1]])
    plain = lw.ols(X, y, weights=w)
    scaled = lw.ols(np.ldexp(X, powers), np.ldexp(y, y_power), weights=np.ldexp(w, 2 * w_power))
    close(
        [*scaled.coef / units, *scaled.se / units, scaled.r2, scaled.f],
        [*plain.coef, *plain.se, plain.r2, plain.f],
        1e-13,
    )


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(400_000, 5), (4000, 210)])
def test_any_thread_count_gives_the_same_bits(shape):
    X, y = sample(*shape)
    found = []
    for count in (1, 2, 5):
        lw.set_threads(count)
        found.append([*lw.ols(X, y).se, *lw.ols(X, y).coef, *lw.ridge(X[:, :9], y).cv["mse"]])
    lw.set_threads(None)
    assert found[0] == found[1] == found[2]


def test_the_usual_thread_limits_are_honoured(monkeypatch):
    with threadpool_limits(1):
        assert thread_count() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_count() == 1


def _slope(seed):
    return lw.ols(*sample(200_000, 3, seed), cov="HC1").se.tolist()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_calls_from_threads_and_after_a_fork():
    import scipy.linalg  # noqa: F401  its BLAS must be loaded to be listed

    blas, expected = threadpool_info(), list(map(_slope, range(4)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(_slope, range(4))) == expected
    assert threadpool_info() == blas
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(_slope, range(4)).get(60) == expected


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_the_input_is_never_copied_whole(dtype):
    X, y = np.random.default_rng(0).integers(0, 99, (4_000_000, 8)).astype(dtype), np.arange(4e6)
    lw.set_threads(2)
    lw.ols(X[:9], y[:9])
    tracemalloc.start()
    lw.ols(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    lw.set_threads(None)
    assert peak < (1e6 if dtype == "f8" else 40e6)  # as float64, X is 256 MB


@pytest.mark.slow
def test_avx2_kernels_from_an_install_that_cannot_hold_a_cache(tmp_path):
    shutil.copytree(ROOT / "src" / "leastwise", tmp_path / "leastwise", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "leastwise" / "core" / "__pycache__").write_text("a file, so that not even root can write inside")
    env = os.environ | {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}
    env.pop("NUMBA_CACHE_DIR", None)
    if os.uname().machine == "x86_64":
        env |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    X, y = sample(150_000, 9)
    np.save(tmp_path / "X.npy", np.column_stack([X, y]))
    script = (
        "import numpy as np, leastwise as lw; from leastwise.core.simd import LANES; A = np.load('X.npy'); "
        "print(LANES, *lw.ols(A[:, :-1], A[:, -1]).coef, *lw.ols(A[:99, :-1], A[:99, -1]).coef)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True, check=True
    )
    close(done.stdout.split(), [4, *lw.ols(X, y).coef, *rational_fit(X[:99], y[:99])[0]], 1e-11)
    assert any(tmp_path.rglob("*.nbc"))
