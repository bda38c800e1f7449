"""The base class of every fitted model."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from leastwise.atomic import FilePath
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError
from leastwise.model import influence
from leastwise.model.fit_methods import ContrastMethods, PredictionMethods
from leastwise.model.intervals import LazyCalibration
from leastwise.model.parts import FitParts
from leastwise.model.saveable import Saveable
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.new_rows import rows_to_hold_out, training_rows
from leastwise.render.table import Table, json_ready, read_only
from leastwise.validation.schemes import ByCluster

if TYPE_CHECKING:
    from leastwise.checks.result import Checks
    from leastwise.model.description import Description
    from leastwise.render.document import Document


class AttributeHints:
    """A mixin of `Fit` and `Fits`: another library's name for an attribute raises an AttributeError that gives ours."""

    _HINTS: ClassVar[dict[str, str]] = {
        "summary": "print(fit)",
        "params": "coef",
        "coef_": "coef",
        "bse": "se",
        "pvalues": "p",
        "rsquared": "r2",
        "resid": "residuals(data)",
        "fittedvalues": "predict(data)",
        "fitted": "predict(data)",
        "fitted_values": "predict(data)",
        "coefficients": "coef",
        "coefs": "coef",
        "beta": "coef",
        "slope": "coef",
        "intercept_": "intercept",
        "r_squared": "r2",
        "R2": "r2",
        "rsquared_adj": "adj_r2",
        "rse": "sigma",
        "RSE": "sigma",
        "RSS": "rss",
        "ssr": "rss",
        "sse": "rss",
        "nobs": "n",
        "stderr": "se",
        "tvalues": "t",
        "conf_int": "confint()",
        "lambda_": "alpha",
        "Lambda": "alpha",
        "alpha_": "alpha",
        "anova": "lw.ols, since only least squares has tests",
        **dict.fromkeys(("att", "event_study"), "lw.ols, since only least squares gives an event study"),
        "emmeans": "means",
        "lsmeans": "means",
        "contrasts": "pairs",
        "margins": "slopes",
        "get_margeff": "slopes",
        "lincom": "estimate",
        "plot": "a function of lw.plots, such as lw.plots.effect(fit, data, column), or report(data, path)",
    }

    def _hint(self, name: str) -> str:
        ours = self._HINTS.get(name, "")
        is_of_another_class = ours.isidentifier() and not hasattr(type(self), ours)
        return f" Use {ours}." if ours and not is_of_another_class else ""

    if not TYPE_CHECKING:  # or any misspelt attribute would pass the type checker

        def __getattr__(self, name):
            if hasattr(type(self), name):
                # A property failed with an AttributeError of its own, which Python has dropped. This raises it again.
                return object.__getattribute__(self, name)
            message = f"{type(self).__name__} has no attribute {name!r}.{self._hint(name)}"
            raise AttributeError(message, name=name, obj=self)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ContrastMethods, PredictionMethods, AttributeHints, Saveable):
    """A fitted model. It is frozen and holds no rows, so a method that needs rows takes them again:
    `data` after a formula, or `X, y` after arrays, and `weights=` if those were an array."""

    _parts: FitParts

    _EXPORTED: ClassVar[tuple[str, ...]] = ()  # the attributes that the estimator adds to `to_dict`

    @abstractmethod
    def describe(self) -> Description:
        """What the printout, the report and the other views need to know of the method."""

    @property
    def has_intercept(self) -> bool:
        """Whether the first of the `terms` is "(Intercept)"."""
        return self._parts.has_intercept

    @property
    def intercept(self) -> float:
        """The coefficient of "(Intercept)", or 0.0 if the model has none."""
        return float(self.coef[0]) if self.has_intercept else 0.0

    @property
    def constant_term(self) -> str | None:
        """The term that acts as the intercept: "(Intercept)", or failing that a constant column of the data."""
        return self._parts.constant_term

    @property
    def confounded(self) -> dict[str, str]:
        """The terms that do not vary within the levels of a factor in the model, each with that factor's name.

        The factor accounts for all that such a term could, so the data says nothing of the term's own effect.
        """
        return dict(self._parts.confounded)

    @property
    def formula(self) -> str:
        """The formula as it was given; for X and y, one that describes the model."""
        return self._parts.layout.spec.formula

    @property
    def response(self) -> str:
        """The name of y, with any transform."""
        return self._parts.layout.spec.response.name

    @property
    def terms(self) -> list[str]:
        """The coefficients' names, as R gives them, "(Intercept)" first."""
        return self._parts.terms

    @property
    def coef(self) -> Floats:
        """The coefficients, in the order of `terms` and the units of the data. NaN where aliased."""
        return read_only(self._parts.by_term(self._parts.estimate.coef))

    @property
    def n(self) -> int:
        """The rows fitted, or the sum of frequency weights."""
        return self._parts.estimate.n

    @property
    def n_dropped(self) -> int:
        """The rows left out for a missing value."""
        return self._parts.counts.dropped

    @property
    def where(self) -> str | None:
        """The condition that the rows had to meet, if there was one."""
        condition = self._parts.layout.spec.where
        return condition.text if condition else None

    @property
    def n_excluded(self) -> int | None:
        """The rows left out by `where`. None for one group of a `Fits`, whose notes count them for all together."""
        counts = self._parts.counts
        return None if counts.is_of_a_group else counts.excluded

    @property
    def dropped(self) -> dict[str, int]:
        """The missing cells, by column."""
        return dict(self._parts.counts.missing)

    @property
    def rss(self) -> float:
        """The (weighted) residual sum of squares."""
        return self._parts.rss

    @property
    def tss(self) -> float:
        """The (weighted) total sum of squares: about the mean, or about zero without a `constant_term`."""
        return self._parts.tss

    @property
    def r2(self) -> float:
        """R-squared, 1 - rss / tss. NaN if y is constant."""
        return self._parts.r2

    @property
    def notes(self) -> tuple[str, ...]:
        """What you must know about this fit: rows dropped, terms aliased and the like."""
        from leastwise.model import notes

        return notes.about_fit(self.describe())

    def table(self) -> Table:
        """The coefficients."""
        return Table({"term": self.terms, "coef": self.coef}, self._caveats())

    def _caveats(self, terms: Collection[str] | None = None) -> list[str]:
        from leastwise.model import notes

        return list(notes.about_coefficients(self.describe(), terms))

    def influence(self, data: Any = None, y: Any = None, *, weights: Any = None) -> Table:
        """A Table of the leverage and influence of each training row that was fitted. Other data is refused.

        It has `row` (from 0; also `line` in a text file), `fitted`, `residual`, `leverage` and `loo_residual`; for
        least squares also `standardized`, `studentized` and `cooks_distance`.
        """
        parts = self._parts
        rows = self._training_rows(data, y, weights)
        rows.source.require_order("A table with an entry for each row")
        pieces = parts.influence(rows)
        columns = influence.join_pieces(parts.estimate, parts.counts.used, pieces)
        if not parts.IS_LEAST_SQUARES:
            columns = {name: values for name, values in columns.items() if name not in influence.LEAST_SQUARES_ONLY}
        return Table(columns)

    def held_out_predictions(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        folds: Any = None,
        time: Any = None,
        cluster: Any = None,
        cv: Any = None,
    ) -> Floats:
        """Each training row's prediction by the fold's fit that did not see it. Their errors make `mse`.

        A row that no fold held out gets NaN, and one that several did gets the mean. Give `folds`, `time`, `cluster`
        and `cv` again only if the folds came from them, and they were arrays or a list of splits.
        """
        from leastwise.cv_predictions import held_out_predictions
        from leastwise.passes.folds import given_splits

        arrays = {"folds": folds, "time": time}
        if isinstance(self._parts.scheme, ByCluster):
            arrays["cluster"] = cluster
        elif cluster is not None:
            raise LeastwiseError("This fit's folds do not follow clusters. Leave cluster= out.")
        rows = rows_to_hold_out(self._parts.layout, data, y, weights, arrays)
        return held_out_predictions(self._parts, rows, None if cv is None else given_splits(cv))

    def calibrate(self, data: Any, y: Any = None, *, weights: Any = None) -> Self:
        """A copy whose prediction intervals follow the width and skew of its residuals on these rows.

        Give rows like those that you will predict, such as later ones. If they are the
        training rows, each is left out in turn.
        """
        from leastwise.answers.profiles import rows_to_calibrate
        from leastwise.model.held_out_sample import calibrate_on_rows

        calibration = calibrate_on_rows(self._parts, rows_to_calibrate(self._parts.layout, data, y, weights))
        return type(self)(replace(self._parts, calibration=LazyCalibration(calibration)))

    def check(self, data: Any = None, y: Any = None, *, weights: Any = None) -> Checks:
        """Test the model's assumptions on its training rows. Each finding has a figure, a sentence and a remedy."""
        from leastwise.checks.diagnostic_pass import survey
        from leastwise.checks.result import run_checks

        return run_checks(self.describe(), survey(self._parts, self._training_rows(data, y, weights)))

    def explain(
        self, data: Any = None, y: Any = None, *, weights: Any = None, at: Any = None, level: float = 0.95
    ) -> Document:
        """The fit worked by hand on its training rows. Print it, or use `to_markdown` or `to_latex`.

        at: one new row to work a prediction for, as in `at={"x": 7}`, or its values in order, as in `at=7`.
        level: of the intervals.
        """
        from leastwise.report.worked.explain import explain

        return explain(self.describe(), self._training_rows(data, y, weights), at, level)

    def report(
        self,
        data: Any,
        *rest: Any,
        path: FilePath | None = None,
        weights: Any = None,
        title: str | None = None,
        focus: str | list[str] | None = None,
    ) -> None:
        """Write one self-contained HTML page: `report(data, path)`, or `report(X, y, path)`.

        Its findings lead with the columns or terms in `focus`, or else with those that matter most.
        """
        from leastwise.report.page import ReportOptions, write_report

        others = list(rest)
        if path is None and others:
            path = others.pop()
        if len(others) > 1 or not isinstance(path, str | os.PathLike):
            raise LeastwiseError(
                'The report needs the data and a path. Call report(data, "report.html") or report(X, y, "report.html").'
            )
        y = others[0] if others else None
        write_report(self, data, y, weights, path, ReportOptions(title=title, focus=focus))

    def to_dict(self) -> dict[str, Any]:
        """The main attributes as plain values, ready for strict JSON: NaN and infinity are None."""
        names = ("formula", "terms", "coef", *self._EXPORTED, "n", "n_dropped", "dropped", "rss", "tss", "r2", "notes")
        where_names = ("where", "n_excluded") if self.where else ()
        return {name: json_ready(getattr(self, name)) for name in (*names, *where_names)}

    def document(self) -> Document:
        """What `print` shows, for export to Markdown, LaTeX or HTML."""
        from leastwise.report.printout import printout

        return printout(self.describe())

    def __repr__(self) -> str:
        return self.document().render("text")

    def _repr_html_(self) -> str:
        return self.document().to_html()

    def _training_rows(self, data: Any, y: Any, weights: Any) -> CodedDataset:
        if data is None:
            arguments = "data" if self._parts.layout.spec.form == "formula" else "X, y"
            raise LeastwiseError(
                "A fit keeps no rows, so this needs the ones that it was fitted on. "
                f"Pass them: fit.explain({arguments}), fit.check({arguments}) or fit.influence({arguments})."
            )
        return training_rows(self._parts.layout, data, y, weights)
