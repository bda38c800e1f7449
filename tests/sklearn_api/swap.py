"""A pytest plugin that runs scikit-learn's installed tests of linear models on our estimators in place of its own.

    python -m pytest -p tests.sklearn_api.swap --pyargs sklearn.linear_model.tests

A test is run if it names one of the seven classes: in its parameters, in its code, or in that of a helper or fixture
that it names. `--outcomes FILE` writes as JSON the outcome of each that then made or fitted one, or failed. So a
case that only exercises another class is no pass of ours.
"""

import inspect
import json
import re
from functools import cache
from pathlib import Path

from sklearn import linear_model

import leastwise.sklearn
from leastwise.sklearn.base import Linear

NAMES = leastwise.sklearn.__all__
OUTCOMES = {}
CALLS = []  # of our estimators, in the test that is running


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path)


def pytest_configure():
    for name in NAMES:
        setattr(linear_model, name, getattr(leastwise.sklearn, name))
    for method in ("_keep", "_validated"):
        setattr(Linear, method, noted(getattr(Linear, method)))


def noted(method):
    def wrapper(*arguments, **keywords):
        CALLS.append(method)
        return method(*arguments, **keywords)

    return wrapper


def is_ours(value):
    """Whether a parameter is one of our classes, its name or an instance, or holds one."""
    if isinstance(value, list | tuple):
        return any(map(is_ours, value))
    if inspect.isfunction(value):
        return names_ours(value)
    kind = value if isinstance(value, type) else type(value)
    return kind.__module__ == "leastwise.sklearn" or (isinstance(value, str) and value in NAMES)


def words_in(code):
    """The global names, attributes and arguments of some code, and of the functions inside it."""
    inner = (words_in(each) for each in code.co_consts if inspect.iscode(each))
    return set(code.co_names + code.co_varnames).union(*inner)


@cache
def names_ours(function):
    pending, seen = [function], set()
    while pending:
        function = inspect.unwrap(pending.pop())
        if inspect.isfunction(function) and re.search(r"\btest_\w+$", function.__module__) and function not in seen:
            seen.add(function)
            words = words_in(function.__code__)
            named = [function.__globals__[word] for word in words if word in function.__globals__]
            if words.intersection(NAMES) or is_ours([each for each in named if not inspect.isfunction(each)]):
                return True
            pending += filter(callable, named)
    return False


def pytest_collection_modifyitems(items):
    def uses_ours(item):
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        return names_ours(item.function) or is_ours(list(parameters))

    items[:] = filter(uses_ours, items)


def pytest_runtest_logstart():
    CALLS.clear()


def pytest_runtest_logreport(report):
    if report.failed or (report.when == "call" and CALLS):
        message = str(getattr(report.longrepr, "reprcrash", report.longrepr)) if report.failed else ""
        OUTCOMES[report.nodeid[report.nodeid.index("::") + 2 :] + " in " + Path(report.fspath).name] = [
            report.outcome,
            message,
        ]


def pytest_sessionfinish(session):
    if path := session.config.getoption("--outcomes"):
        path.write_text(json.dumps(OUTCOMES))
