"""Independent answers to test against, and the inputs that several tests share."""

import json
import math
import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from leastwise.store.files import checksum

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
PENGUINS = ROOT / "examples" / "penguins.csv"

a = np.array([3.0, 1, 4, 1, 5, 9, 2, 6])
b = np.array([2.0, 7, 1, 8, 2, 8, 1, 8])
i = np.arange(8)
e = np.array([1, -1, 0, 2, -2, 1, 0, -1]) / 4
y = 10 + 2 * a + 3 * b + e
AB = np.column_stack([a, b])
COEF = [9.962680329, 1.979258250, 3.025447341]
SE = [0.28318822, 0.052245297, 0.042507637]


def shared(name):
    """A file of reference values, which is kept beside the checkout and not in it."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is not here")
    return path


def shared_json(name):
    return json.loads(shared(name).read_text())


def as_in_fixest(options):
    """The keywords of a reference case, with fixest's kind of clustered errors."""
    return {"cov": "HC1"} | options if "cluster" in options else options


def fixest_for_two_ways(options):
    """The same for two-way clusters alone, where other cases are estimatr's."""
    return as_in_fixest(options) if isinstance(options.get("cluster"), list) else options


def close(actual, expected, rtol=1e-9, atol=0.0):
    np.testing.assert_allclose(np.asarray(actual, float), np.asarray(expected, float), rtol=rtol, atol=atol)


def _integers(column):
    """Python integers and one power of two, whose product is the column exactly."""
    ratios = [value.as_integer_ratio() for value in np.asarray(column).tolist()]
    unit = max(denominator for _, denominator in ratios)
    return np.array([top * (unit // bottom) for top, bottom in ratios], dtype=object), unit


def rational_fit(X, y, weights=None, intercept=True, penalty=None):
    """Coefficients, standard errors and RSS in exact arithmetic on the same floats."""
    X = np.asarray(X).reshape(len(y), -1)
    columns = [_integers(column) for column in [*[np.ones(len(y))] * intercept, *X.T, y]]
    w, w_unit = _integers(np.ones(len(y)) if weights is None else weights)
    k = len(columns) - 1
    gram = [[Fraction(np.dot(u * w, v), s * t * w_unit) for v, t in columns] for u, s in columns]
    rows = [[*gram[r], *(Fraction(r == c) for c in range(k))] for r in range(k)]
    for r, amount in enumerate([] if penalty is None else penalty):
        rows[r][r] += Fraction(amount)
    for r in range(k):
        rows[r] = [value / rows[r][r] for value in rows[r]]
        for other in set(range(k)) - {r}:
            rows[other] = [x - rows[other][r] * z for x, z in zip(rows[other], rows[r], strict=True)]
    mix = [*(-row[k] for row in rows), 1]
    rss = sum(mix[r] * gram[r][c] * mix[c] for r in range(k + 1) for c in range(k + 1))
    se = [math.sqrt(rss / max(len(y) - k, 1) * rows[r][k + 1 + r]) for r in range(k)]
    return np.array([float(row[k]) for row in rows]), np.array(se), float(rss)


def naive_ridge(X, y, alpha, w=None, standardize=True, free=(), intercept=True, scales=None):
    """Intercept and slopes, by least squares on rows augmented with the penalty."""
    w = np.ones(len(y)) if w is None else w
    mean = np.average(X, axis=0, weights=w)
    if scales is None:
        scales = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=w)) if standardize else np.ones(len(mean))
        scales[np.ptp(X, axis=0) == 0] = 1
    centre, y_centre = mean * intercept, np.average(y, weights=w) * intercept
    penalty = np.sqrt(alpha) * np.diag([j not in free for j in range(len(mean))])
    stacked = np.vstack([(X - centre) / scales * np.sqrt(w)[:, None], penalty])
    slopes = np.linalg.lstsq(stacked, np.append((y - y_centre) * np.sqrt(w), 0 * mean))[0] / scales
    return np.append(y_centre - centre @ slopes, slopes)


def naive_cv(X, y, folds, alphas, w=None, **options):
    """Pooled held-out error, refitting the scaler and the model in every fold."""
    w, errors = np.ones(len(y)) if w is None else w, np.empty((len(alphas), len(y)))
    for fold in np.unique(folds):
        out = folds == fold
        for k, alpha in enumerate(alphas):
            coef = naive_ridge(X[~out], y[~out], alpha, w[~out], **options)
            errors[k, out] = y[out] - coef[0] - X[out] @ coef[1:]
    return np.average(errors**2, axis=1, weights=w)


def sample(n, p, seed=0, noise=1.0):
    random = np.random.default_rng(seed)
    X = 3 + random.normal(size=(n, p)) + random.normal(size=(n, 1))
    return X, 1 + X @ random.normal(size=p) + noise * random.normal(size=n)


def mixed_frame(n, seed=0):
    import pandas as pd

    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(5, 2, n), "z": random.uniform(1, 9, n), "w": random.uniform(0.5, 2, n)})
    frame["g"], frame["h"] = random.choice(["b", "c", "a"], n), random.choice(["u", "v"], n)
    frame["fold"] = random.integers(0, 5, n)
    frame["y"] = 20 + 2 * frame.x - frame.z + 3 * (frame.g == "b") + random.normal(size=n)
    return frame


def examples(page):
    """(language, code, the output shown or None) for each Python or console block of a page."""
    pattern = r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return [found.groups() for found in re.finditer(pattern, (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)]


def command(*arguments, **options):
    line = [sys.executable, "-m", "leastwise", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, **options)


def rewrite_saved(path, saved):
    """Write the envelope of a saved result whose content was changed, with a checksum to match."""
    path.write_text(json.dumps(saved | {"sha256": checksum(saved["content"])}))
