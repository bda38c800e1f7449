"""What many fits on any engine must agree with memory on."""

import numpy as np
import pytest

import leastwise as lw
from leastwise.access import parts_of
from tests.engines.agreement import FRAME
from tests.support import close

RESPONSES = ", ".join(f"I(y + {k} * w)" for k in range(8))


def many_fits(data):
    return [
        lw.ols("y ~ x + z", data, by="fold", weights="w"),
        lw.ols("y ~ x + g", data, by="h", cov="HC1"),
        lw.ridge(f"cbind({RESPONSES}) ~ x + g", data, folds="fold"),
    ]


def assert_many_agree(data, collected):
    """`collected` makes an array of the engine's lazy predictions, in any order."""
    on_engine = many_fits(data)
    for theirs, ours in zip(on_engine, many_fits(FRAME), strict=True):
        assert list(theirs) == list(ours)
        assert list(theirs.n) == list(ours.n)
        assert len(parts_of(theirs).singles) == len(parts_of(ours).singles)
        close(theirs.coef, ours.coef, 1e-10)
        close(np.asarray(theirs.figures()), np.asarray(ours.figures()), 1e-10)
    with pytest.raises(lw.LeastwiseError, match="these are on a cluster"):
        lw.ridge("y ~ x", data, by="h", solver="iterative")
    where = "log(ifelse(fold == 2, -1, w)) > -9"
    with_a_fault = lw.ols("y ~ x", data, by="fold", where=where)
    assert list(with_a_fault.failed) == [2]
    close(with_a_fault.coef, lw.ols("y ~ x", FRAME, by="fold", where=where).coef, 1e-10)
    by_fold = on_engine[0]
    close(np.sort(collected(by_fold.predict(data.dropna()))), np.sort(by_fold.predict(FRAME.dropna())), 1e-13)
    close(on_engine[1].score(data.dropna()), on_engine[1].r2)
