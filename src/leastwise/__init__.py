"""Linear, ridge and lasso regression that is right to the last digits, fast, and explains itself.

import leastwise as lw

fit = lw.ols("y ~ a + b", "data.csv")
fit = lw.ridge(X, y)
print(fit)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.forks import guard_forks

if TYPE_CHECKING:
    from leastwise.api.lasso import lasso
    from leastwise.api.ols import ols
    from leastwise.api.ridge import ridge
    from leastwise.api.summarize import summarize
    from leastwise.results.comparison import compare
    from leastwise.results.lasso import LassoFit
    from leastwise.results.many.fits import Fits
    from leastwise.results.ols import OLSFit
    from leastwise.results.ridge import RidgeFit
    from leastwise.results.summary import Summary
    from leastwise.results.table import Table
    from leastwise.simulation import simulate
    from leastwise.sources.files import read
    from leastwise.store.files import load
    from leastwise.threads import set_threads

__version__ = "0.2.0"
__all__ = [
    "Fits",
    "LassoFit",
    "LeastwiseError",
    "LeastwiseWarning",
    "OLSFit",
    "RidgeFit",
    "Summary",
    "Table",
    "compare",
    "lasso",
    "load",
    "ols",
    "read",
    "ridge",
    "set_threads",
    "simulate",
    "summarize",
]

# Imported on first use, so that `leastwise --help` does not wait for NumPy and Numba.
_HOMES = {
    "Fits": "results.many.fits",
    "LassoFit": "results.lasso",
    "OLSFit": "results.ols",
    "RidgeFit": "results.ridge",
    "Summary": "results.summary",
    "Table": "results.table",
    "compare": "results.comparison",
    "lasso": "api.lasso",
    "load": "store.files",
    "ols": "api.ols",
    "read": "sources.files",
    "ridge": "api.ridge",
    "set_threads": "threads",
    "simulate": "simulation",
    "summarize": "api.summarize",
}

guard_forks()


def __getattr__(name: str) -> Any:
    if name in ("plots", "sklearn", "textbook"):
        return import_module(f"leastwise.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'leastwise' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"leastwise.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
