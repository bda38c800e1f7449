"""A case's factors absorbed, the first with slopes in the last number, against NumPy's fit on the dummies."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import leastwise as lw
from tests.batches import batches_of
from tests.differential import cases, naive, sources
from tests.differential.compare import TOLERANCE, options
from tests.support import close


@dataclass(frozen=True)
class SlopesCase(cases.Case):
    @property
    def formula(self):
        *terms, slope = self.numbers
        first, *others = self.factors
        return f"y ~ {' + '.join(terms)} | {' + '.join([f'{first}[{slope}]', *others])}"


def compare_slopes(case):
    if case.numeric < 2:
        return
    levels = case.levels[: 1 if case.cov in ("HC2", "HC3") else None]
    case = replace(case, crossed=False, intercept=True, aliased=False, folds=0, levels=levels)
    if case.cov == "HAC":
        case = replace(case, lags=2 if case.lags is None else case.lags, timed=True)
    if case.clusters:
        case = replace(case, cov="HC1")
    plain = cases.plain_data(case)
    frame = cases.given_data(case, plain)
    data = naive.dense(case, plain)
    dummies = data.X[:, 1 + case.numeric :][:, : levels[0] - 1]
    data = replace(data, X=np.hstack([data.X, dummies * data.X[:, [case.numeric]]]))
    right = naive.least_squares(case, data)
    with TemporaryDirectory() as name, batches_of(case.batch_cells):
        folder = Path(name)
        fit = sources.fitted(SlopesCase(**asdict(case)), frame, folder, **options(case))
        if case.saved:
            fit.save(folder / "model.json")
            fit = lw.load(folder / "model.json")
        predictions = fit.predict(frame.iloc[np.arange(len(frame))[data.usable]])
    units = np.broadcast_to(case.units, case.numeric)[:-1]
    close(fit.coef * units, right.coef[1 : case.numeric], TOLERANCE, atol=TOLERANCE / 100)
    close(fit.se * units, np.sqrt(right.vcov.diagonal()[1 : case.numeric]), TOLERANCE)
    close([fit.n, fit.rss, fit.r2], [right.n, right.rss, right.r2], TOLERANCE)
    close(predictions, data.X @ right.coef, TOLERANCE, atol=TOLERANCE)
