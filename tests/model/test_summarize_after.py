import numpy as np
import pyarrow as pa
import pytest

import leastwise as lw
from tests.support import close, mixed_frame

FRAME = mixed_frame(300)
FIRST, REST = FRAME[:120], FRAME[120:]


@pytest.mark.parametrize("folds", [{"cv": 4, "seed": 7}, {"folds": "fold"}])
def test_the_folds_carry_on(folds):
    summary = lw.summarize("y ~ x + g", REST, after=lw.summarize("y ~ x + g", FIRST, **folds))
    close(lw.ridge(summary).cv["mse"], lw.ridge("y ~ x + g", FRAME, **folds).cv["mse"])


def test_an_array_of_folds_must_be_given_again():
    first = lw.summarize("y ~ x", FIRST, folds=FIRST.fold.to_numpy())
    with pytest.raises(lw.LeastwiseError, match="Give folds="):
        lw.summarize("y ~ x", REST, after=first)


@pytest.mark.parametrize("is_saved", [False, True])
def test_terms_keep_what_they_learnt_so_a_stream_will_do(is_saved, tmp_path):
    formula = "scale(y) ~ ns(x, df = 2) + cut(z, 2) + poly(w, 2) + scale(fold):g"
    first = lw.summarize(formula, FIRST)
    if is_saved:
        first.save(tmp_path / "first.json")
        first = lw.load(tmp_path / "first.json")
    rest = REST[REST.z.between(FIRST.z.min(), FIRST.z.max())]
    fit = lw.ols(lw.summarize(formula, pa.Table.from_pandas(rest).to_reader(), after=first))

    low, knot, high, middle = *np.quantile(FIRST.x, [0, 0.5, 1]), (FIRST.z.min() + FIRST.z.max()) / 2
    by_hand = (
        f"I((y - {FIRST.y.mean()}) / {FIRST.y.std()}) ~ ns(x, knots = {knot}, Boundary.knots = c({low}, {high}))"
        f" + I(z > {middle}) + w + I(w^2) + I(fold - {FIRST.fold.mean()}):g"
    )
    both = FRAME.loc[[*FIRST.index, *rest.index]]
    close(fit.predict(both), lw.ols(by_hand, both).predict(both), atol=1e-11)


def test_another_model_is_still_refused():
    with pytest.raises(lw.LeastwiseError, match="differ in their terms"):
        lw.summarize("y ~ poly(x, 3)", REST, after=lw.summarize("y ~ poly(x, 2)", FIRST))


def test_summaries_of_days_that_list_the_same_shops_do_not_hold_out_whole_shops():
    random = np.random.default_rng(0)
    days = [{"shop": list("abcde"), "y": 10 * np.arange(5) + random.normal(size=5)} for _ in range(60)]
    fit = lw.ridge(sum(lw.summarize("y ~ factor(shop)", day, cv=10) for day in days))
    assert fit.error_method == "10-fold cross-validation"
    assert 0.8 < fit.mse < 1.3  # the noise has variance 1, and a new shop would miss by 10 or more
