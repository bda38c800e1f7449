"""Members that share passes must ask for the same ones each time they start again."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from leastwise.many.lockstep import MemberSet, for_each_member
from leastwise.sources.base import Stateless
from leastwise.sources.streams import StreamSource

TABLE = pa.table({"g": np.arange(6000) % 3, "x": np.arange(6000.0)})
NEEDS = {"g": "label", "x": None}
COUNT = Stateless(lambda batches, _: sum(batch.length for batch in batches))


def outcomes(work):
    source = StreamSource(TABLE.column_names, lambda names: [TABLE.select(names)])
    return for_each_member(source, NEEDS, MemberSet(by=("g",), responses=1), work).by_member


def test_each_member_gets_the_answers_to_its_own_passes(small_batches):
    counts = outcomes(lambda _, source: [source.reduce({name: None}, COUNT) for name in "xg"])
    assert list(counts.values()) == [[2000, 2000]] * 3


def test_a_member_that_asks_for_another_pass_the_second_time_is_caught(small_batches):
    names = itertools.cycle("xg")
    with pytest.raises(AssertionError, match="another pass"):
        outcomes(lambda _, source: source.reduce({next(names): None}, COUNT))
