"""How often the tests of a staggered event study reject a true null, and how often its intervals cover."""

from functools import partial

import numpy as np

import leastwise as lw
from benchmarks import error_rates
from benchmarks.harness import heading, row
from leastwise.access import parts_of
from leastwise.least_squares.event_study import EventStudy

PERIODS = 8
NEVER = 10_000  # which fixest takes for never, too
FORMULA = "y ~ sunab(cohort, t) | g + t"

# The number of units that start in periods 3, 4, ..., and the number that never do.
DESIGNS = {
    "5 cohorts of 20, 100 controls": ((20,) * 5, 100),
    "cohorts of 1, 13, 4, 2 and 1, 29 controls": ((1, 13, 4, 2, 1), 29),
    "5 cohorts of 2, 10 controls": ((2,) * 5, 10),
    "5 cohorts of 8, 3 controls": ((8,) * 5, 3),
    "cohorts of 1, 1, 1 and 3, 20 controls": ((1, 1, 1, 3), 20),
}


def panel(random, sizes, controls):
    """Errors persist within a unit, and differ in size between units. Treatment does nothing."""
    cohorts = np.repeat([*range(3, 3 + len(sizes)), NEVER], [*sizes, controls])
    g = np.arange(len(cohorts)).repeat(PERIODS)
    t = np.arange(len(g)) % PERIODS
    errors = error_rates.autoregressive(random, 0.8, PERIODS, len(cohorts)) * random.lognormal(0, 0.3, len(cohorts))
    return {"g": g, "t": t + 1, "cohort": cohorts[g], "y": errors[t, g]}


def p_values(data):
    """Those of the ATT, of the joint test before treatment, and of each period but the reference."""
    study = EventStudy.of(parts_of(lw.ols(FORMULA, data, cluster="g")))
    before = study.pre_test[0].p if study.pre_test else np.nan
    return [study.att().p, before, *study.by_period.p[~study.is_reference]]


def sizes_of(drawn):
    return [error_rates.size(p) for p in np.transpose([p_values(data) for data in drawn])]


def coverage(sizes):
    """An interval misses just when its test rejects."""
    rates = [1 - rate for rate, _ in sizes if not np.isnan(rate)]
    return f"{100 * min(rates):.1f} to {max(rates):.1%} ({len(rates)} of {len(sizes)})" if rates else "no interval"


def main():
    columns = ("ATT", "fixest", "joint test before", "fixest's, of the cells", "coverage by period", "fixest")
    heading("sunab(), clustered by unit: the size of its tests, and the range of its coverage", "design", *columns)
    for name, (sizes, controls) in DESIGNS.items():
        drawn = error_rates.samples(partial(panel, sizes=sizes, controls=controls), error_rates.SAMPLES)
        att, before, *periods = sizes_of(drawn)
        # The first expression fits the model, and the others share it.
        peer_att, peer_before, *peer_periods = error_rates.in_r(
            drawn,
            f"{{fit <<- feols({FORMULA}, d, cluster = ~g); p <<- pvalue(fit); pvalue(summary(fit, agg = 'att'))[1]}}",
            "wald(fit, 't::-', print = FALSE)$p",
            *(f"p[{k + 1}]" for k in range(len(periods))),
        )
        tests = (error_rates.shown([each]) for each in (att, peer_att, before, peer_before))
        row(name, *tests, coverage(periods), coverage(peer_periods))
