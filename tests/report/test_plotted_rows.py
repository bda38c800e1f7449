"""Which rows the plots draw, and how plots, checks, tables and messages number them."""

import numpy as np
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import leastwise as lw
from tests.support import close, mixed_frame

pytestmark = pytest.mark.slow

TRAIN, TEST = mixed_frame(200), mixed_frame(80, seed=1)


def drawn(plot, *arguments):
    return plot(*arguments, ax=Figure().subplots())


def points(plot, *arguments):
    return np.asarray(drawn(plot, *arguments).collections[0].get_offsets())


@pytest.mark.parametrize(
    "fitted",
    [
        lambda: lw.ols("y ~ x + offset(z) | g", TRAIN, weights=TRAIN.w.to_numpy()),
        lambda: lw.lasso("y ~ x + g + h", TRAIN, alpha=0.3, where="z > 5"),
    ],
)
def test_test_rows_are_drawn(fitted, small_batches):
    fit = fitted()
    close(points(lw.plots.observed, fit, TEST), np.column_stack([fit.predict(TEST), TEST.y]))
    close(points(lw.plots.residuals, fit, TEST)[:, 1], TEST.y - fit.predict(TEST))


def test_the_training_data_shows_the_rows_that_were_fitted():
    fit = lw.ols("y ~ x", TRAIN, where="z > 5")
    assert len(points(lw.plots.observed, fit, TRAIN)) == fit.n


def test_a_stream_of_many_rows_shows_a_sample_and_the_extremes():
    fit = lw.ols("y ~ x + g", TRAIN)
    many = mixed_frame(20_000, seed=2)
    many.loc[12_345, "y"] += 100
    many.loc[7, "g"] = "new"
    with pytest.warns(lw.LeastwiseWarning, match="row 7 .* left out of the plot"):
        ax = drawn(lw.plots.residuals, fit, pa.Table.from_pandas(many).to_reader(3000))
    assert 3000 < len(ax.collections[0].get_offsets()) <= 3100
    assert ax.texts[0].get_text() == "row 12345"
    assert "19,999 rows" in ax.get_title("right")
    with pytest.raises(lw.LeastwiseError, match="no rows to plot"):
        drawn(lw.plots.observed, fit, TEST[:0])


@pytest.mark.parametrize(("suffix", "place"), [("", "row 14"), ("parquet", "row 14"), ("csv", "line 6 of")])
def test_one_row_has_one_number(suffix, place, tmp_path):
    frame = TRAIN[:20][["x", "z", "y"]].copy()
    frame.loc[2, "x"] = np.nan
    frame.loc[14, ["x", "z", "y"]] = [9.0, 0.0, 500.0]
    data = frame
    if suffix:
        data = [tmp_path / f"{name}.{suffix}" for name in "ab"]
        for path, part in zip(data, (frame[:10], frame[10:]), strict=True):
            getattr(part, f"to_{suffix}")(path, index=False)
    fit = lw.ols("y ~ x", data)
    influence = fit.influence(data)
    assert influence["row"][influence["residual"].argmax()] == 14
    assert place in fit.check(data)["influential rows"].message
    assert drawn(lw.plots.residuals, fit, data).texts[0].get_text().startswith(place)
    assert "at row 14." in " ".join(str(fit.explain(data)).split())
    with pytest.raises(lw.LeastwiseError, match=place + (".* through all the files" if suffix == "parquet" else "")):
        lw.ols("y ~ log(z)", data)
