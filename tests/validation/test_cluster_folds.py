"""Folds follow what the fit was told of the rows: they hold out whole clusters, or go forward in time."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.batches import batches_of
from tests.support import close, naive_cv

PREDICTORS = [f"x{k}" for k in range(15)]
FORMULA = f"y ~ {' + '.join(PREDICTORS)}"


def clustered(count, seed):
    """The predictors vary only between the clusters."""
    random = np.random.default_rng(seed)
    g = random.permutation(count * 20) % count
    frame = pd.DataFrame(random.normal(size=(count, 15))[g], columns=PREDICTORS).assign(g=g)
    return frame.assign(y=frame.x0 + 2 * random.normal(size=count)[g] + random.normal(size=len(g)))


FRAME = clustered(40, 0)


def test_leaving_one_out_leaves_out_a_cluster():
    fit = lw.ols(FORMULA, FRAME, cluster="g", cv="loo")
    close(fit.mse, naive_cv(FRAME[PREDICTORS].to_numpy(), FRAME.y.to_numpy(), FRAME.g.to_numpy(), [0.0])[0])


@pytest.mark.slow
@pytest.mark.parametrize("cells", [2**21, 2**10])
@pytest.mark.parametrize("cluster", ["g", FRAME.g.to_numpy()])
def test_no_prediction_has_seen_its_own_cluster(cluster, cells, tmp_path):
    given = {} if isinstance(cluster, str) else {"cluster": cluster}
    moved = FRAME.assign(y=FRAME.y + 100 * (FRAME.g == 7))
    with batches_of(cells):
        lw.ols(FORMULA, FRAME, cluster=cluster, cv=10).save(tmp_path / "fit.json")
        fit = lw.load(tmp_path / "fit.json")
        predictions = fit.held_out_predictions(FRAME, **given)
        others = lw.ols(FORMULA, moved, cluster=cluster, cv=10).held_out_predictions(moved, **given)
    close(np.mean((FRAME.y - predictions) ** 2), fit.mse)
    is_unmoved = np.isclose(predictions, others)
    assert 7 in set(FRAME.g[is_unmoved])
    assert is_unmoved.sum() == 4 * 20


@pytest.mark.slow
def test_the_error_is_that_of_new_clusters():
    ratios = []
    for seed in range(20):
        fit = lw.ols(FORMULA, clustered(40, seed), cluster="g", cv=10)
        ratios.append(fit.mse / fit.errors(clustered(400, 100 + seed)).rmse ** 2)
    assert 0.9 < np.mean(ratios) < 1.3  # by rows it would be 0.4


def test_the_order_of_the_rows_does_not_change_the_folds():
    close(*(lw.ols(FORMULA, frame, cluster="g", cv=5).mse for frame in (FRAME, FRAME[::-1])))


def test_with_fewer_clusters_than_folds_each_is_a_fold():
    fit = lw.ols(FORMULA, FRAME, cluster="g", cv=50)
    close(fit.mse, lw.ols(FORMULA, FRAME, cluster="g", cv="loo").mse)
    assert "50" not in fit.error_method


@pytest.mark.parametrize("call", [lw.ols, lw.ridge, lw.lasso])
def test_time_alone_makes_the_folds_go_forward(call):
    fit = call("y ~ x0 + x1", FRAME, time="g")
    assert fit.mse == call("y ~ x0 + x1", FRAME, time="g", cv="forward").mse
    assert np.isnan(fit.held_out_predictions(FRAME)[FRAME.g == 0]).all()
