"""Advice is spelt as the caller would type it."""

import pytest

from leastwise import errors
from leastwise.errors import option, read_option


@pytest.mark.parametrize(
    ("spell", "arguments", "python", "command"),
    [
        (option, ("cov", "HC3"), 'cov="HC3"', "--cov HC3"),
        (option, ("cv", 10), "cv=10", "--cv 10"),
        (option, ("alpha", 0), "alpha=0", "--alpha 0"),
        (option, ("weight_kind",), "weight_kind=", "--weight-kind"),
        (option, ("standardize", False), "standardize=False", "--no-standardize"),
        (option, ("penalize_intercept", True), "penalize_intercept=True", "--penalize-intercept"),
        (option, ("cluster", 'é "$x"'), r'cluster="é \"$x\""', """--cluster 'é "$x"'"""),
        (option, ("cluster", "\x1b"), r'cluster="\u001b"', r"--cluster '\x1b'"),
        (read_option, ("decimal", ","), 'lw.read(path, decimal=",")', "--decimal ,"),
        (read_option, ("sheet",), "lw.read(path, sheet=...)", "--sheet"),
    ],
)
def test_an_option_in_either_syntax(spell, arguments, python, command, monkeypatch):
    monkeypatch.setattr(errors, "_on_command_line", False)  # so that it is put back
    assert spell(*arguments) == python
    errors.use_command_syntax()
    assert spell(*arguments) == command
