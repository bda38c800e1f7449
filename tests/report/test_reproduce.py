"""The report's code makes the same fit again."""

import pytest

import leastwise as lw
from leastwise.report.page import python_call
from tests.support import close, mixed_frame

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (lw.ols, {"cv": 4}),
        (lw.ols, {"cv": 4, "seed": 9}),
        (lw.ols, {"folds": "fold", "cluster": "h"}),
        (lw.ols, {"cv": "loo"}),
        (lw.ridge, {"alpha": 3.0}),
        (lw.ridge, {"alpha": 3.0, "cv": 10, "seed": 5}),
        (lw.ridge, {"alpha": 3.0, "cv": "loo"}),
        (lw.ridge, {"alpha": 3.0, "folds": "fold"}),
        (lw.ridge, {"alpha": [1.0, 30.0], "cv": 4}),
        (lw.ridge, {"cv": "gcv"}),
    ],
)
def test_the_folds_are_carried(method, options, tmp_path):
    names = {"data": mixed_frame(60)}
    fit = method("y ~ x + g", names["data"], **options)
    fit.save(tmp_path / "m.json")
    assert python_call(lw.load(tmp_path / "m.json"), None) == python_call(fit, None)
    exec(python_call(fit, None).rpartition("\n")[0], names)  # all but the line that writes the report
    close([*names["fit"].coef, names["fit"].mse], [*fit.coef, fit.mse], 0)
