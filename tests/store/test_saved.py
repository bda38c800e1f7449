import contextlib
import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.design.spec import spec_of
from leastwise.design.terms.factor import FactorTerm
from leastwise.store.files import checksum
from tests.support import PENGUINS, ROOT, close, mixed_frame, sample

FIXTURES = ROOT / "tests" / "fixtures"
FRAME = mixed_frame(70)
WIDE = sample(12, 104)
FITS = {
    "ols": lambda: (lw.ols("log(y) ~ poly(x, 3) + scale(z) * g + I(2 * scale(z))", FRAME, weights="w"), FRAME),
    "robust": lambda: (lw.ols("y ~ x + h", FRAME, cluster="fold"), FRAME),
    "arrays": lambda: (lw.ols(*sample(2000, 205)), sample(9, 205)[0]),
    "ridge": lambda: (lw.ridge("y ~ x + g", FRAME, rule="1se"), FRAME),
    "wide": lambda: (lw.ridge(*WIDE, alpha=[1, 10]), WIDE[0]),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FITS)
def test_a_loaded_model_is_the_same_bit_for_bit(kind, tmp_path):
    fit, new = FITS[kind]()
    fit.save(tmp_path / "m.json")
    loaded = lw.load(tmp_path / "m.json")
    assert (loaded.to_dict(), str(loaded)) == (fit.to_dict(), str(fit))
    assert np.asarray(loaded.interval(new)).tobytes() == np.asarray(fit.interval(new)).tobytes()


def test_size_does_not_grow_with_the_rows(tmp_path):
    for n in (5_000, 500_000):
        lw.ridge(*sample(n, 3)).save(tmp_path / f"{n}.json")
    assert (tmp_path / "500000.json").stat().st_size < 1.1 * (tmp_path / "5000.json").stat().st_size < 20_000


@pytest.mark.parametrize("name", ["ols", "ridge", "wide", "summary"])
def test_version_1_files_open(name):
    """These files are never regenerated: every later version must read them."""
    folder = ROOT / "tests" / "fixtures"
    loaded, right = lw.load(folder / f"v1-{name}.json"), json.loads((folder / "v1-answers.json").read_text())[name]
    fit = lw.ols(loaded) if name == "summary" else loaded
    close(fit.interval(right["new"]), right["interval"], 1e-12)
    close(fit.coef, right["coef"], 1e-14)
    if name == "ols":
        close(fit.se, lw.ols(fit.formula, PENGUINS, cov="HC3").se, 1e-12)


def rewritten(path, envelope):
    path.write_text(json.dumps(envelope | {"sha256": checksum(envelope["content"])}))
    return path


def test_damaged_foreign_and_newer_files(tmp_path, write):
    lw.ols("y ~ x", FRAME).save(tmp_path / "m.json")
    text = (tmp_path / "m.json").read_text()
    for content, message in (
        (text[:900], "damaged"),
        (text.replace('"n":70', '"n":71'), "damaged.*checksum"),
        (text.replace('"version":3', '"version":4'), "newer.*Upgrade"),
        ('{"a": 1}', "not a leastwise model"),
        ("y,x\n1,2\n", "not a leastwise model"),
        ('{"a":' + "[" * 100_000, "not a leastwise model"),
    ):
        with pytest.raises(lw.LeastwiseError, match=message):
            lw.load(write(content))
    with pytest.raises(lw.LeastwiseError, match="Cannot read"):
        lw.load(tmp_path / "none.json")


def test_a_file_that_another_json_tool_rewrote_still_opens(tmp_path, write):
    fit = lw.ols("y ~ x + g", FRAME)
    fit.save(tmp_path / "m.json")
    text = json.dumps(json.loads((tmp_path / "m.json").read_text()), indent=1, sort_keys=True).replace(" 1.0,", " 1,")
    close(lw.load(write(text, encoding="utf-8-sig")).interval(FRAME), fit.interval(FRAME), 0)


def test_code_in_a_saved_file_does_not_run(tmp_path):
    old = json.loads((FIXTURES / "v1-ols.json").read_text())
    old["content"]["design"]["formula"] = f"y ~ I(open('{tmp_path / 'ran'}', 'w'))"
    with pytest.raises(lw.LeastwiseError, match="no function 'open'"):
        lw.load(rewritten(tmp_path / "m.json", old))
    new = envelope_of(lw.ols("y ~ log(z)", FRAME), tmp_path)
    new["content"]["layout"]["variables"][0]["expression"]["function"] = "open"
    with pytest.raises(lw.LeastwiseError, match="damaged.*'open'"):
        lw.load(rewritten(tmp_path / "m.json", new))
    assert not (tmp_path / "ran").exists()


def envelope_of(result, folder):
    result.save(folder / "m.json")
    return json.loads((folder / "m.json").read_text())


def use_everything(loaded, new):
    fit = lw.ols(loaded) if isinstance(loaded, lw.Summary) else loaded
    assert str(fit)
    assert str(fit.table())
    assert fit.to_dict()
    if isinstance(fit, lw.RidgeFit):
        assert str(fit.path)
    assert len(fit.interval(new)) == 2


@pytest.mark.slow
@settings(max_examples=800)
@given(
    st.sampled_from(["ols", "ridge", "wide", "summary"]),
    st.sampled_from([1, 2]),
    st.randoms(use_true_random=False),
    st.sampled_from([None, 0, -1, 3, 0.0, 1e308, 10**400, "nan", "inf", "x", True, [], [0], {}, "delete"]),
)
def test_any_edit_gives_a_result_or_a_clear_error(tmp_path, name, version, random, value):
    source = FIXTURES / f"v1-{name}.json"
    envelope = json.loads(source.read_text()) if version == 1 else envelope_of(lw.load(source), tmp_path)
    parent, key = envelope, "content"
    while isinstance(parent[key], dict | list) and parent[key] and (parent is envelope or random.random() < 0.9):
        parent = parent[key]
        key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    if value == "delete":
        parent.pop(key)
    else:
        parent[key] = value
    new = json.loads((FIXTURES / "v1-answers.json").read_text())[name]["new"]
    with contextlib.suppress(lw.LeastwiseError), warnings.catch_warnings(action="ignore"):
        use_everything(lw.load(rewritten(tmp_path / "m.json", envelope)), new)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("ridge", "curve", "se"), {"shape": [1], "values": [0.5]}),
        (("ridge", "curve", "gap_se"), {"shape": [0], "values": []}),
        (("ridge", "ols"), {"shape": [1], "values": [0.5]}),
        (("ridge", "penalty", "unpenalized"), [999]),
        (("design", "weights"), 3),
        (("design", "weights"), ""),
    ],
)
def test_parts_that_do_not_fit_are_refused_at_load(tmp_path, path, value):
    envelope = json.loads((FIXTURES / "v1-ridge.json").read_text())
    parent = envelope["content"]
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    with pytest.raises(lw.LeastwiseError, match="is damaged"):
        lw.load(rewritten(tmp_path / "m.json", envelope))


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_model_does_not_depend_on_todays_coding(tmp_path, monkeypatch, version):
    path = FIXTURES / "v1-ols.json"
    new = json.loads((FIXTURES / "v1-answers.json").read_text())["ols"]["new"]
    before = lw.load(path)
    right = (before.terms, before.predict(new).tolist())
    if version == 2:
        before.save(path := tmp_path / "m.json")
        spec_of.cache_clear()
        monkeypatch.setattr("leastwise.design.spec.parse", None)
    monkeypatch.setattr(FactorTerm, "without_baseline", lambda self: replace(self, coded=self.levels[:-1]))
    after = lw.load(path)
    assert (after.terms, after.predict(new).tolist()) == right


def test_a_summary_of_no_rows_is_saved_too(tmp_path):
    formula = "y ~ x + factor(fold) + g"
    lw.summarize(formula, FRAME.assign(x=np.nan)).save(tmp_path / "m.json")
    fit = lw.ols(lw.load(tmp_path / "m.json") + lw.summarize(formula, FRAME))
    close(fit.coef, lw.ols(formula, FRAME).coef, 1e-13)
    assert fit.n_dropped == len(FRAME)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.json").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(lw.LeastwiseError, match="No space left"):
        lw.ols("y ~ x", FRAME).save(tmp_path / "m.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_names_that_came_from_an_array_are_saved(tmp_path):
    formula, weights, cluster, by = np.array(["y ~ z + x - 0", "w", "fold", "h"])
    for options in ({}, {"by": by}):
        fit = lw.ols(formula, mixed_frame(60), weights=weights, cluster=cluster, **options)
        fit.save(tmp_path / "fit.json")
        assert str(lw.load(tmp_path / "fit.json")) == str(fit)
