"""RidgeCV under scikit-learn's splitters, against its own Ridge refitted on each split."""

import pickle

import numpy as np
import pytest
from sklearn import config_context, linear_model
from sklearn import model_selection as selection
from sklearn.pipeline import make_pipeline

from leastwise import LeastwiseError
from leastwise.sklearn import RidgeCV
from tests.support import close, sample

ALPHAS = [0.01, 10.0, 1000.0]
X, y = sample(120, 6, noise=3.0)[:2]
GROUPS = np.arange(120) // 7


def pooled_errors(splits, y=y):
    def squares(alpha, train, test):
        return (y[test] - linear_model.Ridge(alpha).fit(X[train], y[train]).predict(X[test])) ** 2

    return np.array([np.concatenate([squares(alpha, *split) for split in splits]).mean() for alpha in ALPHAS])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("splitter", "groups"),
    [
        (selection.TimeSeriesSplit(4, gap=3), None),
        (selection.RepeatedKFold(n_splits=4, n_repeats=3, random_state=1), None),
        (selection.ShuffleSplit(5, random_state=1), None),
        (selection.PredefinedSplit(np.where(np.arange(120) < 90, -1, 0)), None),
        (selection.GroupKFold(4), GROUPS),
        (selection.GroupShuffleSplit(3, random_state=1), GROUPS),
        (selection.LeaveOneGroupOut(), GROUPS),
    ],
)
def test_any_splitter_or_its_splits(splitter, groups):
    splits = list(splitter.split(X, y, groups))
    expected = pooled_errors(splits)
    for model in (
        RidgeCV(ALPHAS, cv=splitter).fit(X, y, groups=groups),
        RidgeCV(ALPHAS, cv=splits).fit(X, y),
        RidgeCV(ALPHAS, cv=iter(splits)).fit(X, y),
    ):
        close(model.result_.cv["mse"], expected)
        assert model.alpha_ == ALPHAS[expected.argmin()]
        close(model.coef_, linear_model.Ridge(model.alpha_).fit(X, y).coef_)


def test_every_target_meets_the_same_splits():
    Y = np.column_stack([y, y[::-1]])
    splitter = selection.TimeSeriesSplit()
    model = RidgeCV(ALPHAS, cv=splitter, alpha_per_target=True).fit(X, Y)
    close(-model.best_score_, [pooled_errors(list(splitter.split(X)), target).min() for target in Y.T])


def test_groups_are_routed_through_a_pipeline_and_never_ignored():
    with config_context(enable_metadata_routing=True):
        model = RidgeCV(ALPHAS, cv=selection.GroupKFold(4)).set_fit_request(groups=True)
        make_pipeline(model).fit(X, y, groups=GROUPS)
    close(model.result_.cv["mse"], pooled_errors(list(selection.GroupKFold(4).split(X, y, GROUPS))))
    with pytest.raises(LeastwiseError, match="would ignore groups"):
        RidgeCV(cv=5).fit(X, y, groups=GROUPS)


def test_random_state_is_read_as_scikit_learn_reads_it():
    def score(state):
        return RidgeCV(ALPHAS, cv=5, random_state=state).fit(X, y).best_score_

    assert score(3) == score(3) != score(4)
    assert score(np.random.RandomState(0)) == score(np.random.RandomState(0))
    assert score(None) != score(None)
    assert RidgeCV(ALPHAS, cv=5, random_state=None).partial_fit(X, y).partial_fit(X, y).result_.n == 240


def test_leave_one_out_of_more_rows_than_there_may_be_folds():
    many_X, many_y = sample(1200, 3)[:2]
    model = RidgeCV(ALPHAS, cv=selection.LeaveOneOut()).fit(many_X, many_y)
    close(model.best_score_, linear_model.RidgeCV(ALPHAS).fit(many_X, many_y).best_score_)


def test_the_result_keeps_no_splits():
    many_X, many_y = sample(20_000, 3)[:2]
    model = RidgeCV(ALPHAS, cv=selection.ShuffleSplit(random_state=0)).fit(many_X, many_y)
    assert len(pickle.dumps(model)) < 50_000
