"""Two-stage least squares on an engine must agree with that in memory."""

import leastwise as lw
from tests.engines.agreement import FRAME
from tests.support import close


def assert_instruments_agree(data):
    formula = "y ~ g | day | x ~ z + h"
    fit, right = (lw.iv(formula, rows, cluster="day", weights="w") for rows in (data, FRAME))
    close(*([*each.coef, *each.se, *each.p, *each.diagnostics["statistic"]] for each in (fit, right)))
