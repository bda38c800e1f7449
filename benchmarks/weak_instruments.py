"""How often a 5% test of a true coefficient rejects, as instruments weaken. `error_rates` runs it."""

from functools import partial

import numpy as np

import leastwise as lw
from benchmarks.harness import heading, row
from leastwise.model.covariance import two_sided

ROWS = 400
CLUSTERS = 40
ENDOGENEITY = 0.9  # the correlation of the two stages' errors
ERRORS = {
    "classical": {},
    "HC3": {"cov": "HC3"},
    "CR2": {"cluster": "g"},
    "HAC": {"cov": "HAC"},
}


def draw(random, strength, instruments, errors):
    """The true coefficients of x and w are 0. `strength` is about the first-stage F, less 1."""
    groups = np.arange(ROWS) % CLUSTERS

    def noise():
        if errors == "CR2":
            return 0.4 * random.normal(size=CLUSTERS)[groups] + 0.84**0.5 * random.normal(size=ROWS)
        if errors == "HAC":
            return np.convolve(random.normal(size=ROWS + 2), [3**-0.5] * 3, "valid")
        return random.normal(size=ROWS)

    z = {f"z{k}": noise() for k in range(instruments)}
    spread = np.sqrt(0.5 + z["z0"] ** 2 / 2) if errors == "HC3" else 1.0
    w, v = noise(), noise() * spread
    u = ENDOGENEITY * v + (1 - ENDOGENEITY**2) ** 0.5 * noise() * spread
    return {"y": 1 + u, "x": (strength / ROWS) ** 0.5 * sum(z.values()) + w + v, "w": w, "g": groups, **z}


def rejections(strength, instruments, errors, samples):
    """The shares in which x's p is under 0.05, w's is, and x's would be by the t test; and the share found weak."""
    formula = "y ~ w | x ~ " + " + ".join(f"z{k}" for k in range(instruments))
    drawn = partial(draw, np.random.default_rng(0), strength, instruments, errors)
    outcomes = []
    for _ in range(samples):
        fit = lw.iv(formula, drawn(), **ERRORS[errors])
        _, of_w, of_x = fit.p
        by_t = two_sided(fit.t[-1], fit.df_resid)
        outcomes.append([not of_x >= 0.05, not of_w >= 0.05, by_t < 0.05, fit.weak_instruments])
    return np.mean(outcomes, axis=0)


def main(samples):
    columns = ("errors", "instruments", "strength", "endogenous term", "control", "t test", "found weak")
    heading(f"Weak instruments: rejections of a true null, on {ROWS} rows", *columns)
    for errors in ERRORS:
        for instruments, strength in ((1, 1), (1, 10), (1, 250), (5, 1), (5, 250)):
            row(
                errors, instruments, strength, *(f"{s:.1%}" for s in rejections(strength, instruments, errors, samples))
            )
