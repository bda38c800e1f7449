"""Variable selection and principal components regression, by refitting the rows."""

from itertools import product

import numpy as np


class NaiveSearch:
    """`terms` holds each term's columns of X, and `needs` pairs (t, u) in which t is only allowed beside u."""

    def __init__(self, terms, needs=(), keep=(), intercept=True):
        self.terms, self.needs, self.keep, self.intercept = terms, needs, frozenset(keep), intercept

    def design(self, X, model):
        return np.column_stack([np.ones((len(X), int(self.intercept))), *(X[:, self.terms[t]] for t in sorted(model))])

    def size(self, model):
        return sum(len(self.terms[t]) for t in model)

    def coef(self, X, y, w, model):
        return np.linalg.lstsq(self.design(X, model) * np.sqrt(w)[:, None], y * np.sqrt(w))[0]

    def rss(self, X, y, w, model):
        return w @ (y - self.design(X, model) @ self.coef(X, y, w, model)) ** 2

    def is_allowed(self, model):
        return self.keep <= model and all(u in model for t, u in self.needs if t in model)

    def models(self, X, y, w, method):
        """By ascending size. The best of a size is left out unless it beats every smaller model."""
        every = range(len(self.terms))
        if method == "best":
            subsets = (frozenset(np.flatnonzero(mask).tolist()) for mask in product([0, 1], repeat=len(every)))
            scored = sorted((self.size(m), self.rss(X, y, w, m), sorted(m)) for m in subsets if self.is_allowed(m))
            found = scored[:1]
            for entry in scored:
                if entry[1] < found[-1][1] * (1 - 1e-10):
                    found.append(entry)
            return [frozenset(model) for _, _, model in found]
        found = [self.keep if method == "forward" else frozenset(every)]
        while True:
            last = found[-1]
            steps = [last ^ {t} for t in every if (t in last) == (method == "backward") and self.is_allowed(last ^ {t})]
            if not steps:
                return sorted(found, key=self.size)
            before = self.rss(X, y, w, last)
            changes = [(self.rss(X, y, w, step) - before) / self.size(step ^ last) for step in steps]
            found.append(steps[np.argmin(changes)])

    def held_out_errors(self, X, y, w, folds, method, sizes):
        squares = np.zeros(len(sizes))
        for fold in np.unique(folds):
            out = folds == fold
            train = (X[~out], y[~out], w[~out])
            models = self.models(*train, method)
            for k, size in enumerate(sizes):
                model = [each for each in models if self.size(each) <= size][-1]
                squares[k] += w[out] @ (y[out] - self.design(X[out], model) @ self.coef(*train, model)) ** 2
        return squares / w.sum()


def naive_pcr(X, y, count, w, standardize=True, intercept=True):
    """The intercept and the slopes."""
    centre, y_centre = np.average(X, axis=0, weights=w) * intercept, np.average(y, weights=w) * intercept
    z = (X - centre) * np.sqrt(w)[:, None]
    scales = np.linalg.norm(z, axis=0) if standardize else np.ones(len(centre))
    directions = np.linalg.svd(z / scales, full_matrices=False)[2][:count].T / scales[:, None]
    slopes = directions @ np.linalg.lstsq(z @ directions, (y - y_centre) * np.sqrt(w))[0]
    return np.append(y_centre - centre @ slopes, slopes)


def naive_pcr_cv(X, y, folds, counts, w, **options):
    squares = np.zeros(len(counts))
    for fold, (k, count) in product(np.unique(folds), enumerate(counts)):
        out = folds == fold
        coef = naive_pcr(X[~out], y[~out], count, w[~out], **options)
        squares[k] += w[out] @ (y[out] - coef[0] - X[out] @ coef[1:]) ** 2
    return squares / w.sum()
