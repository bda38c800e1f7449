import re
import tracemalloc

import numpy as np
import pytest

import leastwise as lw
from leastwise.inference.ols import OLSParts
from tests.support import AB, ROOT, y

FOR_OTHER_CODE = {"describe", "render", "columns"}
SELF_EXPLAINING = {
    "formula", "response", "overall", "error_method", "cov", "intercept", "has_intercept", "constant_term",
    "confounded", "is_held_out", "standardize", "mse",
}  # fmt: skip


def test_every_public_attribute_is_documented():
    pages = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md") if page.name != "architecture.md")
    documented = set(re.findall(r"[`.](\w+)", pages)) | SELF_EXPLAINING | FOR_OTHER_CODE
    fit = lw.ols(AB, y)
    results = (fit, lw.ridge(AB, y), lw.summarize(AB, y), fit.table(), fit.check(AB, y), lw.compare(fit, fit))
    public = {name for result in results for name in dir(result) if not name.startswith("_")}
    assert public <= documented
    assert public.isdisjoint({"layout", "counts", "error", "grams", "ridge", "robust", "held_out"})


def test_an_error_inside_a_property_is_not_taken_for_a_missing_attribute(monkeypatch):
    monkeypatch.setattr(OLSParts, "se", property(lambda parts: parts.misspelt))
    with pytest.raises(AttributeError, match="misspelt"):
        _ = lw.ols(AB, y).se


def test_a_name_from_another_library_gets_a_hint():
    with pytest.raises(AttributeError, match="Use coef"):
        _ = lw.ols(AB, y).params
    with pytest.raises(AttributeError, match="ridge is biased"):
        _ = lw.ridge(AB, y).se


def test_influence_keeps_no_blocks_of_dummies():
    rows = 60_000
    levels = 400
    data = {"g": np.arange(rows) % levels, "y": np.random.default_rng(0).normal(size=rows)}
    fit = lw.ols("y ~ factor(g)", data)
    fit.influence(data)  # so that compiling is not measured
    tracemalloc.start()
    try:
        leverage = fit.influence(data)["leverage"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.allclose(leverage, levels / rows)
    assert peak < rows * levels * np.dtype(np.float32).itemsize
