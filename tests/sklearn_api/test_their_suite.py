"""scikit-learn's own tests, as installed, on our estimators. With `-s` this prints the counts."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import sklearn

ROOT = Path(__file__).parents[2]
LISTED_FOR = "1.9."  # the version whose failures are all listed below

# The tests with a case that fails, under the row of docs/scikit-learn.md that says why.
FAILURES = {
    "Solvers": """
        check_input_false elasticnet_precompute_incorrect_gram enet_coordinate_descent_raises_convergence
        enet_copy_X_False_check_input_False inplace_data_preprocessing lassoCV_does_not_set_precompute
        lasso_alpha_warning lasso_dual_gap lbfgs_solver_error n_iter overridden_gram_matrix
        regularization_limits_ridge_gcv ridge_fit_intercept_sparse_error ridge_fit_intercept_sparse_sag
        ridge_positive_error_test ridge_regression sparse_enet_coordinate_descent sparse_input_convergence_warning
        step_size_alpha_error warm_start_convergence warm_start_convergence_with_regularizer_decrement
    """,
    "Precision": """
        1d_multioutput_enet_and_multitask_enet_cv 1d_multioutput_lasso_and_multitask_lasso_cv dtype_match
        dtype_match_cholesky enet_float_precision ridge_cv_multioutput_sample_weight
    """,
    "The default grid": "dense_sparse enet_cv_sample_weight_correctness",
    "A number for `cv`": "enet_path lasso_cv",
    "The choice of alpha": "ridgecv_sample_weight",
    "Errors": """
        cv_estimators_reject_params_with_no_routing_enabled lassocv_alphas_validation ridge_individual_penalties
        ridgecv_alphas_validation ridgecv_store_cv_results
    """,
    "What is allowed": """
        enet_l1_ratio enet_nonfinite_params multioutput_enetcv_error raises_value_error_if_positive_and_sparse
        raises_value_error_if_sample_weights_greater_than_1d ridge_cv_individual_penalties ridgecv_alphas_zero
    """,
}
REASONS = {f"test_{name}": reason for reason, names in FAILURES.items() for name in names.split()}


def test_each_reason_is_in_the_manual():
    page = (ROOT / "docs" / "scikit-learn.md").read_text(encoding="utf-8")
    assert [reason for reason in FAILURES if f"\n| {reason} |" not in page] == []


@pytest.mark.slow
def test_four_in_five_pass_and_the_rest_are_explained(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "tests.sklearn_api.swap"]
    command += ["-p", "no:cacheprovider", "--outcomes=outcomes.json", "--pyargs", "sklearn.linear_model.tests"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "SKLEARN_"))}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "src"), str(ROOT)])
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
    assert run.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), run.stdout[-3000:] + run.stderr
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    counts = Counter(outcome for outcome, _ in outcomes.values())
    reasons = {
        test: REASONS.get(re.match(r"\w+", test)[0]) for test, (outcome, _) in outcomes.items() if outcome == "failed"
    }
    print(f"scikit-learn {sklearn.__version__}: of {len(outcomes)}, {dict(counts)}", dict(Counter(reasons.values())))
    assert len(outcomes) > 500
    assert counts["passed"] >= 0.8 * len(outcomes)
    if sklearn.__version__.startswith(LISTED_FOR):
        assert {test: outcomes[test][1] for test, reason in reasons.items() if reason is None} == {}
