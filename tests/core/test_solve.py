import numpy as np

from leastwise.core import solve
from leastwise.core.block import Block, DenseColumns
from leastwise.core.products import gram_of


def test_settling_zeroes_noise_in_a_copy():
    X = np.random.default_rng(0).integers(-99, 99, (30, 3)).astype(float)
    gram = gram_of(Block((DenseColumns(X), DenseColumns(3 * X[:, 2:])), len(X)), exact=True)
    first = solve.solve(solve.normal_equations(gram, gram.moments(), np.zeros(5), intercept=True, centred=True))
    before = first.ldl.slopes()
    assert before[:3].any()
    assert solve.finalised(first).ldl.slopes().tolist() == [0, 0, 0, 3]
    assert first.ldl.slopes().tolist() == before.tolist()
