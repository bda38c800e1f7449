"""Compiled kernels are used again only while they are whole and their source is the same."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import leastwise as lw

pytestmark = pytest.mark.slow

HELPER = """
from leastwise.core.jit import helper

@helper
def step(x):
    return x + {}
"""
KERNEL = """
from leastwise.core.extra_helper import step
from leastwise.core.jit import kernel

@kernel
def probe(x):
    return step(x)
"""
SCRIPT = (
    "from leastwise.core.extra_kernel import probe; print(probe(10), 'cached' if probe.stats.cache_hits else 'new')"
)


@pytest.fixture
def core(tmp_path):
    """In a copy of the package, with a kernel that is quick to compile and a helper in another file."""
    shutil.copytree(Path(lw.__file__).parent, tmp_path / "leastwise", ignore=shutil.ignore_patterns("__pycache__"))
    core = tmp_path / "leastwise" / "core"
    (core / "extra_helper.py").write_text(HELPER.format(1))
    (core / "extra_kernel.py").write_text(KERNEL)
    return core


def run(core):
    install = core.parents[1]
    settings = {"PYTHONPATH": str(install), "NUMBA_CACHE_DIR": str(install / "cache")}
    line = [sys.executable, "-B", "-c", SCRIPT]
    return subprocess.run(line, env=os.environ | settings, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def test_a_change_to_a_helper_in_another_file_is_noticed(core):
    assert run(core) == "11 new"
    assert run(core) == "11 cached"
    (core / "extra_helper.py").write_text(HELPER.format(2))
    assert run(core) == "12 new"


def test_a_change_in_a_folder_of_the_core_is_noticed(core):
    (core / "extra_helper.py").rename(core / "fixed_effects" / "extra_helper.py")
    (core / "extra_kernel.py").write_text(KERNEL.replace("core.extra_helper", "core.fixed_effects.extra_helper"))
    assert run(core) == "11 new"
    (core / "fixed_effects" / "extra_helper.py").write_text(HELPER.format(2))
    assert run(core) == "12 new"


def test_a_damaged_file_is_compiled_again_and_mended(core, tmp_path):
    run(core)
    (path,) = (tmp_path / "cache").glob("*/*")
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + b"\xff" * 64 + whole[middle + 64 :]):
        path.write_bytes(damaged)
        assert run(core) == "11 new"
    assert run(core) == "11 cached"


def test_a_file_that_cannot_be_written_costs_only_time(core, tmp_path):
    run(core)
    (path,) = (tmp_path / "cache").glob("*/*")
    path.unlink()
    path.mkdir()
    assert run(core) == "11 new"


def names_in_compiled_code(tree):
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    for function in functions:
        if {"kernel", "helper", "inlined", "vector_code"} & set(map(ast.unparse, function.decorator_list)):
            yield from (node.id for line in function.body for node in ast.walk(line) if isinstance(node, ast.Name))


def test_compiled_code_uses_only_its_own_file_and_the_core():
    """Those are the files that the cache watches."""
    homes = set()
    for path in Path(lw.__file__).parent.rglob("*.py"):
        tree = ast.parse(path.read_text())
        used = set(names_in_compiled_code(tree))
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and any((alias.asname or alias.name) in used for alias in node.names):
                homes.add(node.module)
    assert {home.split(".")[1] for home in homes if home.startswith("leastwise.")} == {"core"}
