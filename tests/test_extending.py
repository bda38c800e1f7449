"""A new estimator, covariance or term is a class or three and a registration. No view has heard of these ones."""

import pickle
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
import pytest

import leastwise as lw
from leastwise.access import parts_of
from leastwise.core.dd import DD
from leastwise.design.terms import registry
from leastwise.design.terms.base import Measurement
from leastwise.estimation.least_squares import least_squares
from leastwise.formula.syntax import show
from leastwise.least_squares.covariances import meats
from leastwise.least_squares.covariances import registry as covariances
from leastwise.least_squares.covariances.classical import Classical
from leastwise.many.call import Method, fit_many
from leastwise.model.description import Description, FitCall
from leastwise.model.fit import Fit
from leastwise.model.options import asks_for_many, dataset_of
from leastwise.model.parts import FitParts
from leastwise.model.saved.estimate import FitRecord
from leastwise.passes.binding import Extras
from leastwise.sources.columns import Numbers
from leastwise.store import files
from tests.support import close

N = 120
_random = np.random.default_rng(0)
x = _random.normal(size=N)
z = _random.normal(size=N)
y = 1 + x + 2 * np.maximum(x, 0) + z + _random.normal(size=N)
DATA = {"x": x, "z": z, "y": y}


def flat(shown):
    return " ".join(str(shown).split())


def report_of(fit, folder):
    fit.report(DATA, folder / "report.html")
    return (folder / "report.html").read_text()


def reloaded(fit, folder):
    fit.save(folder / "fit.json")
    return lw.load(folder / "fit.json")


@dataclass(frozen=True, eq=False, kw_only=True)
class HalvedParts(FitParts):
    @property
    def is_penalised(self):
        return True

    def uncertainty(self, kind):
        return Classical(self.estimate)


class HalvedDescription(Description):
    NAME = "halving"

    def call(self):
        return FitCall("halved", {"share": 0.5})

    def method_lines(self):
        yield "Each slope is half that of least squares."

    def notes(self):
        yield "Halving is biased."

    def settings(self):
        return {"share kept": "1/2"}


class HalvedFit(Fit):
    def describe(self):
        return HalvedDescription(self)


class HalvedRecord(FitRecord, frozen=True):
    @staticmethod
    def of(fit):
        return HalvedRecord(**FitRecord.common_fields(parts_of(fit)))

    def restore(self):
        return HalvedFit(HalvedParts(**self.common_parts()))


def fit_halved(rows):
    """Predictions halfway between those of least squares and the mean."""
    fitted = least_squares(rows.grams().coded(), rows)
    whole = fitted.estimate
    mean = whole.moments.mean[-1]
    coef = whole.coef / 2
    coef[0] += mean / 2
    slopes = whole.slopes.hi / 2
    slopes[0] += (mean - whole.coordinates.origin[-1]) * whole.coordinates.scale[-1] / 2
    estimate = replace(whole, coef=coef, slopes=DD.of(slopes), rss=whole.rss + (whole.tss - whole.rss) / 4)
    grams = fitted.grams
    return HalvedFit(HalvedParts(layout=grams.layout, counts=grams.counts, estimate=estimate, error=fitted.error))


def halved(formula, data, by=None):
    if not asks_for_many(formula, data, by):
        return fit_halved(dataset_of(formula, data, Extras(), intercept=True))
    return fit_many(formula, data, Extras(), by, [Method(kind=HalvedFit, fit=fit_halved, scheme=None)], intercept=True)


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(files.KINDS, "HalvedFit", files.Kind(HalvedFit, HalvedRecord))


def test_a_new_estimator_is_saved(tmp_path, registered):
    fit = halved("y ~ x + z", DATA)
    for copy in (reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit))):
        assert flat(copy) == flat(fit)
        close(copy.predict(DATA), fit.predict(DATA), 0)


def test_a_new_estimator_by_group(tmp_path, registered):
    rows = DATA | {"g": np.arange(N) % 3}
    fits = halved("y ~ x + z", rows, by="g")
    means = np.array([y[k::3].mean() for k in range(3)])
    halfway = (lw.ols("y ~ x + z", rows, by="g").predict(rows) + means[rows["g"]]) / 2
    for each in (fits, reloaded(fits, tmp_path)):
        close(each.predict(rows), halfway)
        close(each.score(rows), each.r2)
        assert flat(each).startswith("Halving: y ~ x + z, in 3 groups by g")
        assert "alpha" not in f"{each} {each.figures()} {each.table()} {each.to_dict()}"


def test_an_estimator_without_a_record_is_not_saved(tmp_path):
    with pytest.raises(lw.LeastwiseError, match="A HalvedFit cannot be saved"):
        halved("y ~ x + z", DATA).save(tmp_path / "fit.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_new_estimator(tmp_path):
    fit = halved("y ~ x + z", DATA)
    ols = lw.ols("y ~ x + z", DATA)
    close(fit.predict(DATA), (ols.predict(DATA) + y.mean()) / 2)

    printed = flat(fit)
    assert printed.startswith("Halving: y ~ x + z")
    assert f"z {ols.coef[2] / 2:#.4g}" in printed
    assert "Each slope is half that of least squares. - Halving is biased." in printed

    compared = flat(lw.compare(ols, fit))
    assert "(2) y ~ x + z; halving" in compared
    assert "share kept 1/2" in compared
    assert "No F test of (1) and (2): halving has none." in compared

    assert "the halving penalty" in fit.check(DATA)["collinearity"].message
    assert f"RSS = sum(e^2) = {np.sum((y - fit.predict(DATA)) ** 2):.6g}" in flat(fit.explain(DATA))
    assert "cooks_distance" not in fit.influence(DATA)

    report = report_of(fit, tmp_path)
    assert "<p>Halving</p>" in report
    assert "fit = halved(&#39;y ~ x + z&#39;, data, share=0.5)" in report
    assert "ridge" not in (printed + compared + report).lower()


class Runs(meats.Meat):
    """Scores added up over runs of ten rows: grouped, though the fit has no clusters."""

    name = "RUNS"
    is_grouped = True

    def sums(self, piece, scores):
        by_run = np.zeros((N // 10, scores.shape[1]))
        np.add.at(by_run, (piece.batch.start + piece.positions()) // 10, scores)
        return by_run

    def independent_scores(self, total, roles):
        return total

    def df(self, estimate, groups):
        return groups - 1

    def label(self, roles, groups):
        return f"robust to dependence within {groups} runs"


@pytest.mark.slow
def test_a_new_covariance(tmp_path, monkeypatch):
    monkeypatch.setattr(covariances, "MEATS", [*covariances.MEATS, Runs()])
    fit = lw.ols("y ~ x + z", DATA, cov="runs")
    X = np.column_stack([np.ones(N), x, z])
    by_run = (X * fit.residuals(DATA)[:, None]).reshape(-1, 10, 3).sum(axis=1)
    bread = np.linalg.inv(X.T @ X)
    close(fit.vcov, bread @ by_run.T @ by_run @ bread)

    printed = flat(fit)
    assert "on 2 and 11 degrees of freedom" in printed
    assert "Standard errors are robust to dependence within 12 runs." in printed

    compared = flat(lw.compare(lw.ols("y ~ x", DATA), fit))
    assert "(2) y ~ x + z; RUNS standard errors" in compared
    assert "standard errors classical RUNS" in compared

    explained = flat(fit.explain(DATA))
    assert "robust (RUNS)" in explained
    assert "t with 11 degrees of freedom" in explained
    assert "clustered" not in printed + compared + explained

    report = report_of(fit, tmp_path)
    assert "within 12 runs" in report
    assert "cov=&#39;RUNS&#39;" in report
    assert flat(reloaded(fit, tmp_path)) == printed


@dataclass(frozen=True, kw_only=True)
class Hinge(Measurement):
    """hinge(x, knot) is max(x - knot, 0)."""

    knot: float

    KIND = "hinge"
    FUNCTIONS = ("hinge",)

    class State(TypedDict):
        knot: float

    @classmethod
    def from_call(cls, call):
        expression, knot = call.arguments
        return cls(show(call), expression, knot=knot.value)

    def evaluate(self, scope):
        return Numbers(np.maximum(scope.numbers(self.expression).hi - self.knot, 0.0))

    def state(self):
        return {"knot": self.knot}

    @classmethod
    def restored(cls, name, expression, state):
        return cls(name, expression, knot=state["knot"])


@pytest.fixture
def hinges(monkeypatch):
    monkeypatch.setattr(registry, "KINDS", [*registry.KINDS, Hinge])


@pytest.mark.slow
def test_a_new_term(tmp_path, hinges):
    fit = lw.ols("y ~ x + hinge(x, 0.5) + z", DATA)
    X = np.column_stack([np.ones(N), x, np.maximum(x - 0.5, 0), z])
    close(fit.coef, np.linalg.lstsq(X, y)[0])
    assert f"hinge(x, 0.5) {fit.coef[2]:#.4g}" in flat(fit)

    close(lw.compare(lw.ols("y ~ x + z", DATA), fit)["f"][1], fit.t[2] ** 2)
    other_knot = lw.ols("y ~ x + hinge(x, 2) + z + I(z^2)", DATA)
    assert "neither is a smaller case of the other" in flat(lw.compare(fit, other_knot))

    report = report_of(fit, tmp_path)
    assert "y changes with x." in report
    assert "increase of 1 in x" not in report

    loaded = reloaded(fit, tmp_path)
    assert flat(loaded) == flat(fit)
    close(loaded.predict(DATA), X @ fit.coef)
