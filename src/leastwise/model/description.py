"""All that the views need to know of the method behind a fit.

`fit.describe()` gives a `Description`. The printout, the notes, the checks, a comparison, the worked solution, the
plots and the report ask it, and never ask what class the fit has. An estimator names itself and overrides what it has
to add: see the `description` of each estimator. Each value is computed on demand, so printing pays for no report.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from leastwise.access import parts_of
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import INTERCEPT, TermStructure
from leastwise.errors import counted
from leastwise.model.fit import Fit
from leastwise.model.parts import FitParts
from leastwise.render import formats
from leastwise.render.table import Format, Table

if TYPE_CHECKING:
    from leastwise.report.worked.sheet import Step

_LONGEST_MODEL = 200  # characters, in a title
_CRITERIA = {"adj_r2": "adjusted R-squared", "r2_within": "within R-squared", "aic": "AIC", "bic": "BIC"}


@dataclass(frozen=True, kw_only=True)
class StandardErrors:
    """The terms' standard errors, and one word for their `kind`. A known variance was given, not estimated."""

    values: Floats
    kind: str
    is_robust: bool
    is_known: bool


@dataclass(frozen=True)
class HeldOutError:
    """The mean squared error on held-out rows, and the `method` that found it.

    `is_too_low` means that the folds separate neighbouring rows whose residuals are correlated. If it is not of all the
    held-out rows, `omission` says so in words that go on from "The error".
    """

    mse: float
    method: str
    is_too_low: bool = False
    omission: str | None = None


@dataclass(frozen=True)
class ReferenceFit:
    """Another method's coefficients for the same terms, to show beside the fit's."""

    name: str
    coef: Floats


@dataclass(frozen=True)
class Shortlist:
    """The `columns` of [1 X] that are printed, and sentences on those that are not."""

    columns: Ints
    omissions: list[str]


@dataclass(frozen=True)
class Aggregates:
    """Averages that are shown in the place of these `columns` of [1 X], in a `table` like `fit.table()`."""

    columns: Ints
    table: Table


@dataclass(frozen=True)
class Plot:
    """A plot's caption, and the function that draws it, which takes `ax=`."""

    caption: str
    draw: Callable[..., Any]


@dataclass(frozen=True)
class FitCall:
    """The call that makes the fit again: the `function`, and its method's `keywords` that are not at their default.

    A search is given its own `formula`, and the `ending` takes the fit from its result.
    """

    function: str
    keywords: dict[str, Any]
    formula: str | None = None
    ending: str = ""


@dataclass(frozen=True)
class Statistic:
    """A row below the coefficients of a regression table. Its `value` is NaN if the fit has none.

    Without a `format` it has the table's digits. One that is not `is_usual` is shown only if `stats=` names it.
    """

    heading: str
    value: float
    format: Format | None = None
    is_usual: bool = True


class Multiplicand(NamedTuple):
    """One of the columns in a coefficient's product. Its `name`, as sexmale, is a `variable` at a `level`."""

    name: str
    variable: str
    level: str = ""


@dataclass(frozen=True, kw_only=True)
class CoefficientRow:
    """An estimate in a regression table. `se` and `p` are NaN where it has none.

    `keep=` finds it by its `name` or its `term`, and `labels=` by its name or its `multiplicands`. A term of dummies
    that is left out gets a row of Yes and No. A row that is not `is_usual` is shown only if `keep=` asks for it.
    """

    name: str
    term: str
    coef: float
    se: float = math.nan
    p: float = math.nan
    multiplicands: tuple[Multiplicand, ...] = ()
    is_dummy: bool = False
    is_usual: bool = True


def shortened(model: str) -> str:
    """The model's text, cut short to fit a title."""
    return model if len(model) < _LONGEST_MODEL else model[: _LONGEST_MODEL - len("...")] + "..."


@dataclass(frozen=True, eq=False)
class Description(ABC):
    """The wording and figures by which the views present a fit. Each estimator has a subclass."""

    fit: Fit

    NAME: ClassVar[str]  # within a sentence, as in "fitted by ridge"
    MOST_COLUMNS: ClassVar[int] = 200  # that the printout lists in full

    @property
    def parts(self) -> FitParts:
        return parts_of(self.fit)

    # What the fit is called.

    @property
    def heading(self) -> str:
        return self.NAME.capitalize()

    @property
    def model(self) -> str:
        """The formula, or for X and y their size."""
        layout = self.parts.layout
        if layout.spec.form == "formula":
            return layout.spec.formula
        return f"{self.fit.response} on {counted(layout.width, 'column')}"

    @property
    def short_model(self) -> str:
        return shortened(self.model)

    @property
    def title(self) -> str:
        return f"{self.heading}: {self.short_model}"

    @abstractmethod
    def call(self) -> FitCall: ...

    # The printout.

    def shortlist(self, limit: int) -> Shortlist | None:
        """The columns to print, if the method has a way to choose among more than `limit` of them."""
        return None

    def aggregates(self, level: float = 0.95) -> Aggregates | None:
        """The rows that stand for coefficients too many to read, as periods do for the cells of sunab()."""
        return None

    def coefficient_headings(self) -> dict[str, str]:
        """The printed heading of each column of `fit.table()` that is shown under another name."""
        return {}

    def figures(self) -> dict[str, float]:
        """The summary statistics in the one row below the coefficients."""
        return {"n": self.fit.n, "RSS": self.fit.rss, "R-squared": self.fit.r2}

    def method_lines(self) -> Iterable[str]:
        """The paragraphs on the method, below the summary statistics."""
        return ()

    def caveats(self, terms: Collection[str] | None = None) -> Iterable[str]:
        """The method's notes that qualify the figures of these terms, or of all. They go wherever those figures do."""
        return ()

    def notes(self) -> Iterable[str]:
        """The method's notes, other than its `caveats` and those that any fit may have."""
        return ()

    # What the method knows of its own accuracy.

    def standard_errors(self) -> StandardErrors | None:
        return None

    @property
    def nonclassical_se(self) -> str | None:
        """The kind of its standard errors, in words, if it has any but the classical ones."""
        return None

    @property
    def error_method(self) -> str | None:
        """How its `mse` was found, if it has one."""
        return None

    def intervals(self, level: float) -> Table | None:
        """The confidence intervals, if it has any, with `lower` and `upper` for each term."""
        return None

    def held_out_error(self) -> HeldOutError | None:
        """The prediction error, if it was measured on rows left out of the fit."""
        return None

    def reference_fit(self) -> ReferenceFit | None:
        return None

    @property
    def about_collinearity(self) -> str:
        """Why variance inflation does not apply, if the fit is penalised."""
        return f"the {self.NAME} penalty already steadies collinear terms"

    # A comparison.

    @property
    def variant(self) -> str:
        """The words that set it apart from other fits of its formula."""
        return self.NAME

    def criteria(self) -> dict[str, float]:
        """Adjusted R-squared, AIC and BIC, each NaN if the method has none."""
        return dict.fromkeys(("adj_r2", "aic", "bic"), math.nan)

    def settings(self) -> dict[str, str]:
        """Rows of words to go below the coefficients."""
        return {}

    def statistics(self) -> dict[str, Statistic]:
        """The statistics that a regression table can show, in order, by their names in `stats=`."""
        fit = self.fit
        criteria = dict.fromkeys(_CRITERIA, math.nan) | self.criteria()
        error = self.held_out_error()
        return {
            "n": Statistic("n", fit.n, formats.count),
            "clusters": Statistic("clusters", math.nan),
            "r2": Statistic("R-squared", fit.r2),
            **{name: Statistic(_CRITERIA.get(name, name), value) for name, value in criteria.items()},
            "mse": Statistic("held-out MSE", error.mse if error else math.nan),
            "df_resid": Statistic("residual df", self.parts.estimate.df_resid, formats.count, is_usual=False),
            "rss": Statistic("RSS", fit.rss, is_usual=False),
        }

    def coefficient_rows(self) -> list[CoefficientRow]:
        """The estimates that a regression table can show, in order."""
        fit = self.fit
        names = fit.terms
        errors = self.standard_errors()
        se, p = (errors.values.tolist(), fit.table()["p"].tolist()) if errors else ([math.nan] * len(names),) * 2
        coef = fit.coef.tolist()

        def row(k: int, term: str, **details: Any) -> CoefficientRow:
            return CoefficientRow(name=names[k], term=term, coef=coef[k], se=se[k], p=p[k], **details)

        rows = [row(0, INTERCEPT)] if self.parts.has_intercept else []
        averages = self.aggregates()
        for term in TermStructure(self.parts.layout).terms:
            if averages and np.array_equal(term.columns, averages.columns):
                figures = zip(*(averages.table[name].tolist() for name in ("term", "coef", "se", "p")), strict=True)
                rows += [CoefficientRow(name=name, term=term.name, coef=b, se=s, p=q) for name, b, s, q in figures]
                continue
            slowest_first = [
                [
                    Multiplicand(name, each.name, level)
                    for name, level in zip(each.column_names(), each.labels, strict=True)
                ]
                for each in reversed(term.variables)
            ]
            rows += [
                row(k, term.name, multiplicands=columns[::-1], is_dummy=term.cells > 0, is_usual=not term.is_large)
                for k, columns in zip(self.parts.positions(term.columns).tolist(), product(*slowest_first), strict=True)
            ]
        return rows

    # The report.

    def about_r2(self) -> Iterable[str]:
        """Sentences that follow the one on R-squared."""
        return ()

    def conclusions(self) -> Iterable[str]:
        """Sentences that come after those on the errors."""
        return ()

    def slope_caveats(self) -> Iterable[str]:
        """Sentences that qualify the report's slopes."""
        return ()

    def tables(self) -> dict[str, Table]:
        """The method's further tables, by title."""
        return {}

    def slope_plots(self) -> Iterable[Plot]:
        """The method's further plots, for a model that has a slope."""
        return ()

    # The worked solution.

    def worked_steps(self) -> Iterable[Step]:
        """The steps that come before R-squared and the meaning of the coefficients."""
        from leastwise.report.worked import steps

        return (steps.matrices, steps.residuals)
