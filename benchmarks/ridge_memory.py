"""Peak memory where ridge could take far more than the job needs. Each case runs in a process of its own."""

import resource
import subprocess
import sys

import numpy as np
from scipy import sparse

import leastwise as lw
from benchmarks.harness import data, heading, row


def scattered(rows, columns, values):
    random = np.random.default_rng(0)
    places = (random.integers(0, rows, values), random.integers(0, columns, values))
    return sparse.coo_array((random.normal(size=values), places), shape=(rows, columns)), random.normal(size=rows)


def two_factors(rows, levels):
    random = np.random.default_rng(0)
    factors = {name: np.char.add("k", random.integers(0, levels, rows).astype(str)) for name in "ab"}
    return factors | {"y": random.normal(size=rows)}


CASES = {
    "ridge, 20 x 120": lambda: lw.ridge(*data(20, 120)),
    "ols, sparse 20,000 x 50,000": lambda: lw.ols(*scattered(20_000, 50_000, 200_000)),
    "ridge, sparse 3,000 x 100,000": lambda: lw.ridge(*scattered(3_000, 100_000, 30_000)),
    "ridge, two crossed factors of 500 levels": lambda: lw.ridge("y ~ a * b", two_factors(3_000, 500)),
    "ridge, 4,000 x 310, cv=1000": lambda: lw.ridge(*data(4_000, 310), cv=1000),
    "ridge, 100 x 20,000, 10,000 alphas": lambda: lw.ridge(*data(100, 20_000), alpha=np.geomspace(0.01, 1e6, 10_000)),
}


def run(name):
    outcome = "fitted"
    try:
        CASES[name]()
    except lw.LeastwiseError:
        outcome = "refused"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    row(name, outcome, f"{peak:,.0f} MB")


def main():
    heading("Peak memory of the process", "work", "outcome", "peak")
    for name in CASES:
        subprocess.run([sys.executable, "-m", "benchmarks.ridge_memory", name], check=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run(sys.argv[1])
    else:
        main()
