"""Follow the advice of a message, as a user would."""

import ast
import re

import pytest

import leastwise as lw


def ways_on(error):
    """The keywords of each lw.read call in a message."""
    calls = [
        ast.parse(call, mode="eval").body for call in re.findall(r"lw\.read\(path, .*\)$", str(error), re.MULTILINE)
    ]
    return [{keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords} for call in calls]


def asked(formula, paths, match=None, **options):
    """The ways on from a fit that must stop."""
    with pytest.raises(lw.LeastwiseError, match=match) as refusal:
        lw.ols(formula, lw.read(paths, **options))
    return ways_on(refusal.value)


def followed(formula, paths, way=0, match=None, **options):
    """The fit after one question has been answered."""
    return lw.ols(formula, lw.read(paths, **options | asked(formula, paths, match, **options)[way]))
