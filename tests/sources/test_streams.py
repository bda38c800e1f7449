import gc
import io
import itertools
import os
import sys
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import leastwise as lw
from leastwise import progress
from leastwise.passes.dataset import CodedDataset
from leastwise.sources.text.reader import TextReader
from tests.support import close, mixed_frame, sample

FRAME = mixed_frame(600).sort_values("g", ascending=False, ignore_index=True)  # the baseline comes last
FORMULA = "y ~ x * g + poly(z, 2)"


def reader(frame=FRAME):
    return pa.table(frame).to_reader(37)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "parquet", "lazy"])
def test_streams_equal_memory(kind, tmp_path, request):
    def figures(data):
        fit, ridge = lw.ols(FORMULA, data, cov="HC3", weights="w"), lw.ridge(FORMULA, data)
        clustered = lw.ols(FORMULA, data, cluster="fold")
        return [
            *fit.coef,
            *fit.se,
            *ridge.cv["mse"],
            *clustered.se,
            fit.score(data),
            *fit.predict(data),
            *(f.value for f in fit.check(data)),
        ]

    right = figures(FRAME)
    request.getfixturevalue("small_batches")
    FRAME.to_csv(tmp_path / "csv", index=False)
    FRAME.to_parquet(tmp_path / "parquet", row_group_size=70)
    close(figures(pl.scan_parquet(tmp_path / "parquet") if kind == "lazy" else tmp_path / kind), right, 1e-10)


def test_a_one_shot_stream_gives_what_one_pass_can(small_batches):
    close(lw.ols("y ~ x * g", reader()).se, lw.ols("y ~ x * g", FRAME).se, 1e-12)
    close(lw.ridge("y ~ x * g", reader()).cv["mse"], lw.ridge("y ~ x * g", FRAME).cv["mse"], 1e-11)
    close(lw.ols("y ~ x", FRAME).predict(reader()), lw.ols("y ~ x", FRAME).predict(FRAME), 0)
    close(lw.ols("y ~ x", reader(), weights=FRAME.w.to_numpy()).se, lw.ols("y ~ x", FRAME, weights="w").se)


@pytest.mark.slow
@pytest.mark.parametrize("n", [30, 2000])
def test_a_one_shot_stream_of_many_columns(n, small_batches):
    X, y = sample(n, 101)
    table = pa.table({f"x{k}": column for k, column in enumerate(X.T)} | {"y": y})
    close(lw.ridge("y ~ .", table.to_reader(20), cv=3).coef, lw.ridge(X, y, cv=3).coef, 1e-8)


def test_a_one_shot_stream_refuses_the_rest_by_name_and_unread():
    stream = reader()
    for call, name in (
        (lambda: lw.ols("y ~ x", stream, cov="HC1"), "HC1"),
        (lambda: lw.ridge("y ~ x", stream, cv="loo"), "loo"),
        (lambda: lw.ols("y ~ poly(x, 2)", stream), r"poly\(x, 2\)"),
    ):
        with pytest.raises(lw.LeastwiseError, match=f"{name}.*only once"):
            call()
    assert lw.ols("y ~ x", stream).n == 600


@pytest.mark.slow
@pytest.mark.parametrize("change", [partial(os.truncate, length=100), partial(os.utime, ns=(0, 0)), os.remove])
@pytest.mark.parametrize("options", [{}, {"where": "x > 0"}, {"by": "g"}])
def test_a_file_that_changes_during_a_pass_gives_one_message(options, change, write, monkeypatch, small_batches):
    path, read, calls, ignored = write(FRAME.to_csv()), TextReader._batch, itertools.count(), []

    def with_a_change(*arguments):
        if next(calls) == 2:
            change(path)
        return read(*arguments)

    monkeypatch.setattr(TextReader, "_batch", with_a_change)
    monkeypatch.setattr(sys, "unraisablehook", ignored.append)
    with pytest.raises(lw.LeastwiseError, match="changed while|No such file"):
        lw.ols("y ~ x", path, **options)
    gc.collect()
    assert ignored == []


def test_a_file_that_changes_between_passes(write, monkeypatch):
    path, reduce = write(FRAME.to_csv()), CodedDataset.reduce

    def after_a_change(rows, compute):
        path.write_text(FRAME[::-1].to_csv())
        os.utime(path, ns=(0, 0))
        return reduce(rows, compute)

    monkeypatch.setattr(CodedDataset, "reduce", after_a_change)
    with pytest.raises(lw.LeastwiseError, match="changed while"):
        lw.ols("y ~ x", path, cov="HC1")


def test_summaries_add_save_and_fit(tmp_path):
    parts = [
        lw.summarize("y ~ x * g + h", FRAME[span], weights="w", folds="fold")
        for span in (slice(3), slice(3, 3), slice(3, 250), slice(250, None))
    ]
    sum(parts[:3]).save(tmp_path / "yesterday.json")
    both = lw.load(tmp_path / "yesterday.json") + parts[3]
    fit, right = lw.ols(both), lw.ols("y ~ x * g + h", FRAME, weights="w")
    assert fit.terms == right.terms
    close([fit.coef, fit.se], [right.coef, right.se], 1e-14)
    close(lw.ridge(both).cv["mse"], lw.ridge("y ~ x * g + h", FRAME, weights="w", folds="fold").cv["mse"], 1e-12)


def test_a_summary_without_folds_tunes_by_gcv_and_refuses_what_needs_rows():
    summary = lw.summarize("y ~ x + z", FRAME)
    close(lw.ridge(summary).cv["mse"], lw.ridge("y ~ x + z", FRAME, cv="gcv").cv["mse"])
    assert "GCV" in str(lw.ridge(summary))
    with pytest.raises(lw.LeastwiseError, match="holds none"):
        lw.ols(summary, cov="HC1")


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ z", {}), ("z ~ x", {}), ("y ~ x - 1", {}), ("y ~ x", {"weights": "w"}), ("y ~ x", {"cv": 3})],
)
def test_summaries_of_different_models_refuse_to_add(formula, options):
    assert (lw.summarize("y~x", FRAME) + lw.summarize("y ~ x", FRAME)).n == 1200
    with pytest.raises(lw.LeastwiseError, match="different models"):
        lw.summarize("y ~ x", FRAME) + lw.summarize(formula, FRAME, **options)


def test_an_array_of_weights_must_match_the_file(write):
    for length in (599, 601):
        with pytest.raises(lw.LeastwiseError, match=f"{length} rows and the other data 600"):
            lw.ols("y ~ x", write(FRAME.to_csv()), weights=np.ones(length))


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_only_in_a_terminal(terminal, write, monkeypatch, small_batches):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "PATIENCE", 0)
    assert lw.ols("y ~ x", write(FRAME.to_csv())).n == 600
    assert ("Reading" in stream.getvalue()) if terminal else not stream.getvalue()
