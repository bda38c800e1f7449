"""Run a range of seeds. Each is printed before it runs, so that even a crash leaves its seed behind."""

import importlib.util
import sys
import traceback

from tests.differential.absorbed import can_absorb, compare_absorbed
from tests.differential.cases import draw
from tests.differential.compare import compare
from tests.differential.constraints import compare_constrained
from tests.differential.events import compare_events
from tests.differential.explained import compare_explained
from tests.differential.imputation import can_impute, compare_imputed
from tests.differential.iv import can_instrument, compare_instrumented
from tests.differential.lasso import compare_lasso
from tests.differential.many import can_be_many, compare_many
from tests.differential.slopes import compare_slopes
from tests.differential.sql import compare_sql
from tests.differential.subsets import can_select, compare_pcr, compare_subsets
from tests.differential.windows import can_roll, compare_windows

failures = 0
for seed in range(int(sys.argv[1]), int(sys.argv[2])):
    case = draw(seed)
    if case.source == "dask" and not importlib.util.find_spec("dask"):
        continue
    print("seed", seed, flush=True)
    try:
        compare(case)
        compare_explained(case)
        if can_absorb(case):
            compare_absorbed(case)
            compare_slopes(case)
        if can_instrument(case):
            compare_instrumented(case)
        if case.method == "ridge":
            compare_lasso(case)
        if can_impute(case):
            compare_imputed(case)
        compare_constrained(case)
        compare_events(seed)
        if can_select(case):
            compare_subsets(case)
            compare_pcr(case)
        if can_be_many(case):
            compare_many(case)
        if can_roll(case):
            compare_windows(case)
        if case.rows < 3_000:
            compare_sql(case)
    except Exception:
        failures += 1
        print(f"FAILED {case}\n{traceback.format_exc(limit=-3)}", flush=True)
sys.exit(1 if failures else 0)
