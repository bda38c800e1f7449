"""A fit set out step by step, with the user's own numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from leastwise.data.rows import Rows
from leastwise.errors import counted
from leastwise.results.document import Bullets, Document, Equation, Heading, Matrix, Part
from leastwise.results.fit import Fit
from leastwise.results.ols import OLSFit
from leastwise.results.ridge import RidgeFit
from leastwise.results.table import Table
from leastwise.stats.excerpt import excerpt
from leastwise.stats.inference import critical
from leastwise.views.printout import title
from leastwise.views.words import coefficients_in_words

_MOST_COLUMNS = 6


def explain(fit: Fit, rows: Rows) -> Document:
    work = _Work(fit, rows)
    if isinstance(fit, OLSFit) and fit.has_intercept and len(fit.terms) == 2 and not fit.aliased:
        steps = [work.means, work.sums, work.line]
    else:
        steps = [
            work.matrices,
            work.normal_equations,
            *([work.penalty] if isinstance(fit, RidgeFit) else []),
            work.solution,
        ]
    steps += [
        work.residuals,
        *([work.standard_errors] if isinstance(fit, OLSFit) else []),
        work.r_squared,
        work.meaning,
    ]
    parts: list[Part] = [
        Heading(title(fit)),
        f"Figures are shown to {work.digits} significant digits, and computed with more.",
    ]
    for k, step in enumerate(steps, 1):
        heading, *body = step()
        parts += [Heading(f"Step {k}. {heading}"), *body]
    if fit.notes:
        parts += [Heading("Notes"), Bullets(fit.notes)]
    return Document(tuple(parts))


class _Work:
    """Each step yields its heading, and then its parts."""

    def __init__(self, fit: Fit, rows: Rows) -> None:
        self.fit, self.moments, self.names = fit, fit.estimate.moments, fit.coding.column_names()
        estimated = [
            k for k in range(len(self.names)) if not math.isnan(fit.estimate.coef[k]) and (k or fit.has_intercept)
        ]
        self.columns, self.elided = (
            np.array(estimated[:_MOST_COLUMNS], dtype=np.int64),
            len(estimated) > _MOST_COLUMNS,
        )
        self.seen = excerpt(fit.estimate, rows, fit.counts.used, np.append(self.columns, -1))
        self.coef, self.w = fit.estimate.coef[self.columns], "w * " if fit.design.weights else ""
        self.W = "W " if self.w else ""
        # Show as many more digits as the sums below cancel, so that they add up as printed.
        terms = np.abs(np.nan_to_num(fit.estimate.coef)) @ np.hypot(self.moments.mean, self.moments.sd)[:-1]
        self.digits = 6 + int(np.clip(np.log10(max(terms / (self.moments.sd[-1] or np.inf), 1.0)) - 0.5, 0, 9))

    def n(self, value: float) -> str:
        return "NaN" if math.isnan(value) else f"{value + 0.0:.{self.digits}g}"

    def b(self, value: float) -> str:
        """In brackets if negative, to follow an operator."""
        return f"({self.n(value)})" if value < 0 else self.n(value)

    def means(self) -> Iterator[Part]:
        count = self.moments.weight
        (x_total, y_total), over = self.seen["products"][0, 1:], "sum(w)" if self.w else "n"
        yield "The means"
        yield (
            f"Here x is {self.names[1]} and y is {self.fit.response}, "
            f"over {counted(self.fit.counts.used, 'row')}{', with weights w' * bool(self.w)}."
        )
        for name, total, mean in (("x", x_total, self.moments.mean[1]), ("y", y_total, self.moments.mean[2])):
            yield Equation(
                f"mean({name}) = {{sum({self.w}{name})}}/{{{over}}} "
                f"= {{{self.n(total)}}}/{{{self.n(count)}}} = {self.n(mean)}"
            )

    def sums(self) -> Iterator[Part]:
        first = self.seen["first"].columns
        dx, dy = (first["values"][:, k] - self.moments.mean[k] for k in (1, 2))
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
        yield Equation(f"Sxy = sum({self.w}(x - mean(x)) * (y - mean(y))) = {self.n(self.seen['centred'][1, 2])}")
        yield Equation(f"Sxx = sum({self.w}(x - mean(x))^2) = {self.n(self.seen['centred'][1, 1])}")

    def line(self) -> Iterator[Part]:
        n, b, (b0, b1), centred = self.n, self.b, self.coef, self.seen["centred"]
        yield "The slope and the intercept"
        yield Equation(f"b1 = {{Sxy}}/{{Sxx}} = {{{n(centred[1, 2])}}}/{{{n(centred[1, 1])}}} = {n(b1)}")
        yield "The line passes through the point of the two means:"
        yield Equation(
            f"b0 = mean(y) - b1 * mean(x) = {n(self.moments.mean[2])} - {b(b1)} * {b(self.moments.mean[1])} = {n(b0)}"
        )
        yield Equation(f"fitted = {n(b0)} {'-' if b1 < 0 else '+'} {n(abs(b1))} * x")

    def matrices(self) -> Iterator[Part]:
        values, more = (self.seen["first"].columns["values"], self.fit.counts.used > len(self.seen["first"].keys))
        columns = (
            ", ".join("ones, for the intercept" if k == 0 else self.names[k] for k in self.columns)
            + ", and more" * self.elided
        )
        yield "The data as matrices"
        yield (
            f"X has a row for each of the {self.fit.counts.used:,} cases. Its columns are: {columns}. "
            f"y is {self.fit.response}." + " W has the weights on its diagonal." * bool(self.w)
        )
        yield self._matrix("X", values[:, :-1], more, self.elided)
        yield self._matrix("y", values[:, -1:], more, False)

    def normal_equations(self) -> Iterator[Part]:
        products = self.seen["products"]
        yield "The cross-products"
        yield "Each entry multiplies two columns row by row, and adds up."
        yield self._matrix(f"X'{self.W}X", products[:-1, :-1], self.elided, self.elided)
        yield self._matrix(f"X'{self.W}y", products[:-1, -1:], self.elided, False)

    def _penalties(self) -> Any:
        fit = self.fit
        if not isinstance(fit, RidgeFit):
            return np.zeros(len(self.columns))
        return fit.ridge.penalty.scales(self.moments, fit.estimate.precision)[self.columns] ** 2

    def penalty(self) -> Iterator[Part]:
        fit, diagonal = self.fit, np.diag(self._penalties())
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
            f"X'{self.W}X + alpha D", self.seen["products"][:-1, :-1] + fit.alpha * diagonal, self.elided, self.elided
        )

    def solution(self) -> Iterator[Part]:
        is_ridge, products = isinstance(self.fit, RidgeFit), self.seen["products"]
        system = f"X'{self.W}X" + " + alpha D" * is_ridge
        yield "Solve for the coefficients"
        yield f"The {'penalised ' * is_ridge}sum of squares is least where its slope is zero in every direction:"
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

    def residuals(self) -> Iterator[Part]:
        first, fit = self.seen["first"].columns, self.fit
        squares = first["weight"] * first["residual"] ** 2
        written = " + ".join(map(self.n, squares)) + " = " if len(squares) == fit.counts.used <= 7 else ""
        yield "Fitted values and residuals"
        yield "A residual is what was observed less what the model gives: e = y - fitted."
        yield self._rows(
            {"y": first["values"][:, -1], "fitted": first["fitted"], "e": first["residual"], f"{self.w}e^2": squares}
        )
        yield Equation(f"RSS = sum({self.w}e^2) = {written}{self.n(fit.rss)}")
        if fit.estimate.rss > 1e-26 * fit.estimate.tss:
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
        fit, n = self.fit, self.n
        assert isinstance(fit, OLSFit)
        yield "Standard errors and intervals"
        if not fit.df_resid and fit.sigma2 is None:
            yield (
                "There are as many coefficients as rows, "
                "so the fit is exact and leaves nothing to estimate the noise from."
            )
            return
        if fit.df_resid:
            yield (
                "The residual standard error is the typical size of a residual. Estimating "
                f"{counted(fit.n - fit.df_resid, 'coefficient')} leaves {fit.df_resid:,} degrees of freedom:"
            )
            yield Equation(
                f"RSE = sqrt{{{{RSS}}/{{n - {fit.n - fit.df_resid}}}}} "
                f"= sqrt{{{{{n(fit.rss)}}}/{{{fit.df_resid}}}}} = {n(fit.sigma)}"
            )
        yield from self._error_formulas(fit)
        multiple, table = critical(0.95, fit.overall.df_resid), fit.table()
        source = "the normal distribution" if fit.sigma2 else f"t with {fit.overall.df_resid:,.0f} degrees of freedom"
        yield f"A 95% interval is the estimate plus or minus {n(multiple)} standard errors, from {source}:"
        yield Table(
            {"term": table["term"][:30]} | {name: table[name][:30] for name in ("coef", "se", "lower", "upper")},
            formats=dict.fromkeys(("coef", "se", "lower", "upper"), self.n),
        )
        yield (
            "Over many samples, 95% of intervals made this way hold the true value. "
            "One that holds 0 leaves room for no effect."
        )

    def _error_formulas(self, fit: OLSFit) -> Iterator[Part]:
        n, (symbol, size) = (self.n, ("RSE", fit.sigma) if fit.sigma2 is None else ("sigma", math.sqrt(fit.sigma2)))
        if fit.sigma2 is not None:
            yield (
                f"The error variance is known to be {n(fit.sigma2)}, so its root, sigma = {n(size)}, "
                "takes the place of the RSE."
            )
        if fit.robust:
            yield (
                f"These standard errors are robust ({fit.cov}): "
                "they use each row's own residual in place of one RSE for all."
            )
        elif len(fit.terms) == 2 and fit.has_intercept and not fit.aliased:
            sxx, over = n(self.seen["centred"][1, 1]), "sum(w)" if self.w else "n"
            yield Equation(f"SE(b1) = {{{symbol}}}/{{sqrt(Sxx)}} = {{{n(size)}}}/{{sqrt({sxx})}} = {n(fit.se[1])}")
            numbers = f"{{1}}/{{{n(self.moments.weight)}}} + {{{self.b(self.moments.mean[1])}^2}}/{{{sxx}}}"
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
        fit, n = self.fit, self.n
        yield "How much is explained"
        yield Equation(f"TSS = sum({self.w}{'(y - mean(y))' if fit.has_intercept else 'y'}^2) = {n(fit.tss)}")
        if math.isnan(fit.r2):
            yield "y does not vary, so there is nothing to explain."
            return
        yield Equation(f"R^2 = 1 - {{RSS}}/{{TSS}} = 1 - {{{n(fit.rss)}}}/{{{n(fit.tss)}}} = {n(fit.r2)}")
        yield (
            f"The model accounts for {fit.r2:.1%} of the variation of {fit.response} about "
            f"{'its mean' if fit.has_intercept else 'zero'}; {1 - fit.r2:.1%} is left in the residuals."
        )
        if (spare := fit.estimate.df_resid) > 1e-9:
            total, adjusted = fit.n - fit.has_intercept, 1 - (1 - fit.r2) * (fit.n - fit.has_intercept) / spare
            effective = f" Ridge spends {n(fit.estimate.rank)} effective degrees of freedom." * isinstance(
                fit, RidgeFit
            )
            yield f"Any new term raises R-squared, so the adjusted one charges for each.{effective}"
            yield Equation(
                f"adjusted R^2 = 1 - {{{n(fit.rss)} / {n(spare)}}}/{{{n(fit.tss)} / {total}}} = {n(adjusted)}"
            )

    def meaning(self) -> Iterator[Part]:
        yield "What the coefficients mean"
        yield Bullets(tuple(coefficients_in_words(self.fit, 12)))
        shrunk = "Ridge has shrunk the slopes towards zero, accepting some bias for less variance. " * (
            getattr(self.fit, "alpha", 0) > 0
        )
        yield shrunk + "These are associations in the data; they do not show cause."

    def _rows(self, columns: dict[str, Any]) -> Table:
        first, used = self.seen["first"].columns, self.fit.counts.used
        place = "line" if "line" in first else "row"
        notes = [f"The first {len(first['row'])} of {used:,} rows; the sums are over all of them."] * (
            used > len(first["row"])
        )
        return Table({place: first[place]} | columns, notes, formats=dict.fromkeys(columns, self.n))

    def _matrix(self, symbol: str, values: Any, more_rows: bool, more_columns: bool) -> Matrix:
        def cell(value: float) -> str:
            return f"{value:.0f}" if abs(value) < 1e12 and value == round(value) != 0 else self.n(value)

        rows = [(*map(cell, row), *["..."] * more_columns) for row in values]
        return Matrix(symbol, (*rows, *[("...",) * len(rows[0])] * more_rows) if rows else ((),))
