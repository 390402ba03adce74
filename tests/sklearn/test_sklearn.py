"""The estimators, against scikit-learn's estimator checks and its own MLPs."""

import copy
import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model, metrics, neural_network
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import minigrad as mg
from minigrad import datasets, optim
from minigrad.compiler import Tracer
from minigrad.optim.registry import METHODS
from minigrad.sklearn import MLPClassifier, MLPRegressor, stochastic

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Got `batch_size` less than 1"
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(70, 4))
Z = X @ RNG.normal(size=(4, 3))
WEIGHTS = RNG.uniform(0.5, 3, 70)
LABELS = np.array(["c", "a", "b"])[Z.argmax(1)]
TASKS = {
    "multiclass": (MLPClassifier, LABELS, {}),
    "binary": (MLPClassifier, np.where(Z[:, 0] > 0, 7, -2), {}),
    "multilabel": (MLPClassifier, (Z > 0).astype(int), {}),
    "regression": (MLPRegressor, Z[:, 0], {}),
    "multi-output": (MLPRegressor, Z, {}),
    "poisson": (MLPRegressor, RNG.poisson(np.exp(Z[:, :2] / 3)), {"loss": "poisson"}),
}
# Weights over several orders of magnitude, with zeros, so that the batches' sums differ.
SKEWED_WEIGHTS = RNG.lognormal(0, 2, 70) * (np.arange(70) % 5 > 0)
# Without shuffling, both libraries take the same steps.
OPTIONS = {
    "hidden_layer_sizes": (6, 5), "shuffle": False, "random_state": 0, "learning_rate_init": 0.01,
    "batch_size": 32, "max_iter": 8,
}  # fmt: skip


def create_estimators(task, **options):
    """Return minigrad's estimator, scikit-learn's with the same arguments, and the target."""
    estimator_class, y, task_options = TASKS[task]
    reference_class = getattr(neural_network, estimator_class.__name__)
    options = OPTIONS | task_options | options
    return estimator_class(**options), reference_class(**options), y


def assert_same_weights(actual, expected, atol=1e-9):
    for a, b in zip(
        actual.coefs_ + actual.intercepts_, expected.coefs_ + expected.intercepts_, strict=True
    ):
        np.testing.assert_allclose(a, b, rtol=0, atol=atol, strict=True)


def collect_fit_warnings(estimator, *data):
    """Fit, and return the category and the first three words of each warning."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        estimator.fit(*data)
    return [(warning.category, str(warning.message).split()[:3]) for warning in caught]


@pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])
def test_estimator_checks_pass(estimator_class):
    check_estimator(estimator_class(), on_skip=None)


@pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])
def test_constructor_signature_matches_sklearn(estimator_class):
    actual, expected = (
        [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]
        for cls in (estimator_class, getattr(neural_network, estimator_class.__name__))
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        (("poisson", (3,), "tanh"), {}),
        (("poisson",), {"hidden_layer_sizes": (3,), "activation": "tanh"}),
        (((3,), "tanh"), {"loss": "poisson"}),
    ],
)
def test_regressor_takes_loss_as_optional_first_argument(args, kwargs):
    expected = neural_network.MLPRegressor("poisson", (3,), "tanh").get_params()
    assert clone(MLPRegressor(*args, **kwargs)).get_params() == expected


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "options",
    [
        {"activation": "tanh", "beta_1": 0.8, "beta_2": 0.9, "epsilon": 1e-3},
        {"solver": "sgd"},
        {"solver": "sgd", "nesterovs_momentum": False, "learning_rate": "invscaling"},
        {"solver": "sgd", "momentum": 0, "activation": "logistic", "hidden_layer_sizes": 3},
    ],
)
def test_stochastic_fit_matches_sklearn(task, options):
    actual, expected, y = create_estimators(task, alpha=0.5, **options)
    assert_same_weights(actual.fit(X, y), expected.fit(X, y))
    for name in "n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_":
        assert getattr(actual, name) == getattr(expected, name)
    assert actual.score(X, y) == pytest.approx(expected.score(X, y))
    for method in "predict", "predict_proba", "predict_log_proba":
        if hasattr(expected, method):
            a, b = getattr(actual, method)(X), getattr(expected, method)(X)
            assert a.shape == b.shape
            assert np.allclose(a, b) if a.dtype.kind == "f" else np.array_equal(a, b)
    # The reported penalty is that of the weights at the end of the epoch, not at each step.
    np.testing.assert_allclose(actual.loss_curve_, expected.loss_curve_, rtol=0.02)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("learning_rate", ["constant", "adaptive"])
def test_loss_curve_and_stopping_epoch_match_sklearn(task, learning_rate):
    options = {"solver": "sgd", "tol": 0.02, "n_iter_no_change": 2, "max_iter": 200, "alpha": 0}
    actual, expected, y = create_estimators(task, learning_rate=learning_rate, **options)
    np.testing.assert_allclose(actual.fit(X, y).loss_curve_, expected.fit(X, y).loss_curve_)
    assert actual.n_iter_ == expected.n_iter_ < 200
    assert (actual.loss_, actual.best_loss_) == pytest.approx((expected.loss_, expected.best_loss_))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_sample_weight_is_normalized_per_batch(task, solver):
    actual, expected, y = create_estimators(task, solver=solver, alpha=0.5, batch_size=16)
    assert_same_weights(actual.fit(X, y, SKEWED_WEIGHTS), expected.fit(X, y, SKEWED_WEIGHTS))
    np.testing.assert_allclose(actual.loss_curve_, expected.loss_curve_)
    assert actual.t_ == expected.t_


@pytest.mark.parametrize("sample_weight", [None, SKEWED_WEIGHTS])
def test_stochastic_fit_is_compiled(sample_weight):
    assert MLPClassifier(**OPTIONS).fit(X, LABELS, sample_weight)._solver.trainer.history.compiled


@pytest.mark.parametrize("solver", ["adam", "sgd", "adamw"])
def test_weighted_fit_is_traced_once_for_each_batch_size(monkeypatch, solver):
    graphs, finish = [], Tracer.finish

    def count_finish(*args, **kwargs):
        graphs.append(finish(*args, **kwargs))
        return graphs[-1]

    monkeypatch.setattr(Tracer, "finish", count_finish)
    monkeypatch.setattr("minigrad.training.step_runner.MAX_SHORT_FIT_STEPS", 0)
    mlp = MLPClassifier(solver=solver, **OPTIONS).fit(X, LABELS, WEIGHTS)
    mlp.partial_fit(X, LABELS, SKEWED_WEIGHTS)
    assert len(graphs) == 2  # for the batches of 32 and of 6 rows


def test_partial_fit_follows_changes_of_alpha_and_sample_weight():
    actual, expected, y = create_estimators("regression", solver="sgd")
    for alpha, sample_weight in (1, WEIGHTS), (5, WEIGHTS), (5, None), (0.1, SKEWED_WEIGHTS):
        for mlp in actual, expected:
            mlp.set_params(alpha=alpha).partial_fit(X, y, sample_weight)
    assert_same_weights(actual, expected)


@pytest.mark.parametrize("task", ["multiclass", "poisson"])
def test_batch_of_zero_weights_contributes_nothing(task):
    actual, expected, y = create_estimators(task, solver="sgd", momentum=0, alpha=0.5)
    sample_weight = np.where(np.arange(70) < 32, 0, WEIGHTS)
    assert_same_weights(actual.fit(X, y, sample_weight), expected.fit(X[32:], y[32:], WEIGHTS[32:]))


def test_weighted_float32_fit_stays_float32():
    actual, expected, y = create_estimators("regression", solver="sgd", alpha=0.5)
    data = X.astype(np.float32), y.astype(np.float32), SKEWED_WEIGHTS
    assert_same_weights(actual.fit(*data), expected.fit(*data), atol=1e-5)


# With several outputs, scikit-learn's squared error is their mean but its gradient is that of their
# sum, so its line search stops before the minimum. Ridge regression is the reference there.
@pytest.mark.parametrize("sample_weight", [None, WEIGHTS])
def test_multi_output_lbfgs_matches_ridge(sample_weight):
    actual = MLPRegressor((), solver="lbfgs", alpha=5, tol=1e-7, random_state=0)
    actual.fit(X, Z, sample_weight)
    ridge = linear_model.Ridge(alpha=5).fit(X, Z, sample_weight)
    np.testing.assert_allclose(actual.coefs_[0], ridge.coef_.T, atol=1e-5)
    np.testing.assert_allclose(actual.intercepts_[0], ridge.intercept_, atol=1e-5)


@pytest.mark.parametrize("sample_weight", [None, SKEWED_WEIGHTS])
@pytest.mark.parametrize("task", [task for task in TASKS if task != "multi-output"])
def test_lbfgs_minimum_matches_sklearn(task, sample_weight):
    options = {"hidden_layer_sizes": (), "alpha": 2, "tol": 1e-7, "max_iter": 500}
    actual, expected, y = create_estimators(task, solver="lbfgs", **options)
    assert_same_weights(actual.fit(X, y, sample_weight), expected.fit(X, y, sample_weight), 2e-3)
    assert actual.loss_ == pytest.approx(expected.loss_, abs=1e-7)
    assert actual.n_iter_ < 100


def test_full_batch_solver_has_no_partial_fit():
    assert not hasattr(MLPClassifier(solver="lbfgs"), "partial_fit")


@pytest.mark.parametrize("task", TASKS)
def test_lbfgs_takes_no_step_if_initial_gradient_is_below_tol(task):
    actual, expected, y = create_estimators(task, solver="lbfgs", tol=100, alpha=0.5)
    assert collect_fit_warnings(actual, X, y) == collect_fit_warnings(expected, X, y) == []
    assert actual.n_iter_ == expected.n_iter_ == 0
    assert actual.loss_ == pytest.approx(expected.loss_)
    assert_same_weights(actual, expected, atol=0)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
@pytest.mark.parametrize("tol", [0.05, 0.02])
def test_lbfgs_stops_at_first_gradient_below_tol(task, tol):
    def is_below_tol(estimator):
        """Use scikit-learn's gradient: its warm start takes no step if that is below `tol`."""
        reference.coefs_, reference.intercepts_ = estimator.coefs_, estimator.intercepts_
        return reference.fit(X, y).n_iter_ == 0

    actual, reference, y = create_estimators(task, solver="lbfgs", tol=tol, max_iter=200)
    reference.set_params(warm_start=True, max_iter=1).fit(X, y)
    assert is_below_tol(actual.fit(X, y))
    assert not is_below_tol(actual.set_params(max_iter=actual.n_iter_ - 1).fit(X, y))


@pytest.mark.parametrize("task", ["multiclass", "binary", "regression"])
@pytest.mark.parametrize("max_fun", [1, 3, 15])
def test_lbfgs_stops_and_warns_after_max_fun_evaluations(task, max_fun):
    actual, expected, y = create_estimators(task, solver="lbfgs", max_fun=max_fun, max_iter=200)
    assert collect_fit_warnings(actual, X, y) == collect_fit_warnings(expected, X, y) != []
    assert max_fun / 2 <= actual.n_iter_ <= max_fun


@pytest.mark.parametrize("solver", ["lbfgs", "newton-cg"])
@pytest.mark.parametrize("load_data", [load_wine, load_breast_cancer])
@pytest.mark.parametrize("random_state", [1, 3])
def test_full_batch_fit_does_not_stop_early_on_unscaled_features(solver, load_data, random_state):
    data = load_data(return_X_y=True)
    mlp = MLPClassifier(30, solver=solver, random_state=random_state).fit(*data)
    assert mlp.score(*data) > 0.9


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({"solver": "lbfgs"}, Z),
        ({"solver": "sgd"}, Z),
        ({"batch_size": 71, "tol": 10, "n_iter_no_change": 1}, Z),
        ({"tol": 10, "n_iter_no_change": 1, "max_iter": 3}, Z[:, :1]),
    ],
)
def test_warnings_match_sklearn(options, y):
    actual, expected, _ = create_estimators("regression", **options)
    assert collect_fit_warnings(actual, X, y) == collect_fit_warnings(expected, X, y) != []
    assert actual.n_iter_ == expected.n_iter_


@pytest.mark.parametrize("task", TASKS)
def test_partial_fit_matches_sklearn(task):
    actual, expected, y = create_estimators(task, alpha=0.5)
    classes = np.arange(3) if y.ndim == 2 else np.unique(y)
    options = {"classes": classes} if is_classifier(actual) else {}
    calls = [(0, 2, False), (2, 50, True), (50, 70, True), (2, 50, False), (0, 70, True)]
    for start, stop, is_weighted in calls:
        actual = pickle.loads(pickle.dumps(actual)) if start == 50 else actual
        sample_weight = SKEWED_WEIGHTS[start:stop] if is_weighted else None
        for estimator in actual, expected:
            estimator.partial_fit(X[start:stop], y[start:stop], sample_weight, **options)
    assert_same_weights(actual, expected)
    assert len(actual.loss_curve_) == len(calls)
    assert actual.t_ == expected.t_


def test_warm_start_matches_sklearn():
    actual, expected, y = create_estimators("multiclass", warm_start=True)
    for estimator in actual, expected:
        estimator.fit(X, y).fit(X[:40], y[:40])
    assert_same_weights(actual, expected)
    assert len(actual.loss_curve_) == 16
    with pytest.raises(ValueError, match="same classes"):
        actual.fit(X[y != "a"], y[y != "a"])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("row_count", "sample_weight"), [(12, None), (70, None), (61, WEIGHTS)])
def test_early_stopping_matches_sklearn(task, row_count, sample_weight):
    options = {"early_stopping": True, "max_iter": 30, "n_iter_no_change": 3}
    actual, expected, y = create_estimators(task, **options)
    data = [None if array is None else array[:row_count] for array in (X, y, sample_weight)]
    assert_same_weights(actual.fit(*data), expected.fit(*data))
    np.testing.assert_allclose(actual.validation_scores_, expected.validation_scores_)
    assert actual.t_ == expected.t_


def test_validation_set_of_one_row_raises():
    with pytest.raises(ValueError, match="validation set is too small"):
        MLPRegressor(early_stopping=True).fit(X[:10], Z[:10])


@pytest.mark.parametrize("task", TASKS)
def test_early_stopping_uses_given_validation_set(task):
    options = {"early_stopping": True, "max_iter": 500, "n_iter_no_change": 3, "tol": 0.01}
    mlp, _, y = create_estimators(task, **options)
    mlp.fit(X[:50], y[:50], X_val=X[50:], y_val=y[50:], sample_weight_val=WEIGHTS[50:])
    assert len(mlp.validation_scores_) == len(mlp.validation_loss_curve_) == mlp.n_iter_ < 500
    assert mlp.best_validation_score_ == max(mlp.validation_scores_)
    assert mlp.best_loss_ is None
    assert mlp.score(X[50:], y[50:], WEIGHTS[50:]) == pytest.approx(mlp.best_validation_score_)
    assert mlp.t_ == 50 * mlp.n_iter_


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_validation_set_without_early_stopping_does_not_affect_fit(solver):
    mlp = MLPClassifier(**OPTIONS, solver=solver).fit(X, LABELS, X_val=X[:20], y_val=LABELS[:20])
    assert_same_weights(mlp, clone(mlp).fit(X, LABELS), atol=0)
    expected = metrics.log_loss(LABELS[:20], mlp.predict_proba(X[:20]))
    assert mlp.validation_loss_curve_[-1] == pytest.approx(expected)


@pytest.mark.parametrize("sample_weight", [None, WEIGHTS])
@pytest.mark.parametrize("solver", [*METHODS, optim.Adam, optim.NewtonCG])
def test_every_optimizer_is_accepted_as_solver(solver, sample_weight):
    lr = {"svrg": 0.5, "adadelta": 10.0}.get(solver, 0.05)  # they have no momentum
    options = {"batch_size": 16, "learning_rate_init": lr, "max_iter": 30, "random_state": 0}
    mlp = MLPClassifier(4, "tanh", solver=solver, **options).fit(X, LABELS, sample_weight)
    assert mlp.score(X, LABELS) > 0.9


def test_default_classifier_learns_digits_in_float32():
    (X_train, y_train), test = datasets.split(*datasets.digits(), stratify=True)
    mlp = MLPClassifier(random_state=0).fit(X_train, y_train)
    assert mlp.score(*test) > 0.96
    assert mlp.coefs_[0].dtype == np.float32


@pytest.mark.parametrize("sample_weight", [None, SKEWED_WEIGHTS])
@pytest.mark.parametrize("max_dense_size", [100, stochastic.MAX_DENSE_SIZE])
@pytest.mark.parametrize("sparse_class", [sparse.coo_array, sparse.csc_matrix])
def test_sparse_fit_matches_sklearn(monkeypatch, sparse_class, max_dense_size, sample_weight):
    monkeypatch.setattr(stochastic, "MAX_DENSE_SIZE", max_dense_size)
    actual, expected, y = create_estimators("multiclass", alpha=0.5)
    data = sparse_class(X), y, sample_weight
    assert_same_weights(actual.fit(*data), expected.fit(*data))


def test_full_batch_solver_rejects_huge_sparse_matrix():
    with pytest.raises(ValueError, match="limit"):
        MLPClassifier(1, solver="lbfgs").fit(sparse.eye(2**15), np.arange(2**15) % 2)


def test_model_attribute_holds_fitted_weights(tmp_path):
    mlp = MLPRegressor(**OPTIONS).fit(X, Z)
    mg.save(mlp.model_, tmp_path / "model")
    np.testing.assert_array_equal(mg.load(tmp_path / "model")["0.weight"], mlp.coefs_[0].T)
    np.testing.assert_allclose(mlp.model_(X).numpy(), mlp.predict(X))


def test_edited_coefs_are_used_by_predict_and_partial_fit():
    mlp = MLPRegressor(**OPTIONS).fit(X, Z)
    original, first_coefs = copy.deepcopy(mlp), mlp.coefs_[0]
    mlp.coefs_[-1], mlp.intercepts_[-1][:] = np.zeros((5, 3)), 50
    assert (mlp.predict(X) == 50).all()
    assert mlp.partial_fit(X, Z).predict(X).min() > 45
    np.testing.assert_array_equal(first_coefs, original.coefs_[0])


def test_parallel_grid_search_over_pipeline_matches_sklearn():
    def run_search(estimator_class, n_jobs):
        pipeline = make_pipeline(StandardScaler(), estimator_class(**OPTIONS | {"max_iter": 30}))
        grid = GridSearchCV(pipeline, {"mlpclassifier__alpha": [1e3, 1e-4]}, cv=2, n_jobs=n_jobs)
        return grid.fit(pd.DataFrame(X), pd.Series(LABELS))

    actual, expected = run_search(MLPClassifier, 2), run_search(neural_network.MLPClassifier, 1)
    assert actual.best_params_ == {"mlpclassifier__alpha": 1e-4}
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (actual, expected)))
    assert_same_weights(actual.best_estimator_[-1], expected.best_estimator_[-1])


def test_max_iter_warning_names_limit():
    with pytest.warns(ConvergenceWarning, match=r"\(2\)"):
        MLPRegressor(max_iter=2).fit(X, Z)


def test_divergence_raises():
    with pytest.raises(ValueError, match="non-finite"):
        MLPRegressor(solver="sgd", learning_rate_init=10, random_state=0).fit(1e3 * X, Z)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": (3, 0)}, {"activation": "swish"}, {"solver": "bfgs"}, {"alpha": -1},
        {"batch_size": 0}, {"learning_rate": 0.1}, {"tol": np.nan}, {"max_iter": 2.5},
        {"loss": "huber"}, {"shuffle": "no"}, {"solver": dict},
    ],
)  # fmt: skip
def test_invalid_hyperparameter_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        MLPRegressor(**options).fit(X, Z)


def test_invalid_labels_are_named():
    with pytest.raises(ValueError, match="classes must be passed"):
        MLPClassifier().partial_fit(X, LABELS)
    with pytest.raises(ValueError, match=r"\['c'\]"):
        MLPClassifier().partial_fit(X, LABELS, classes=["a", "b"])
    with pytest.raises(ValueError, match=r"\['z'\]"):
        MLPClassifier().fit(X, LABELS, X_val=X[:1], y_val=["z"])


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_negative_poisson_target_raises(solver):
    with pytest.raises(ValueError, match="row 3, is -1"):
        MLPRegressor("poisson", solver=solver).fit(X[:5], [1, 2, 0, -1, 4], WEIGHTS[:5])


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("random_state", [0, None])
def test_fit_does_not_advance_global_generator(solver, random_state):
    mg.manual_seed(0)
    expected = mg.rand(3).tolist()
    mg.manual_seed(0)
    MLPClassifier((5,), solver=solver, max_iter=2, random_state=random_state).fit(X, LABELS)
    assert mg.rand(3).tolist() == expected
