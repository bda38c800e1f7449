"""Ridge on sparse data: time against scikit-learn, and how time and memory grow."""

import resource
import subprocess
import sys
import time

import numpy as np
from scipy import sparse

import leastwise as lw
from benchmarks.harness import against, heading, ms, race, row

ALPHAS = np.geomspace(0.1, 1e3, 10)


def scattered(rows, columns, each, seed=0, *, is_text=False):
    """`each` values a row: normal and anywhere, or counts of words with Zipf frequencies."""
    random = np.random.default_rng(seed)
    count = rows * each
    if is_text:
        places = (np.exp(random.random(count) * np.log(columns + 1)) - 1).astype(np.int32)
        values = np.ones(count)
    else:
        places = random.integers(0, columns, count, dtype=np.int32)
        values = random.standard_normal(count)
    X = sparse.csr_array((values, places, np.arange(0, count + 1, each, dtype=np.int32)), shape=(rows, columns))
    X.sum_duplicates()
    return X, X @ random.standard_normal(columns) + random.standard_normal(rows)


def check(fit, X, y):
    """The gradient bounds the error of the slopes, since no eigenvalue is below alpha."""
    slopes = fit.coef[1:]
    gradient = X.T @ (y - fit.intercept - X @ slopes) - fit.alpha * slopes
    assert np.linalg.norm(gradient) <= 1e-10 * fit.alpha * np.linalg.norm(slopes)


def one_alpha(seed):
    from sklearn.linear_model import Ridge

    X, y = scattered(50_000, 4_000, 20, seed)
    check(lw.ridge(X, y, alpha=1, standardize=False), X, y)
    contenders = {
        "leastwise": lambda: lw.ridge(X, y, alpha=1, standardize=False).coef[1:],
        "peer": lambda: Ridge(1).fit(X, y).coef_,
    }
    best = race(contenders, rounds=4, repeat=2, rtol=1e-2)
    row(f"50,000 x 4,000 at 0.5%, alpha 1, draw {seed + 1}", ms(best["leastwise"]), "`Ridge`", against(best, "peer"))


def tuned(seed):
    """All on the same five folds but the default search. That and the peer run on the first draw only."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    X, y = scattered(100_000, 100_000, 50, seed)
    folds = np.arange(len(y)) * 5 // len(y)  # as the peer cuts them

    def on_the_grid():
        return lw.ridge(X, y, alpha=ALPHAS, folds=folds, standardize=False).cv["mse"]

    def peer():
        search = GridSearchCV(Ridge(), {"alpha": ALPHAS}, cv=5, scoring="neg_mean_squared_error")
        return -search.fit(X, y).cv_results_["mean_test_score"]

    work = f"100,000 x 100,000, 5 folds x 10 alphas, draw {seed + 1}"
    if seed:
        row(work, ms(race({"leastwise": on_the_grid}, rounds=1)["leastwise"]), "", "")
        return
    best = race({"leastwise": on_the_grid, "peer": peer}, rounds=1, rtol=1e-3)
    row(work, ms(best["leastwise"]), "`GridSearchCV`", against(best, "peer"))
    best |= race({"leastwise": lambda: lw.ridge(X, y).mse}, rounds=1)
    row("the same data, by the default search", ms(best["leastwise"]), "that same search", against(best, "peer"))


def factors(rows, levels):
    random = np.random.default_rng(0)
    data = {"store": random.integers(0, levels, rows), "item": random.integers(0, levels // 10, rows)}
    data["x"] = random.standard_normal(rows)
    data["y"] = np.sin(data["store"]) + np.cos(data["item"]) + data["x"] + random.standard_normal(rows)
    return "y ~ x + factor(store) + factor(item)", data


def word_counts():
    return scattered(100_000, 100_000, 50, is_text=True)


def tf_idf():
    from sklearn.feature_extraction.text import TfidfTransformer

    X = TfidfTransformer().fit_transform(word_counts()[0])
    random = np.random.default_rng(1)
    return X, X @ random.standard_normal(X.shape[1]) + 0.5 * random.standard_normal(X.shape[0])


GROWTH = {
    "50,000 x 4,000, 20 a row, alpha 1": lambda: (scattered(50_000, 4_000, 20), {"alpha": 1}),
    "500,000 x 4,000, 20 a row, alpha 1": lambda: (scattered(500_000, 4_000, 20), {"alpha": 1}),
    "100,000 x 100,000, 50 a row, tuned": lambda: (scattered(100_000, 100_000, 50, seed=1), {}),
    "300,000 rows, factors of 30,000 and 3,000 levels, tuned": lambda: (factors(300_000, 30_000), {}),
}
LARGE = {  # `python -m benchmarks.sparse large`
    "1,000,000 x 100,000, 50 a row, tuned": lambda: (scattered(1_000_000, 100_000, 50), {}),
    "word counts, 100,000 x 100,000, 50 a row, tuned": lambda: (word_counts(), {}),
    "the same with `standardize=False`": lambda: (word_counts(), {"standardize": False}),
    "TF-IDF of those counts, with `standardize=False`": lambda: (tf_idf(), {"standardize": False}),
}


def grown(name):
    lw.ridge(*scattered(200, 100, 3), solver="iterative")  # loads the kernels
    data, options = (GROWTH | LARGE)[name]()
    start = time.perf_counter()
    processor_start = time.process_time()
    lw.ridge(*data, **options)
    seconds = time.perf_counter() - start
    processor_seconds = time.process_time() - processor_start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    row(name, ms(seconds), ms(processor_seconds), f"{peak:,.0f} MB")


def each_in_a_process(names):
    heading("Sparse ridge, by default unless said", "work", "ms", "processor ms", "peak memory of the process")
    for name in names:
        subprocess.run([sys.executable, "-m", "benchmarks.sparse", name], check=True)


def main():
    each_in_a_process(GROWTH)  # first, since a child's peak starts from its parent's
    heading("Sparse ridge on the columns as given, ms", "work", "leastwise", "scikit-learn peer", "peer's time")
    for compare in (one_alpha, tuned):
        for seed in (0, 1):
            compare(seed)


if __name__ == "__main__":
    if sys.argv[1:] == ["large"]:
        each_in_a_process(LARGE)
    elif len(sys.argv) > 1:
        grown(sys.argv[1])
    else:
        main()
