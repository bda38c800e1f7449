"""python -m benchmarks [NAME ...]: print the tables of docs/internals/benchmarks.md."""

import importlib
import os
import sys

NAMES = (
    "arrays",
    "layouts",
    "passes",
    "factors",
    "panels",
    "lags",
    "events",
    "ridge",
    "tuning",
    "shapes",
    "small",
    "lasso",
    "imputation",
    "constraints",
    "subsets",
    "instruments",
    "many",
    "windows",
    "sparse",
    "sql",
    "tables",
    "startup",
    "memory",
    "flights",
    "cluster",
    "nist",
    "checks",
    "error_rates",
    "clustered",
    "explain",
    "sweep",
)

# These pin BLAS to older kernels, which would slow the peers.
if any([os.environ.pop(name, None) for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")]):  # noqa: C419
    print("Ignoring OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE.", file=sys.stderr)

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"Choose from: {', '.join(NAMES)}")
    for name in sys.argv[1:] or NAMES:
        importlib.import_module(f"benchmarks.{name}").main()
