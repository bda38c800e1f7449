import csv
import io
from dataclasses import replace

import numpy as np
import pytest

import leastwise as lw
from tests.support import mixed_frame


def cells(table):
    return list(csv.reader(io.StringIO(table.to_csv())))


def test_csv_keeps_every_digit_and_keeps_text_as_text(tmp_path):
    table = lw.Table({"=name": ["=1+1", 'a,"b"\nc', "@é"], "value": [0.1 + 0.2, np.nan, -1e-300]}, ["A note."])
    assert cells(table) == [["'=name", "value"], ["'=1+1", repr(0.1 + 0.2)], ['a,"b"\nc', ""], ["'@é", "-1e-300"]]
    table.to_csv(tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_bytes().decode() == table.to_csv()
    with pytest.raises(lw.LeastwiseError, match=r"End its name in \.csv"):
        table.to_csv(tmp_path / "table.xlsx")


def test_csv_of_odd_columns():
    assert cells(lw.Table({"a": [], "b": []})) == [["a", "b"]]
    assert cells(lw.Table({"a": [np.nan, 1.0]})) == [["a"], [""], ["1"]]
    mixed = lw.Table({"a": np.array([1, "-x", None], dtype=object), "b": [True, False, None], "c": [None] * 3})
    assert cells(mixed)[1:] == [["1", "true", ""], ["'-x", "false", ""], ["", "", ""]]


def test_a_score_and_a_test_show_their_figures():
    frame = mixed_frame(60)
    fit = lw.ols("y ~ x + g", frame)
    score = fit.errors(frame)
    assert repr(score).split()[:5] == ["n", "R-squared", "RMSE", "MAE", "coverage"]
    assert f"{score.rmse:.3f}" in score._repr_markdown_()
    test = fit.test("g")
    assert repr(test) == str(test) == test._repr_markdown_()
    assert repr(test).startswith(f"F = {test.f:.4g} on 2 and 56")
    noted = replace(test, notes=("<b>x</b>",))
    assert "<b>" not in noted.to_html()
    assert "<b>" not in noted._repr_markdown_()
