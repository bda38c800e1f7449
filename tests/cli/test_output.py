"""Where results go: descriptors, odd names and closed streams."""

import os
import subprocess
import sys

import pytest

import leastwise as lw
from leastwise.atomic import replacing

DATA = "y,x\n1,0\n3,1\n5,2\n"
PREDICTED = "y,x,fit\n1,0,1\n3,1,3\n5,2,5\n"


@pytest.fixture
def shell(tmp_path, write):
    """Run a line of shell beside data.csv and its model m.json."""
    lw.ols("y ~ x", write(DATA)).save(tmp_path / "m.json")

    def shell(line):
        script = f'leastwise() {{ "$0" -m leastwise "$@"; }}; {line}'
        return subprocess.run(
            ["sh", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True, timeout=120
        )

    return shell


@pytest.mark.slow
def test_standard_output_by_name_appends(shell, tmp_path):
    shell("echo earlier > all.csv; leastwise predict m.json data.csv -o /dev/stdout >> all.csv")
    assert (tmp_path / "all.csv").read_text() == "earlier\n" + PREDICTED


@pytest.mark.parametrize("mode", ["ab", "wb"])
@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"])
def test_a_descriptor_is_written_where_it_stands(folder, mode, tmp_path):
    if not os.path.isdir(folder):
        pytest.skip(f"this system has no {folder}")
    with open(tmp_path / "all", mode, buffering=0) as held:
        (tmp_path / "link").symlink_to(f"{folder}/{held.fileno()}")
        held.write(b"1")
        with replacing(f"{folder}/{held.fileno()}") as stream:
            stream.write(b"2")
        with replacing(tmp_path / "link") as stream:
            stream.write(b"3")
        held.write(b"4")
    assert (tmp_path / "all").read_bytes() == b"1234"


def test_a_link_to_a_file_stays_a_link(tmp_path, write):
    (tmp_path / "link").symlink_to(write("old"))
    with replacing(tmp_path / "link") as stream:
        stream.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "data.csv").read_text() == "new"


@pytest.mark.parametrize("name", ["", "new/", "a\0b", ".", "/dev/fd/987", "x" * 300], ids=lambda name: repr(name[:12]))
def test_what_names_no_file_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lw.LeastwiseError, match="Cannot write"), replacing(name):
        pass
    assert not os.listdir(tmp_path)


@pytest.mark.slow
def test_a_tilde_that_names_no_user_is_part_of_the_name(shell, tmp_path):
    assert shell("leastwise predict m.json data.csv -o '~o.csv'").returncode == 0
    assert (tmp_path / "~o.csv").read_text() == PREDICTED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict m.json data.csv -o ''", "not a file's name"),
        ("ols 'y ~ x' data.csv --save ''", "not a file's name"),
        ("ols 'y ~ x' data.csv --report '' --save new.json", "not a file's name"),
        ("ols 'y ~ x' data.csv --save new.json >&-", "Standard output is closed"),
        ("predict m.json data.csv >&-", "Standard output is closed"),
        ("predict m.json data.csv -o /dev/stdout >&-", "Cannot write /dev/stdout"),
        ("ols 'y ~ x' - <&-", "Standard input is closed"),
        ("predict m.json data.csv >> data.csv", "is an input"),
    ],
)
def test_one_message_and_nothing_left(line, message, shell, tmp_path):
    done = shell(f"leastwise {line}")
    assert done.returncode == 1
    assert done.stderr.count("Error: ") == 1
    assert message in done.stderr.splitlines()[-1]
    assert sorted(os.listdir(tmp_path)) == ["data.csv", "m.json"]
    assert (tmp_path / "data.csv").read_text() == DATA


@pytest.mark.slow
def test_closed_streams_that_are_not_needed_do_no_harm(shell, tmp_path, write):
    assert shell("leastwise predict m.json data.csv -o out.csv <&- >&- 2>&-").returncode == 0
    assert (tmp_path / "out.csv").read_text() == PREDICTED
    write("x,id\n1,a\n,b\n", "gap.csv")  # which warns
    assert shell("leastwise predict m.json gap.csv 2>&-").stdout == "x,id,fit\n1,a,3\n,b,\n"


@pytest.mark.slow
def test_windows_leaves_a_formula_as_it_was_typed():
    script = (
        "import os, sys, types; from leastwise.cli import main; import typer.core;"
        "typer.core.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'});"
        "main._run = lambda command, arguments: print(arguments['formula']); main.run()"
    )
    line = [sys.executable, "-c", script, "ols", "y ~ `$x` * b", "data.csv"]
    done = subprocess.run(line, env=os.environ | {"x": "expanded"}, capture_output=True, text=True)
    assert done.stdout == "y ~ `$x` * b\n"
