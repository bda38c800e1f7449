"""A fit set out step by step, with the user's own numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.design.structure import Structure
from leastwise.errors import counted, listing
from leastwise.inference.checks import is_perfect
from leastwise.inference.distributions import critical
from leastwise.inference.excerpt import excerpt
from leastwise.passes.dataset import CodedDataset
from leastwise.present import selection
from leastwise.present.printout import title
from leastwise.present.summary import explained
from leastwise.present.words import Reader
from leastwise.results.document import Bullets, Document, Equation, Heading, Matrix, Part
from leastwise.results.fit import Fit
from leastwise.results.ols import OLSFit
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit
from leastwise.results.table import Table

_MOST_COLUMNS = 6  # in a matrix
_MOST_SLOPES = 11  # that are tabulated and read out
_MOST_ADDENDS = 7  # in a sum that is written out
_DIGITS = 6
_MOST_DIGITS = 15
_ROUNDING = 1e-14  # a figure this small beside those that it was made from is shown as 0
_NO_DF = 1e-9
_LONGEST_INTEGER = 1e12  # that a matrix shows in full


def explain(fit: Fit, rows: CodedDataset) -> Document:
    work = _Work(fit, rows)
    if work.is_a_line:
        steps = [work.means, work.sums, work.line, work.residuals, work.standard_errors]
    elif isinstance(fit, RidgeFit):
        steps = [work.matrices, work.normal_equations, work.penalty, work.solution, work.shrinkage, work.residuals]
    else:
        steps = [work.matrices, work.normal_equations, work.solution, work.residuals, work.standard_errors]
    parts: list[Part] = [
        Heading(title(fit)),
        f"Figures are shown to {work.digits} significant digits, and computed with more.",
    ]
    for k, step in enumerate([*steps, work.r_squared, work.meaning], 1):
        heading, *body = step()
        parts += [Heading(f"Step {k}. {heading}"), *body]
    if fit.notes:
        parts += [Heading("Notes"), Bullets(fit.notes)]
    return Document(tuple(parts))


def _cleaned(values: Any, size: Any) -> Floats:
    """With 0 for the values that are only the rounding error of arithmetic on numbers of this size."""
    return np.where(np.abs(values) <= _ROUNDING * size, 0.0, values)


def _cleaned_products(products: Floats) -> Floats:
    norms = np.sqrt(products.diagonal())
    with np.errstate(over="ignore", invalid="ignore"):
        return _cleaned(products, np.nan_to_num(np.outer(norms, norms), posinf=0.0))


class _Work:
    """Each step yields its heading, and then its parts."""

    def __init__(self, fit: Fit, rows: CodedDataset) -> None:
        self.fit = fit
        self.moments = moments = parts_of(fit).estimate.moments
        self.names = parts_of(fit).layout.names
        self.structure = Structure(parts_of(fit).layout)
        self.is_a_line = isinstance(fit, OLSFit) and fit.has_intercept and len(fit.terms) == 2 and not fit.aliased
        self.w = "w * " if parts_of(fit).layout.spec.roles.weights else ""
        self.W = "W " if parts_of(fit).layout.spec.roles.weights else ""

        every = np.arange(0 if fit.has_intercept else 1, len(self.names))
        estimated = every[~np.isnan(parts_of(fit).estimate.coef[every])]
        self.columns = estimated[:_MOST_COLUMNS]
        self.elided = len(estimated) > _MOST_COLUMNS
        self.listed = selection.foremost(fit, self.structure, _MOST_SLOPES)
        if fit.constant_term:
            self.listed = np.sort(np.append(self.listed, self.names.index(fit.constant_term)))

        self.seen = excerpt(parts_of(fit).estimate, rows, parts_of(fit).counts.used, np.append(self.columns, -1))
        self.products = _cleaned_products(self.seen["products"])
        self.centred = _cleaned_products(self.seen["centred"])
        self.mean = _cleaned(moments.mean, moments.sd)
        sizes = np.hypot(moments.mean, moments.sd)[:-1]
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            self.all_coef = _cleaned(parts_of(fit).estimate.coef, np.nan_to_num(moments.sd[-1] / sizes, posinf=0.0))
        self.coef = self.all_coef[self.columns]
        self.is_perfect = is_perfect(parts_of(fit).estimate)
        self.rss = 0.0 if self.is_perfect else fit.rss

        # Show as many more digits as the sums below cancel, so that they add up as printed.
        cancelled = np.abs(np.nan_to_num(parts_of(fit).estimate.coef)) @ sizes / (moments.sd[-1] or np.inf)
        self.digits = _DIGITS + int(np.clip(np.log10(max(cancelled, 1.0)) - 0.5, 0, _MOST_DIGITS - _DIGITS))

    def n(self, value: float) -> str:
        return "NaN" if math.isnan(value) else f"{value + 0.0:.{self.digits}g}"

    def b(self, value: float) -> str:
        """In brackets if negative, to follow an operator."""
        return f"({self.n(value)})" if value < 0 else self.n(value)

    def means(self) -> Iterator[Part]:
        count = self.moments.weight
        x_total, y_total = self.products[0, 1:]
        over = "sum(w)" if self.w else "n"
        rows = counted(parts_of(self.fit).counts.used, "row")
        weights = ", with weights w" if self.w else ""
        yield "The means"
        yield f"Here x is {self.names[1]} and y is {self.fit.response}, over {rows}{weights}."
        for name, total, mean in (("x", x_total, self.mean[1]), ("y", y_total, self.mean[2])):
            yield Equation(
                f"mean({name}) = {{sum({self.w}{name})}}/{{{over}}} "
                f"= {{{self.n(total)}}}/{{{self.n(count)}}} = {self.n(mean)}"
            )

    def sums(self) -> Iterator[Part]:
        first = self.seen["first"].columns
        dx, dy = (_cleaned(first["values"][:, k] - self.mean[k], self.moments.sd[k]) for k in (1, 2))
        weights = first["weight"]
        yield "How x and y vary together"
        yield self._rows(
            {
                "x - mean": dx,
                "y - mean": dy,
                f"{self.w}product": weights * dx * dy,
                f"{self.w}(x - mean)^2": weights * dx * dx,
            }
        )
        yield Equation(f"Sxy = sum({self.w}(x - mean(x)) * (y - mean(y))) = {self.n(self.centred[1, 2])}")
        yield Equation(f"Sxx = sum({self.w}(x - mean(x))^2) = {self.n(self.centred[1, 1])}")

    def line(self) -> Iterator[Part]:
        n = self.n
        b = self.b
        b0, b1 = self.coef
        centred = self.centred
        yield "The slope and the intercept"
        yield Equation(f"b1 = {{Sxy}}/{{Sxx}} = {{{n(centred[1, 2])}}}/{{{n(centred[1, 1])}}} = {n(b1)}")
        yield "The line passes through the point of the two means:"
        yield Equation(f"b0 = mean(y) - b1 * mean(x) = {n(self.mean[2])} - {b(b1)} * {b(self.mean[1])} = {n(b0)}")
        yield Equation(f"fitted = {n(b0)} {'-' if b1 < 0 else '+'} {n(abs(b1))} * x")

    def matrices(self) -> Iterator[Part]:
        values = self.seen["first"].columns["values"]
        more = parts_of(self.fit).counts.used > len(values)
        columns = ["ones, for the intercept" if k == 0 else self.names[k] for k in self.columns]
        if self.elided:
            columns.append("and more")
        weights = " W has the weights on its diagonal." if self.w else ""
        yield "The data as matrices"
        yield (
            f"X has a row for each of the {parts_of(self.fit).counts.used:,} cases. Its columns are: {', '.join(columns)}. "  # noqa: E501
            f"y is {self.fit.response}.{weights}"
        )
        yield self._matrix("X", values[:, :-1], more, self.elided)
        yield self._matrix("y", values[:, -1:], more, False)

    def normal_equations(self) -> Iterator[Part]:
        products = self.products
        yield "The cross-products"
        yield "Each entry multiplies two columns row by row, and adds up."
        yield self._matrix(f"X'{self.W}X", products[:-1, :-1], self.elided, self.elided)
        yield self._matrix(f"X'{self.W}y", products[:-1, -1:], self.elided, False)

    def _penalties(self) -> Any:
        fit = self.fit
        if not isinstance(fit, RidgeFit):
            return np.zeros(len(self.columns))
        return parts_of(fit).ridge.penalty.scales(self.moments, parts_of(fit).estimate.epsilons)[self.columns] ** 2

    def penalty(self) -> Iterator[Part]:
        fit = self.fit
        diagonal = np.diag(self._penalties())
        assert isinstance(fit, RidgeFit)
        entries = (
            "each column's variance, which is the same as standardising the columns"
            if fit.standardize
            else "1 for each penalised column"
        )
        yield "The penalty"
        yield (
            "Ridge minimises RSS + alpha * b'Db, with alpha = "
            f"{self.n(fit.alpha)}{f', chosen by {fit.error_method}' if fit.cv else ''}. "
            f"The diagonal of D holds {entries}; 0 leaves a coefficient free."
        )
        yield self._matrix("D", diagonal, self.elided, self.elided)
        yield self._matrix(
            f"X'{self.W}X + alpha D", self.products[:-1, :-1] + fit.alpha * diagonal, self.elided, self.elided
        )

    def solution(self) -> Iterator[Part]:
        products = self.products
        system = f"X'{self.W}X"
        objective = "sum of squares"
        if isinstance(self.fit, RidgeFit):
            system += " + alpha D"
            objective = "penalised sum of squares"
        yield "Solve for the coefficients"
        yield f"The {objective} is least where its slope is zero in every direction:"
        yield Equation(f"({system}) b = X'{self.W}y")
        yield self._matrix("b", self.coef[:, None], self.elided, False)
        if not self.elided and len(self.coef):
            row = products[-2, :-1].copy()
            row[-1] += getattr(self.fit, "alpha", 0.0) * self._penalties()[-1]
            yield "As a check, put b into the last of those equations:"
            yield Equation(
                " + ".join(f"{self.b(a)} * {self.b(b)}" for a, b in zip(row, self.coef, strict=True))
                + f" = {self.n(products[-2, -1])}"
            )

    def shrinkage(self) -> Iterator[Part]:
        fit = self.fit
        assert isinstance(fit, RidgeFit)
        yield "What the penalty did"
        if not fit.alpha:
            yield "With alpha 0 there is no penalty, so these are the coefficients of least squares."
            return
        if fit.ols_coef is None or np.isnan(fit.ols_coef).any():
            yield "Least squares has no single solution for these columns. The penalty picks out one."
            return
        at = selection.positions(fit, self.listed)
        terms = np.array(fit.terms)[at]
        ols = fit.ols_coef[at]
        ridge = fit.coef[at]
        yield self._coefficients({"least squares": ols, "ridge": ridge})
        is_slope = terms != fit.constant_term
        yield from _how_slopes_moved(terms[is_slope], ols[is_slope], ridge[is_slope])

    def residuals(self) -> Iterator[Part]:
        first = self.seen["first"].columns
        y = first["values"][:, -1]
        spread = self.moments.sd[-1]
        residuals = np.zeros(len(y)) if self.is_perfect else _cleaned(first["residual"], spread)
        squares = first["weight"] * residuals**2
        written = ""
        if len(squares) == parts_of(self.fit).counts.used <= _MOST_ADDENDS:
            written = " + ".join(map(self.n, squares)) + " = "
        yield "Fitted values and residuals"
        yield "A residual is what was observed less what the model gives: e = y - fitted."
        fitted = np.where(residuals == 0, y, _cleaned(first["fitted"], spread))
        yield self._rows({"y": y, "fitted": fitted, "e": residuals, f"{self.w}e^2": squares})
        yield Equation(f"RSS = sum({self.w}e^2) = {written}{self.n(self.rss)}")
        if not self.is_perfect:
            yield Bullets(tuple(self._extremes()))

    def _extremes(self) -> Iterator[str]:
        for key, sign, word, meaning in (("highest", 1, "positive", "higher"), ("lowest", -1, "negative", "lower")):
            row = self.seen[key].columns
            if sign * row["residual"][0] > 0:
                place = f"line {row['line'][0]}" if "line" in row else f"row {row['row'][0]}"
                yield (
                    f"A large {word} residual means that {self.fit.response} was {meaning} than the model expects, "
                    "through chance or something that it leaves out. "
                    f"The largest is {self.n(row['residual'][0])}, at {place}."
                )

    def standard_errors(self) -> Iterator[Part]:
        fit = self.fit
        assert isinstance(fit, OLSFit)
        yield "Standard errors and intervals"
        if not fit.df_resid and fit.sigma2 is None:
            yield (
                "There are as many coefficients as rows, "
                "so the fit is exact and leaves nothing to estimate the noise from."
            )
            return
        if self.is_perfect and fit.sigma2 is None:
            yield "Every residual is 0, so the standard errors are 0 too, and say nothing about chance."
            return
        if fit.df_resid:
            yield from self._residual_error(fit)
        yield from self._error_formulas(fit)
        df = fit.overall.df_resid
        multiple = critical(0.95, df)
        source = "the normal distribution" if fit.sigma2 else f"t with {counted(df, 'degree')} of freedom"
        yield f"A 95% interval is the estimate plus or minus {self.n(multiple)} standard errors, from {source}:"
        table = fit.table()
        at = selection.positions(fit, self.listed)
        yield self._coefficients(
            {"coef": self.all_coef[self.listed]} | {name: table[name][at] for name in ("se", "lower", "upper")}
        )
        yield (
            "If the model is right, 95% of intervals made this way hold the true value. "
            "Where one holds 0, the true value could be 0."
        )

    def _residual_error(self, fit: OLSFit) -> Iterator[Part]:
        rank = fit.n - fit.df_resid
        residual = (
            "a residual of weight 1"
            if self.w and parts_of(fit).layout.spec.roles.weight_kind == "precision"
            else "a residual"
        )
        yield (
            f"The residual standard error is the typical size of {residual}. "
            f"Estimating {counted(rank, 'coefficient')} leaves {counted(fit.df_resid, 'degree')} of freedom:"
        )
        yield Equation(
            f"RSE = sqrt{{{{RSS}}/{{n - {rank}}}}} = sqrt{{{{{self.n(self.rss)}}}/{{{fit.df_resid}}}}} "
            f"= {self.n(fit.sigma if self.rss else 0.0)}"
        )

    def _error_formulas(self, fit: OLSFit) -> Iterator[Part]:
        n = self.n
        symbol = "RSE" if fit.sigma2 is None else "sigma"
        size = fit.sigma if fit.sigma2 is None else math.sqrt(fit.sigma2)
        if fit.sigma2 is not None:
            yield (
                f"The error variance is known to be {n(fit.sigma2)}, so its root, sigma = {n(size)}, "
                "takes the place of the RSE."
            )
        if fit.robust and fit.robust.groups:
            yield (
                f"These standard errors are clustered: in place of the RSE they use the residuals, combined within "
                f"each of the {fit.robust.groups:,} clusters, so the rows of a cluster may be related."
            )
        elif fit.robust:
            yield (
                f"These standard errors are robust ({fit.cov}): "
                "they use each row's own residual in place of one RSE for all."
            )
        elif self.is_a_line:
            sxx = n(self.centred[1, 1])
            over = "sum(w)" if self.w else "n"
            yield Equation(f"SE(b1) = {{{symbol}}}/{{sqrt(Sxx)}} = {{{n(size)}}}/{{sqrt({sxx})}} = {n(fit.se[1])}")
            numbers = f"{{1}}/{{{n(self.moments.weight)}}} + {{{self.b(self.mean[1])}^2}}/{{{sxx}}}"
            yield Equation(
                f"SE(b0) = {symbol} * sqrt{{{{1}}/{{{over}}} + {{mean(x)^2}}/{{Sxx}}}} "
                f"= {n(size)} * sqrt{{{numbers}}} = {n(fit.se[0])}"
            )
        else:
            yield (
                f"Each standard error is the {symbol} times the root of that coefficient's diagonal entry "
                f"in the inverse of X'{self.W}X."
            )

    def r_squared(self) -> Iterator[Part]:
        fit = self.fit
        n = self.n
        yield "How much is explained"
        yield Equation(f"TSS = sum({self.w}{'(y - mean(y))' if fit.constant_term else 'y'}^2) = {n(fit.tss)}")
        if math.isnan(fit.r2):
            yield "y does not vary, so there is nothing to explain."
            return
        r2 = float(_cleaned(fit.r2, 1.0))
        yield Equation(f"R^2 = 1 - {{RSS}}/{{TSS}} = 1 - {{{n(self.rss)}}}/{{{n(fit.tss)}}} = {n(r2)}")
        yield explained(fit)
        spare = parts_of(fit).estimate.df_resid
        if spare <= _NO_DF:
            return
        if isinstance(fit, RidgeFit):
            yield (
                "The adjusted R-squared charges for each effective degree of freedom. "
                f"This fit spends {n(parts_of(fit).estimate.rank)}, counting any intercept."
            )
        else:
            yield "A new term can only raise R-squared, so the adjusted one charges for each."
        total = fit.n - 1 if fit.constant_term else fit.n
        adjusted = 1 - (1 - r2) * total / spare
        yield Equation(f"adjusted R^2 = 1 - {{{n(self.rss)} / {n(spare)}}}/{{{n(fit.tss)} / {total}}} = {n(adjusted)}")

    def meaning(self) -> Iterator[Part]:
        reader = Reader(self.fit, self.structure, self.all_coef)
        sentences = [reader.sentence(column) for column in self.listed]
        if rest := len(self.fit.terms) - len(self.listed):
            sentences.append(f"{counted(rest, 'more coefficient')} left unread.")
        yield "What the coefficients mean"
        yield Bullets(tuple(sentences))
        yield "These are associations in the data; by themselves they do not show cause."

    def _coefficients(self, columns: dict[str, Any]) -> Table:
        """`columns` have a value for each of the `listed` coefficients."""
        notes = []
        if len(self.listed) < len(self.fit.terms):
            notes.append(f"These are {len(self.listed)} of the {len(self.fit.terms):,} coefficients.")
        terms = [self.names[column] for column in self.listed]
        return Table({"term": terms} | columns, notes, formats=dict.fromkeys(columns, self.n))

    def _rows(self, columns: dict[str, Any]) -> Table:
        first = self.seen["first"].columns
        used = parts_of(self.fit).counts.used
        place = "line" if "line" in first else "row"
        notes = []
        if used > len(first["row"]):
            notes.append(f"The first {len(first['row'])} of {used:,} rows; the sums are over all of them.")
        return Table({place: first[place]} | columns, notes, formats=dict.fromkeys(columns, self.n))

    def _matrix(self, symbol: str, values: Any, more_rows: bool, more_columns: bool) -> Matrix:
        def cell(value: float) -> str:
            return f"{value:.0f}" if abs(value) < _LONGEST_INTEGER and value == round(value) != 0 else self.n(value)

        if not len(values):
            return Matrix(symbol, ((),))
        rows = [tuple(map(cell, row)) for row in values]
        if more_columns:
            rows = [(*row, "...") for row in rows]
        if more_rows:
            rows.append(("...",) * len(rows[0]))
        return Matrix(symbol, tuple(rows))


def _how_slopes_moved(terms: Any, ols: Floats, ridge: Floats) -> Iterator[str]:
    change = _cleaned(np.abs(ridge) - np.abs(ols), np.abs(ols))
    has_flipped = np.sign(ridge) * np.sign(ols) < 0
    moves = {
        "Nearer zero than in least squares": (change < 0) & ~has_flipped,
        "Further from zero": (change > 0) & ~has_flipped,
        "Of the other sign": has_flipped,
    }
    if lists := [f"{move}: {listing(terms[chosen], _MOST_SLOPES)}." for move, chosen in moves.items() if chosen.any()]:
        yield " ".join(lists)
    lesson = "The penalty makes b'Db as a whole smaller, accepting some bias for less variance."
    if (change > 0).any() or has_flipped.any():
        lesson += " One slope can still grow or change sign, by taking over from a related term that shrank."
    yield lesson
