"""The public calls have types that a checker can use, and examples that run."""

import doctest
import inspect
import re
import sys
import typing

import pytest

import leastwise as lw
from leastwise.design.spec import Role, Roles
from leastwise.least_squares.call import CovarianceName
from leastwise.least_squares.covariances.registry import meats_for
from tests.support import ROOT

PROGRAM = """
import numpy as np
import leastwise as lw

lw.ols("y ~ x", "rows.csv", cov="HC3").coef
lw.ols("y ~ x", "rows.csv", by="g").failed
lw.ridge("y ~ x", "rows.csv", by=["g", "h"], rule="1se").failed
lw.lasso(np.eye(3), np.ones(3), by=np.arange(3)).failed
lw.ols("y ~ x", "rows.csv", cov="HC9")  # wrong
lw.ridge("y ~ x", "rows.csv", solver="svd")  # wrong
lw.lasso("y ~ x", "rows.csv", weight_kind="analytic")  # wrong
lw.ols("y ~ x", "rows.csv", by="g", clusters="h")  # wrong
"""


FUNCTIONS = [getattr(lw, name) for name in lw.__all__ if name.islower()]


@pytest.mark.parametrize("call", [*FUNCTIONS, lw.textbook.RidgeRegression])
def test_the_example_in_the_docstring(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(call.__doc__, {}, call.__name__, None, 0)
    assert example.examples
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("call", [lw.ols, lw.ridge, lw.lasso, lw.pcr])
def test_the_overloads_have_every_keyword(call):
    typed = sys.modules[call.__module__]._Keywords.__annotations__
    assert {"formula", "data", "by", *typed} == set(inspect.signature(call).parameters)


def test_every_covariance_has_its_name_in_the_type():
    names = {"classical", *meats_for(Roles()), *meats_for(Roles(clusters=Role("g")))}
    assert set(typing.get_args(CovarianceName)) == names


@pytest.mark.slow
def test_mypy_finds_the_wrong_calls_and_no_others(monkeypatch, write):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    printed = mypy.run([str(write(PROGRAM, "program.py"))])[0]
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program.py:(\d+): error", printed))) == wrong
