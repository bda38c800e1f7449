"""The attributes that people expect from textbooks and other libraries, each with what to use here."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar


class Habits:
    """A part of `Fit` and of `Fits`. Such a name is still an AttributeError, but one that names ours."""

    _HABITS: ClassVar[dict[str, str]] = {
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
        "emmeans": "means",
        "lsmeans": "means",
        "contrasts": "pairs",
        "margins": "slopes",
        "get_margeff": "slopes",
        "lincom": "estimate",
        "plot": "a function of lw.plots, such as lw.plots.effect(fit, data, column), or report(data, path)",
    }

    def _hint(self, name: str) -> str:
        ours = self._HABITS.get(name, "")
        is_of_another_class = ours.isidentifier() and not hasattr(type(self), ours)
        return f" Use {ours}." if ours and not is_of_another_class else ""

    if not TYPE_CHECKING:  # or any misspelt attribute would pass the type checker

        def __getattr__(self, name):
            if hasattr(type(self), name):
                # A property failed with an AttributeError of its own, which Python has dropped. This raises it again.
                return object.__getattribute__(self, name)
            message = f"{type(self).__name__} has no attribute {name!r}.{self._hint(name)}"
            raise AttributeError(message, name=name, obj=self)
