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
    from leastwise.least_squares.call import ols
    from leastwise.least_squares.iv.call import iv
    from leastwise.least_squares.iv.result import IVFit
    from leastwise.least_squares.result import OLSFit
    from leastwise.least_squares.subsets.call import subsets
    from leastwise.least_squares.subsets.result import Subsets
    from leastwise.many.fits import Fits
    from leastwise.model.summarize import summarize
    from leastwise.model.summary import Summary
    from leastwise.penalised.lasso.call import lasso
    from leastwise.penalised.lasso.result import LassoFit
    from leastwise.penalised.pcr.call import pcr
    from leastwise.penalised.pcr.result import PCRFit
    from leastwise.penalised.ridge.call import ridge
    from leastwise.penalised.ridge.result import RidgeFit
    from leastwise.render.formats import Latex
    from leastwise.render.table import Table
    from leastwise.report.compare import compare
    from leastwise.simulation import simulate
    from leastwise.sources.files import read
    from leastwise.store.files import load
    from leastwise.threads import set_threads

__version__ = "0.3.0"
__all__ = [
    "Fits",
    "IVFit",
    "LassoFit",
    "Latex",
    "LeastwiseError",
    "LeastwiseWarning",
    "OLSFit",
    "PCRFit",
    "RidgeFit",
    "Subsets",
    "Summary",
    "Table",
    "compare",
    "iv",
    "lasso",
    "load",
    "ols",
    "pcr",
    "read",
    "ridge",
    "set_threads",
    "simulate",
    "subsets",
    "summarize",
]

# Imported on first use, so that `leastwise --help` does not wait for NumPy and Numba.
_HOMES = {
    "Fits": "many.fits",
    "IVFit": "least_squares.iv.result",
    "LassoFit": "penalised.lasso.result",
    "Latex": "render.formats",
    "OLSFit": "least_squares.result",
    "PCRFit": "penalised.pcr.result",
    "RidgeFit": "penalised.ridge.result",
    "Subsets": "least_squares.subsets.result",
    "Summary": "model.summary",
    "Table": "render.table",
    "compare": "report.compare",
    "iv": "least_squares.iv.call",
    "lasso": "penalised.lasso.call",
    "load": "store.files",
    "ols": "least_squares.call",
    "pcr": "penalised.pcr.call",
    "read": "sources.files",
    "ridge": "penalised.ridge.call",
    "set_threads": "threads",
    "simulate": "simulation",
    "subsets": "least_squares.subsets.call",
    "summarize": "model.summarize",
}

guard_forks()


def _unpickle(saved: bytes) -> Any:
    """Restore a pickled result. Pickles name this function, so it must never be moved or renamed."""
    from leastwise.store.files import from_bytes

    return from_bytes(saved, "The pickled result")


def __getattr__(name: str) -> Any:
    if name in ("plots", "sklearn", "textbook"):
        return import_module(f"leastwise.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'leastwise' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"leastwise.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
