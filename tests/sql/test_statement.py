"""Names and levels as text, the name of the result, what is refused, and the command."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.sql import query
from tests.sql.databases import ROW, opened, quote
from tests.support import PENGUINS, close, command, mixed_frame, sample

DATA = mixed_frame(120)
AWKWARD = [
    "it's",
    'a "b"',
    "back\\slash\\",
    "two\nlines",
    "100%s %(x)s",
    "'); SELECT 1; --",
    "/* $1 ? :x",
    "naïve 名",
    "data",
]


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 10])  # few levels are a CASE, and many a join
def test_names_and_levels_stay_text(database, repeats):
    random = np.random.default_rng(0)
    levels = [f"{k or ''}{level}" for level in AWKWARD for k in range(repeats)]
    X = pd.DataFrame({name: random.normal(size=400) for name in AWKWARD[1:]} | {AWKWARD[0]: np.resize(levels, 400)})
    fit = lw.ols(X, random.normal(size=400))
    assert not database.assert_agrees(fit, X).any()
    for name in AWKWARD:
        database.load(X[:3], name)
        names, rows = database.run(fit.to_sql(name, database.dialect, name=f"{name}!"))
        assert names == [*X, ROW, f"{name}!"]
        close([row[-1] for row in rows], fit.predict(X[:3]), 1e-12)


@pytest.mark.slow
def test_a_table_in_a_schema(database):
    database.load(DATA, "a.b")
    schema = "public" if database.dialect == "postgres" else "main"
    _, rows = database.run(lw.ols("y ~ x", DATA).to_sql(f"{schema}.{quote('a.b')}", database.dialect))
    assert len(rows) == len(DATA)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ prediction", "prediction ~ x"])
def test_a_column_called_prediction_is_kept(database, formula):
    frame = DATA.assign(prediction=DATA.z)
    database.load(frame)
    names, _ = database.run(lw.ols(formula, frame).to_sql("new", database.dialect))
    assert names == [*frame, ROW, "prediction_"]


@pytest.mark.slow
def test_a_missing_column_is_an_error(database):
    database.load(DATA[["z"]])
    with pytest.raises(Exception, match=r"data\.x|\"x\""):
        database.run(lw.ols("y ~ x", DATA).to_sql("new", database.dialect))


def test_text_among_numbers_is_null_in_sqlite():
    fit = lw.ols("y ~ x", DATA)
    with opened("sqlite") as database:
        values = database.predict(fit, pd.DataFrame({"x": ["2.5", "", "NA", "2 m"]}))
    close(values, [fit.predict({"x": 2.5})[0], np.nan, np.nan, np.nan], 1e-12)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"dialect": "mysql"}, "Choose from: duckdb, sqlite, postgres"),
        ("y ~ x", {"table": ""}, "Give a name"),
        ("y ~ x", {"table": "a..b"}, "Give a name"),
        ("y ~ x", {"table": "a\0"}, "cannot hold"),
        ("y ~ x", {"name": ""}, "Give a name"),
        ("y ~ x", {"unseen": "zero"}, "Choose from"),
        ("y ~ x:g", {"unseen": "average"}, "training share of each level of 'g'"),
        ("abs(y) ~ x", {"scale": "response"}, "cannot undo"),
        ("y ~ x + X", {}, "duckdb ignores the case of names"),
        ("y ~ factor(log(fold + 1))", {}, r"'log\(fold \+ 1\)' cannot be written in SQL"),
        ("y ~ I(wait > '02:00:00')", {}, "it compares durations"),
        ("y ~ ifelse(x > 5, 'big', fold)", {}, "'fold' cannot be written in SQL"),
        (f"y ~ {'log1p(' * 30}z{')' * 30}", {"dialect": "sqlite"}, "nested too deeply for SQLite"),
    ],
)
def test_refusals(formula, options, message):
    fit = lw.ols(formula, DATA.assign(X=DATA.z, wait=pd.to_timedelta(DATA.fold, "h")))
    with pytest.raises(lw.LeastwiseError, match=message):
        fit.to_sql(**{"table": "new"} | options)


@pytest.mark.slow
def test_limits(monkeypatch):
    with pytest.raises(lw.LeastwiseError, match="too many for postgres"):
        lw.ridge(*sample(5, 1601), alpha=1).to_sql("new", "postgres")
    with pytest.raises(lw.LeastwiseError, match="given as an array"):
        lw.ols(DATA[["x"]], DATA.y, by=DATA.g.to_numpy()).to_sql("new")
    monkeypatch.setattr(query, "MAX_FITS", 2)
    with pytest.raises(lw.LeastwiseError, match="There are 3 fits"):
        lw.ols("y ~ x", DATA, by="g").to_sql("new")
    monkeypatch.setattr(query, "MAX_NUMBERS", 3)
    with pytest.raises(lw.LeastwiseError, match="over the limit of 3"):
        lw.ols("y ~ x | g", DATA).to_sql("new")


@pytest.mark.slow
def test_the_command(tmp_path):
    fit = lw.ols("log(body_mass_g) ~ flipper_length_mm + species", PENGUINS)
    model, output = tmp_path / "m.json", tmp_path / "m.sql"
    fit.save(model)
    assert command("export", model, "--table", "birds").stdout == fit.to_sql("birds") + "\n"
    options = {"dialect": "sqlite", "name": "mass", "scale": "response", "unseen": "average"}
    done = command("export", model, "--table", "birds", "-o", output, *(f"--{k}={v}" for k, v in options.items()))
    assert "median" in done.stderr
    assert output.read_text() == fit.to_sql("birds", **options) + "\n"
    assert command("export", model, "--table", "birds", "-o", model).returncode == 1
    assert lw.load(model).terms == fit.terms


@pytest.mark.slow
def test_without_the_extra(tmp_path):
    lw.ols("y ~ x", DATA).save(tmp_path / "m.json")
    program = "import sys; sys.modules['sqlglot'] = None; from leastwise.cli.main import run; run()"
    line = [sys.executable, "-c", program, "export", tmp_path / "m.json", "--table", "t"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert done.stderr.startswith("Error: This needs the 'sql' extra")
