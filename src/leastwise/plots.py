"""Plots. Each draws on the Matplotlib `ax` that it is given, or on a new one, and returns it.

Those that show rows take the training data, or the result of `fit.check(data)` to save reading it again.
`observed` and `residuals` take test rows too.
They draw a random 3,000 rows and the most extreme ones, so a million rows take no longer to draw.
"""

from leastwise.report.plots.coefficients import (
    bias_variance,
    coefficients,
    cv_curve,
    lasso_path,
    ridge_path,
    sample_lines,
)
from leastwise.report.plots.events import event
from leastwise.report.plots.rows import effect, fit_line, leverage, observed, qq, residuals, scale_location
from leastwise.report.plots.selection import components, subsets

__all__ = [
    "bias_variance", "coefficients", "components", "cv_curve", "effect", "event", "fit_line", "lasso_path",
    "leverage", "observed", "qq", "residuals", "ridge_path", "sample_lines", "scale_location", "subsets",
]  # fmt: skip
