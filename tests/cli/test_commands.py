import csv
import io
import json
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import leastwise as lw
from tests.support import PENGUINS, close, command, mixed_frame, shared

pytestmark = pytest.mark.slow

FORMULA = "body_mass_g ~ flipper_length_mm + species"


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_table_3_4_of_islr():
    out = command("ols", "sales ~ TV + radio + newspaper", shared("reference/data/advertising.csv")).stdout
    rows = {line.split()[0]: line.split()[1:4] for line in out.splitlines() if line}
    assert rows["(Intercept)"] == ["2.939", "0.3119", "9.422"]
    assert rows["TV"] == ["0.04576", "0.001395", "32.81"]
    assert all(figure in out for figure in ("1.686", "0.897", "570"))


def test_json_has_the_attributes_and_reads_standard_input():
    formula = FORMULA + " + I(2 * flipper_length_mm)"
    found = strict(command("ols", formula, "-", "--json", "--cov", "HC3", "--check", input=PENGUINS.read_text()).stdout)
    assert len(found.pop("checks")) == 6
    assert found == lw.ols(formula, PENGUINS, cov="HC3").to_dict()
    assert found["coef"][-1] is None


def test_a_whole_analysis(tmp_path):
    done = command(
        "ridge",
        FORMULA,
        PENGUINS,
        "--alpha",
        "0.1,10",
        "--explain",
        "--check",
        "--save",
        "m.json",
        "--report",
        "r.html",
        cwd=tmp_path,
    )
    assert all(part in done.stdout for part in ("Ridge regression", "Checks", "Step 3. The penalty"))
    assert "alpha=[0.1, 10.0]" in (tmp_path / "r.html").read_text()
    fit = lw.ridge(FORMULA, PENGUINS, alpha=[0.1, 10])
    done = command("predict", "m.json", PENGUINS, "--interval", "prediction", "-o", "out.csv", cwd=tmp_path)
    assert (done.stdout, done.stderr.count("Warning: 2 rows (first at line 5")) == ("", 1)
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row[:-3] for row in rows] == list(csv.reader(PENGUINS.read_text().splitlines()))
    with pytest.warns(lw.LeastwiseWarning):
        close([[cell or "nan" for cell in row[-3:]] for row in rows[1:]], fit.interval(PENGUINS), 0)
    close(strict(command("score", "m.json", PENGUINS, "--json", cwd=tmp_path).stdout)["r2"], fit.r2)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_predictions_line_up_and_hold_no_spreadsheet_formulas(suffix, tmp_path, small_batches):
    frame = mixed_frame(300)
    texts = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", " =x", "-1.5", 'a;=b,"c"', "two\nlines", "-1+1", "plain"]
    frame = frame.assign(**{"=note": texts * 30, "sums": "-1+1", "fit": -frame.x})
    path, fit = tmp_path / f"in.{suffix}", lw.ols("y ~ x + g", frame)
    getattr(frame, f"to_{suffix}")(path, index=False)
    fit.write_predictions(path, tmp_path / "out.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert [row["'=note"].replace(" ", "") for row in rows[:10]] == [
        "'=1+1",
        "'+cmd|x",
        "'-2+3",
        "'@SUM(A1)",
        "'=x",
        *texts[5:8],
        "'-1+1",
        "plain",
    ]
    assert rows[0]["sums"] == "'-1+1"
    close([[row["fit"], row["fit_"]] for row in rows], np.column_stack([-frame.x, fit.predict(frame)]), 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ols", "y ~ xx", "data.csv"], "Did you mean 'x'"),
        (["ols", "y ~ x", "none.csv"], "no data file at none.csv"),
        (["ols", "y ~ x", "data.csv", "--save", "data.csv"], "is an input"),
        (["ols", "y ~ x", "data.csv", "--report", "no/r.html"], "folder does not exist"),
        (["ridge", "y ~ x", "data.csv", "--alpha", "-1"], "not negative"),
        (["predict", "data.csv", "data.csv"], "not a leastwise model"),
    ],
)
def test_bad_input_ends_in_one_message(arguments, message, write):
    path = write("y,x\n1,2\n2,3\n")
    done = command(*arguments, cwd=path.parent)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert message in done.stderr
    assert path.read_text() == "y,x\n1,2\n2,3\n"


def test_help_imports_no_numerics():
    done = command("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "ridge" in done.stdout
    assert "typer" in done.stderr
    assert "numpy" not in done.stderr


@pytest.fixture
def long_prediction(tmp_path):
    lw.ols("y ~ x", {"x": [1, 2, 4], "y": [1, 3, 4]}).save(tmp_path / "m.json")
    (tmp_path / "in.csv").write_text("x\n" + "1.5\n" * 6_000_000)
    return [sys.executable, "-m", "leastwise", "predict", tmp_path / "m.json", tmp_path / "in.csv"]


def test_a_closed_pipe_is_quiet(long_prediction):
    with subprocess.Popen(long_prediction, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"x,fit\n"
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode


def wait_for_draft(process, folder):
    while process.poll() is None and not any(path.stat().st_size for path in folder.glob(".*.leastwise")):
        time.sleep(0.01)


def test_a_run_under_nohup_outlives_its_terminal(long_prediction, tmp_path):
    def ignore():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with subprocess.Popen([*long_prediction, "-o", tmp_path / "out.csv"], preexec_fn=ignore) as process:
        wait_for_draft(process, tmp_path)
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 0
    assert (tmp_path / "out.csv").read_bytes().count(b"\n") == 6_000_001


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_leaves_nothing(sign, long_prediction, tmp_path):
    def listen():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    with subprocess.Popen(
        [*long_prediction, "-o", tmp_path / "out.csv"], stderr=subprocess.PIPE, preexec_fn=listen
    ) as process:
        wait_for_draft(process, tmp_path)
        process.send_signal(sign)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + sign
    assert sorted(os.listdir(tmp_path)) == ["in.csv", "m.json"]


def test_a_full_disk_leaves_nothing(long_prediction, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, 2**22))

    done = subprocess.run(
        [*long_prediction, "-o", tmp_path / "out.csv"], capture_output=True, text=True, preexec_fn=limit
    )
    assert done.stderr.splitlines()[-1].startswith("Error: Cannot write")
    assert sorted(os.listdir(tmp_path)) == ["in.csv", "m.json"]
