"""A case's fit as a query, in DuckDB or SQLite, against `predict`."""

from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.differential import cases, sources
from tests.differential.absorbed import AbsorbedCase, can_absorb
from tests.differential.compare import options
from tests.differential.disguises import Disguise
from tests.sql.databases import opened


def compare_sql(case):
    """Its standard errors and folds do not bear on a query, so they are left out."""
    case = replace(case, cov="classical", clusters=0, second_way=False, folds=0, gap=None, lags=None, timed=False)
    if can_absorb(case) and case.seed % 3 == 0:
        case = AbsorbedCase(**asdict(case))
    frame = cases.given_data(case, cases.plain_data(case))
    disguise = Disguise(has_condition=False, has_offset=False) if isinstance(case, AbsorbedCase) else Disguise.of(case)
    with TemporaryDirectory() as folder, opened("duckdb" if case.seed % 2 else "sqlite") as database:
        rows = disguise.training_rows(case, frame)
        fit = sources.fitted(case, rows, Path(folder), disguise.formula(case), disguise.where, **options(case))
        new = disguise.new_rows(frame)[:100]
        if case.source in cases.ARRAYS and case.aliased:
            new = new.assign(**{f"x{case.numeric + 1}": new.total})
        assert not database.assert_agrees(fit, new).all()
