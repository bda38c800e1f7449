import ast
import operator
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import leastwise as lw
from leastwise.render.document import Equation, Matrix
from tests.support import AB, a, close, e, i, mixed_frame, sample, y

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
FRAME = mixed_frame(50)
CASES = {
    "simple": lambda: (lw.ols(a, y), (a, y)),
    "timestamps": lambda: (lw.ols(1.7e9 + i, 2 * i + e), (1.7e9 + i, 2 * i + e)),
    "known variance": lambda: (lw.ols(-a, y, sigma2=4), (-a, y)),
    "weighted": lambda: (lw.ols("y ~ z", FRAME, weights="w"), (FRAME,)),
    "multiple": lambda: (lw.ols("y ~ x + g", FRAME, weights="w"), (FRAME,)),
    "no intercept": lambda: (lw.ols(AB, y, intercept=False), (AB, y)),
    "ridge": lambda: (lw.ridge("y ~ x + g", FRAME, alpha=9), (FRAME,)),
    "textbook ridge": lambda: (lw.ridge(AB, y, alpha=3, standardize=False, penalize_intercept=True), (AB, y)),
}


def value(node):
    if isinstance(node, ast.BinOp):
        return OPERATORS[type(node.op)](value(node.left), value(node.right))
    if isinstance(node, ast.Call):
        return value(node.args[0]) ** 0.5
    return -value(node.operand) if isinstance(node, ast.UnaryOp) else node.value


@pytest.mark.parametrize("case", CASES)
def test_the_steps_add_up_as_printed(case):
    fit, data = CASES[case]()
    document, worked = fit.explain(*data, at=data[0][3:4]), 0
    for part in document.parts:
        if isinstance(part, Equation):
            sides = part.source.translate(str.maketrans("{}", "()")).replace("^", "**").split(" = ")
            if "+/-" in sides[0]:
                sides = [sides[0].replace("+/-", "+"), sides[1].strip("[]").split(", ")[1]]
            numbers = [
                value(ast.parse(side, mode="eval").body)
                for side in sides
                if re.fullmatch(r"(sqrt|\de|[-+*/(). \d])+", side)
            ]
            worked += len(numbers) > 1
            close(numbers, numbers[-1:] * len(numbers), 1e-4)
    assert worked >= 3
    matrices = [
        np.array(part.rows, dtype=float)
        for part in document.parts
        if isinstance(part, Matrix) and "..." not in part.rows[-1]
    ]
    if matrices:
        by_symbol = {part.symbol: part.rows for part in document.parts if isinstance(part, Matrix)}
        (symbol,) = [symbol for symbol in by_symbol if symbol.endswith("^-1")]
        left = np.array(by_symbol[symbol[1:-4]], dtype=float)
        close(np.array(by_symbol[symbol], dtype=float), np.linalg.inv(left), 1e-3)
        right, solution = [matrix[:, 0] for matrix in matrices if matrix.shape == (len(fit.coef), 1)]
        close(left @ solution, right, 1e-4)
        close(solution, fit.coef, 1e-5)


def test_a_simple_regression_in_three_forms():
    x, y = [1, 2, 3, 4, 5, 6], [2, 3, 5, 4, 6, 7]
    document = lw.ols(x, y).explain(x, y)
    assert "b1 = Sxy / Sxx = 16.5 / 17.5 = 0.942857" in str(document)
    assert "large negative residual" in str(document)
    for maths in (document.to_latex(), document._repr_markdown_()):
        assert r"b_{1} = \frac{S_{xy}}{S_{xx}} = \frac{16.5}{17.5} = 0.942857" in maths
        assert maths.count("{") == maths.count("}")


def test_coefficients_in_words():
    text = " ".join(str(lw.ols("y ~ z + g", FRAME).explain(FRAME)).split())
    assert re.search(r"For each extra unit of z, y is [\d.]+ lower", text)
    assert re.search(r"Where g is b, y is [\d.]+ higher on average than where it is a", text)


@pytest.mark.parametrize("shape", [(5000, 40), (20, 150)])
def test_long_tables_are_elided(shape):
    X, y = sample(*shape)
    assert len(str(lw.ridge(X, y).explain(X, y)).splitlines()) < 230


MARKETS = {"x": [1, 2, 3, 4, 5, 6], "y": [2, 3, 5, 4, 6, 7]}


def flat(shown):
    return " ".join(str(shown).split())


def test_a_two_by_two_inverse_as_in_a_textbook():
    X, y = [[1, 2], [2, 3], [3, 4]], [3, 5, 7]
    text = flat(lw.ridge(X, y, alpha=1, intercept=False, standardize=False).explain(X, y))
    assert "alpha as λ" in text
    assert "adjugate = [ 30 -20 ] [ -20 15 ]" in text
    assert "det = 15 * 30 + 20 * (-20) = 50" in text
    assert "(X'X + alpha I)^-1 = [ 0.6 -0.4 ] [ -0.4 0.3 ]" in text


def test_an_inverse_that_would_cancel_is_not_shown():
    X = np.column_stack([1.7e9 + i, a])
    text = flat(lw.ols(X, y).explain(X, y))
    assert "^-1" not in text
    assert "solved by elimination" in text


def test_r_squared_is_the_squared_correlation_only_for_one_predictor():
    r = np.corrcoef(-a, y)[0, 1]
    assert f"R^2 = Cor(X, Y)^2 = ({r:.6g})^2 = {r * r:.6g}" in flat(lw.ols(-a, y).explain(-a, y))
    assert "Cor(" not in flat(lw.ols(AB, y).explain(AB, y))
    assert "Cor(" not in flat(lw.ols(a, y, intercept=False).explain(a, y))


def test_a_small_table_counts_rows_from_zero_and_lines_from_one(write):
    path = write("x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(*MARKETS.values(), strict=True)))
    for data, counter, first in ((MARKETS, "row", 0), (path, "line", 2)):
        document = lw.ols("y ~ x", data).explain(data)
        tables = [part for part in document.parts if isinstance(part, lw.Table) and counter in part]
        assert [table[counter].tolist() for table in tables] == [list(range(first, first + 6))] * 2
        assert f"0.971429, at {counter} {first + 2}" in flat(document)


@pytest.mark.parametrize("at", [7, [7], {"x": 7}, {"x": "7"}, {"x": [7]}])
def test_a_worked_prediction(at):
    peer = smf.ols("y ~ x", pd.DataFrame(MARKETS)).fit().get_prediction(pd.DataFrame({"x": [7]}))
    text = flat(lw.ols("y ~ x", MARKETS).explain(MARKETS, at=at, level=0.9))
    assert "fitted = 1.2 * 1 + 0.942857 * 7 = 7.8" in text
    for is_for_a_row in (False, True):
        lower, upper = peer.conf_int(obs=is_for_a_row, alpha=0.1)[0]
        assert f"[{lower:.6g}, {upper:.6g}]" in text
    assert "95%" not in text


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ({"x": 1}, "no value for g"),
        ({"x": 1, "g": "a", "zz": 2}, "no predictor 'zz'"),
        ({"x": "seven", "g": "a"}, "Give a number"),
        (3, "has 1 value. Give one for each of: x, g"),
        (FRAME[:2], "has 2 rows"),
    ],
)
def test_a_bad_row_to_predict_for(at, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols("y ~ x + g", FRAME).explain(FRAME, at=at)
