"""The same table gives the same answer, whatever it is stored in."""

import warnings
import zlib

import numpy as np
import pytest

import leastwise as lw
from tests.batches import batches_of
from tests.one_table import FORMATS, KINDS, assert_every_role, holds, models_of, table
from tests.support import close

pytestmark = pytest.mark.slow

PAIRS = [(name, form) for name in KINDS for form, (_, what) in FORMATS.items() if holds(what, name)]


def stored(form, frame, folder):
    (folder / form).mkdir()
    return FORMATS[form][0](frame, folder / form)


@pytest.mark.parametrize(("name", "form"), PAIRS)
def test_a_column_in_every_role(name, form, tmp_path):
    seed = zlib.crc32(f"{name} {form}".encode())
    frame, k = table(name, seed)
    with batches_of(96 if seed % 3 == 0 else 2**21):
        assert_every_role(name, frame, k, stored(form, frame, tmp_path))


@pytest.mark.parametrize("name", KINDS)
def test_a_fit_from_one_source_predicts_from_another(name, tmp_path):
    """Each source is fitted on once and predicted from twice. Categories meet their plain values too."""
    frame, k = table(name, seed=1)
    sources = {form: stored(form, frame, tmp_path) for own, form in PAIRS if own == name}
    plain = [stored("CSV", frame, tmp_path)] if "CSV" not in sources else []
    others = np.random.default_rng(0).permutation(list(sources))
    with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
        expected = [fit.predict(frame) for fit in models_of(frame)]
        assert all(np.array_equal(np.isnan(values), k < 0) for values in expected)
        for form, other in zip(sources, others, strict=True):
            for fit, values in zip(models_of(sources[form]), expected, strict=True):
                fit.save(tmp_path / "model.json")
                for data in (frame, sources[other], *plain):
                    close(lw.load(tmp_path / "model.json").predict(data), values, 1e-6, 1e-6)
