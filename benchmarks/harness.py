"""Interleaved timing, best against best, with the answers checked."""

import os
import time

import numpy as np

ROUNDS = int(os.environ.get("ROUNDS", "6"))


def data(n, p, seed=0):
    """Columns of mean 3 and pairwise correlation 0.5; y is a random combination of them plus unit noise."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n, p))
    X += random.standard_normal((n, 1))
    X *= 0.5**0.5
    X += 3
    return X, X @ random.standard_normal(p) + random.standard_normal(n)


def race(contenders, rounds=ROUNDS, repeat=1, rtol=1e-6, unchecked=()):
    """Best seconds by name. Each contender returns an array, which must match that of the first.

    One that takes over 3 s runs twice only, and over 30 s once. A pause before each lets the last one's
    threads stop spinning.
    """
    best, right = dict.fromkeys(contenders, np.inf), None
    for turn in range(rounds):
        for name, run in contenders.items():
            if (turn >= 2 and best[name] > 3) or (turn and best[name] > 30):
                continue
            time.sleep(0.25)
            for _ in range(repeat):
                start = time.perf_counter()
                answer = run()
                best[name] = min(best[name], time.perf_counter() - start)
            if name not in unchecked:
                answer = np.asarray(answer, dtype=float)
                right = answer if right is None else right
                np.testing.assert_allclose(answer, right, rtol=0, atol=rtol * np.abs(right).max(), err_msg=name)
    return best


def ms(seconds):
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def against(best, name):
    return f"{ms(best[name])} ({best[name] / best['leastwise']:.3g}x)" if name in best else "not installed"


def heading(title, *columns):
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
