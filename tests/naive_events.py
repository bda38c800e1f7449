"""A staggered panel, and Sun and Abraham's estimator written out with dummies."""

import numpy as np
import pandas as pd

FIRST, LAST = 2001, 2008


def panel(seed=0, cohorts=(2003, 2005, 2005, 2007, np.nan, np.nan), units=36, noise=1.0, share=1.0):
    """Effects grow with time, and are larger for early cohorts. Only about `share` of the rows are kept."""
    random = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * (LAST - FIRST + 1)), LAST - FIRST + 1)
    frame = pd.DataFrame({"id": unit, "year": year + FIRST, "cohort": np.resize(np.array(cohorts, float), units)[unit]})
    since = frame.year - frame.cohort
    frame["post"] = (since >= 0).astype(int)
    frame["effect"] = ((1 + since) * (LAST + 1 - frame.cohort) / 4).where(since >= 0, 0.0)
    frame["x"] = random.normal(size=len(frame))
    frame["w"] = random.integers(1, 4, len(frame))
    frame["treated"] = frame.cohort.notna().astype(int)
    levels = random.normal(size=units)[unit] + random.normal(size=LAST - FIRST + 1)[year]
    frame["y"] = frame.effect + frame.x + levels + noise * random.normal(size=len(frame))
    return frame.sample(frac=share, random_state=seed).reset_index(drop=True)


def sun_abraham(frame, references=(-1,), weights=None):
    """The periods; the effects in them and then the ATT; and their classical standard errors. x is a covariate."""
    since = (frame.year - frame.cohort).to_numpy()
    has_cell = ~np.isnan(since) & ~np.isin(since, references)
    cells = sorted(set(zip(frame.cohort[has_cell], since[has_cell], strict=True)))
    dummies = np.column_stack([(frame.cohort == cohort) & (since == k) for cohort, k in cells])
    X = np.column_stack([dummies, frame.x, pd.get_dummies(frame.id), pd.get_dummies(frame.year, drop_first=True)])
    w = np.ones(len(frame)) if weights is None else frame[weights].to_numpy(float)
    X = X.astype(float)
    inverse = np.linalg.inv(X.T @ (X * w[:, None]))
    coef = inverse @ (X.T @ (w * frame.y.to_numpy()))
    variance = w @ (frame.y.to_numpy() - X @ coef) ** 2 / (len(X) - X.shape[1])
    ks = np.array([k for _, k in cells])
    shares = np.vstack([np.unique(ks)[:, None] == ks, ks >= 0]) * (w @ dummies)
    shares /= shares.sum(axis=1, keepdims=True)
    count = len(cells)
    return (
        np.unique(ks),
        shares @ coef[:count],
        np.sqrt(variance * np.diag(shares @ inverse[:count, :count] @ shares.T)),
    )


def figures(fit):
    """The same three of a fit."""
    table = fit.event_study()
    kept = table["estimate"] != 0
    return table["period"][kept], [*table["estimate"][kept], fit.att.estimate], [*table["se"][kept], fit.att.se]
