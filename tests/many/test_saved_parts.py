"""A file whose checksum is right but whose parts contradict each other is refused on loading, not in use."""

import json

import numpy as np
import pytest

import leastwise as lw
from tests.support import rewrite_saved

RANDOM = np.random.default_rng(0)
DATA = {"y": RANDOM.normal(size=40), "x": RANDOM.normal(size=40), "g": np.arange(40) % 4}
X, Y = RANDOM.normal(size=(40, 3)), RANDOM.normal(size=(40, 9))
RESULTS = {
    "groups": lambda: lw.ols("y ~ x", DATA, by="g"),
    "responses": lambda: lw.ridge(X, Y, alpha=1),
    "ridge": lambda: lw.ridge("y ~ x", DATA, alpha=1),
}


def saved(result, path):
    result.save(path)
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("result", "change"),
    [
        ("groups", lambda content, _: content.update(kind="RidgeFit")),
        ("groups", lambda content, absorbed: content["runs"][0]["groups"].update(layout=absorbed)),
        ("responses", lambda content, _: content.update(kind="LassoFit")),
        ("responses", lambda content, _: content.update(kind="OLSFit")),
        ("responses", lambda content, _: content.update(responses=content["responses"][::-1])),
        ("responses", lambda content, _: content["runs"][0]["responses"].update(inputs={})),
        ("ridge", lambda content, absorbed: content.update(layout=absorbed)),
    ],
)
def test_parts_that_do_not_belong_together(result, change, tmp_path):
    path = tmp_path / "saved.json"
    absorbed = saved(lw.ols("y ~ x | g", DATA), path)["content"]["layout"]
    file = saved(RESULTS[result](), path)
    lw.load(path)
    change(file["content"], absorbed)
    rewrite_saved(path, file)
    with pytest.raises(lw.LeastwiseError, match="is damaged"):
        lw.load(path)
