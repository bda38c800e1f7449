import ast
import operator
import re

import numpy as np
import pytest

import leastwise as lw
from leastwise.present.document import Equation, Matrix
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
    document, worked = fit.explain(*data), 0
    for part in document.parts:
        if isinstance(part, Equation):
            sides = part.source.translate(str.maketrans("{}", "()")).replace("^", "**").split(" = ")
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
        left = [matrix for matrix in matrices if matrix.shape == (len(fit.coef),) * 2][-1]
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
