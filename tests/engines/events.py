"""Event studies on an engine must agree with those in memory."""

import leastwise as lw
from tests.naive_events import panel
from tests.support import close


def assert_events_agree(distribute):
    frame = panel().sort_values(["cohort", "year"], ignore_index=True)  # so that partitions hold different cells
    data = distribute(frame)
    for term in ("sunab(cohort, year)", "sunab(post, year, unit = id)", "i(year, treated, ref = 2002)"):
        formula = f"y ~ {term} + x | id + year"
        table, right = (lw.ols(formula, rows, cluster="id", weights="w").event_study() for rows in (data, frame))
        for name in ("period", "estimate", "se", "df"):
            close(table[name], right[name], 1e-9)
