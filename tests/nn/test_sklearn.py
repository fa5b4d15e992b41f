import functools
import pickle
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import neural_network as theirs
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import autograd_lite as ag
import nn
from nn.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

random = np.random.default_rng(0)
X = random.normal(size=(50, 4))
WEIGHTS = random.uniform(0.5, 4, 50)
TARGETS = {
    "multiclass": np.array(["ant", "bee", "cat"])[X[:, :3].argmax(1)],
    "binary": np.where(X[:, 0] > 0.8, 7, -2),
    "multilabel": (X[:, :3] > 0).astype(int),
    "regression": np.exp(X[:, 0] / 2) + X[:, 1] ** 2,
    "multioutput": np.sin(X[:, :2]),
}
Y = TARGETS["multiclass"]
QUICK = {"hidden_layer_sizes": (6,), "max_iter": 5, "random_state": 0}


def pair(task, **parameters):
    name = "MLPRegressor" if task in ("regression", "multioutput") else "MLPClassifier"
    return [getattr(module, name)(**QUICK | parameters) for module in (nn.sklearn, theirs)]


def assert_same_weights(one, other, tolerance=1e-9):
    for a, b in zip(one.coefs_ + one.intercepts_, other.coefs_ + other.intercepts_, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance)


@parametrize_with_checks(
    [kind((20,), max_iter=35, learning_rate_init=0.03) for kind in (MLPClassifier, MLPRegressor)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_defaults_are_scikit_learns(task):
    ours, reference = (type(each)().get_params() for each in pair(task))
    assert reference.items() <= ours.items()


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_training_matches_scikit_learn(task, weights):
    size = 16 if weights is None else 50
    options = {"solver": "sgd", "alpha": 0.3, "shuffle": False, "learning_rate_init": 0.05}
    ours, reference = (
        each.fit(X, TARGETS[task], weights) for each in pair(task, batch_size=size, **options)
    )
    assert_same_weights(ours, reference)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_"):
        assert getattr(ours, name) == getattr(reference, name)
    if task != "multioutput":  # there scikit-learn reports a mean, though it descends the sum
        np.testing.assert_allclose(ours.loss_curve_, reference.loss_curve_, rtol=1e-9)
    if hasattr(reference, "predict_proba"):
        np.testing.assert_allclose(ours.predict_proba(X), reference.predict_proba(X), rtol=1e-8)
        np.testing.assert_array_equal(ours.predict(X), reference.predict(X), strict=True)
    else:
        np.testing.assert_allclose(ours.predict(X), reference.predict(X), atol=1e-8, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"epsilon": 1e-14, "beta_1": 0.8, "beta_2": 0.9, "activation": "tanh", "max_iter": 60},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2, "activation": "logistic"},
        {"solver": "sgd", "nesterovs_momentum": False, "momentum": 0.5, "activation": "identity"},
        {"solver": "sgd", "tol": 1.0, "n_iter_no_change": 2, "max_iter": 30},
        {
            "solver": "sgd",
            "learning_rate": "adaptive",
            "tol": 1.0,
            "n_iter_no_change": 1,
            "max_iter": 30,
        },
        {"solver": "sgd", "loss": "poisson", "hidden_layer_sizes": 3},
        {"solver": "sgd", "early_stopping": True, "validation_fraction": 0.3, "max_iter": 20},
        {"solver": "lbfgs", "max_iter": 12, "alpha": 1.0},
        {"solver": "lbfgs", "max_fun": 5, "max_iter": 100, "hidden_layer_sizes": (3, 2)},
        {"solver": "lbfgs", "tol": 0.1, "max_iter": 100},
        {"solver": "lbfgs", "early_stopping": True, "batch_size": 3, "learning_rate_init": 9},
        {"epsilon": 1e-14, "learning_rate": "invscaling", "momentum": 0.5, "max_fun": 1},
        {"epsilon": 1e-14, "learning_rate": "adaptive", "tol": 1.0, "max_iter": 30},
    ],
    ids=str,
)
def test_options_match_scikit_learn(options):
    ours, reference = (e.fit(X, TARGETS["regression"]) for e in pair("regression", **options))
    assert ours.n_iter_ == reference.n_iter_
    assert ours.loss_ == pytest.approx(reference.loss_)
    assert_same_weights(ours, reference, 1e-7)


def test_a_long_weighted_lbfgs_fit_reaches_scikit_learns_minimum():
    options = {"solver": "lbfgs", "activation": "tanh", "max_iter": 500, "alpha": 0.5}
    ours, reference = (each.fit(X, Y, WEIGHTS) for each in pair("multiclass", **options))
    assert ours.n_iter_ > 45  # so the compiled gradient ran
    assert ours.loss_ == pytest.approx(reference.loss_, rel=1e-4)


def test_early_stopping_keeps_the_best_epoch():
    options = {"early_stopping": True, "validation_fraction": 0.3, "learning_rate_init": 0.1}
    model = MLPClassifier(**QUICK | options | {"max_iter": 35, "n_iter_no_change": 3}).fit(X, Y)
    best = int(np.argmax(model.validation_scores_)) + 1
    assert model.n_iter_ == best + 4 < 35
    assert model.best_validation_score_ == max(model.validation_scores_)
    assert_same_weights(model, clone(model).set_params(max_iter=best).fit(X, Y), 0)


@pytest.mark.parametrize(
    "labels", [np.arange(240) % 30, np.minimum(np.arange(240), 2), np.arange(240) < 40], ids=len
)
def test_early_stopping_holds_out_scikit_learns_rows_however_rare_a_class(labels):
    x, options = np.resize(X, (240, 4)), {"solver": "sgd", "early_stopping": True, "shuffle": False}
    ours, reference = (each.fit(x, labels) for each in pair("multiclass", **options))
    assert_same_weights(ours, reference)
    assert ours.validation_scores_ == reference.validation_scores_


def test_early_stopping_takes_two_classes_of_which_one_has_one_row():
    assert MLPClassifier(**QUICK, early_stopping=True).fit(X, np.arange(50) == 0).n_iter_ == 5


def test_a_mask_is_refused():
    masked = np.ma.masked_greater(X, 1)
    with pytest.raises(ValueError, match="X has masked values"):
        MLPClassifier(**QUICK).fit(masked, Y)
    with pytest.raises(ValueError, match="X has masked values"):
        MLPClassifier(**QUICK).fit(X, Y).predict(masked)


def test_partial_fit_goes_on_exactly_even_through_pickle():
    options = QUICK | {"batch_size": 16, "shuffle": False}
    model = MLPClassifier(**options).partial_fit(X, Y, classes=["cat", "bee", "ant"])
    for _ in range(4):
        model = pickle.loads(pickle.dumps(model)).partial_fit(X, Y)
    assert_same_weights(model, MLPClassifier(**options).fit(X, Y), 0)
    assert not hasattr(MLPClassifier(solver="lbfgs"), "partial_fit")


@pytest.mark.parametrize(
    "change",
    [
        {"learning_rate_init": 0.5, "momentum": 0.1, "learning_rate": "invscaling"},
        {"alpha": 3.0, "batch_size": 7},
        {"activation": "tanh", "solver": "adam"},
    ],
    ids=str,
)
def test_set_params_before_partial_fit_does_what_it_does_in_scikit_learn(change):
    both = pair("regression", solver="sgd", shuffle=False, learning_rate_init=0.02)
    for each in both:
        each.partial_fit(X, X[:, 0]).set_params(**change)
        each.coefs_[0] *= 2
        each.partial_fit(X, X[:, 0]).partial_fit(X, X[:, 0])
    assert_same_weights(*both)


def test_partial_fit_compiles_once_it_has_earned_it(monkeypatch):
    steps, jit = [], ag.jit
    monkeypatch.setattr(ag, "jit", lambda f, **_: steps.append(jit(f, strict=True)) or steps[-1])
    both = pair("regression", solver="sgd", shuffle=False)
    for call in range(60):
        for each in both:
            each.partial_fit(X + call / 60, X[:, 0])
    assert_same_weights(*both)
    assert sum(step.explain().count("1 compiled") for step in steps) == 1


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_warm_start_keeps_scikit_learns_stall_count(early_stopping):
    options = {"solver": "sgd", "tol": 9.0, "n_iter_no_change": 6, "warm_start": True}
    both = pair("regression", early_stopping=early_stopping, **options)
    for expected in (5, 3, 1):
        assert [each.fit(X, X[:, 0]).n_iter_ for each in both] == [expected] * 2
        assert_same_weights(*both)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_validation_set_of_ones_own_is_scored_and_its_curve_kept(solver):
    from sklearn.metrics import log_loss

    model = MLPClassifier(**QUICK, solver=solver)
    model.fit(X[:35], Y[:35], X_val=X[35:], y_val=Y[35:], sample_weight_val=WEIGHTS[35:])
    assert len(model.validation_scores_) == len(model.validation_loss_curve_) == 5
    assert model.validation_scores_[-1] == pytest.approx(model.score(X[35:], Y[35:], WEIGHTS[35:]))
    expected = log_loss(Y[35:], model.predict_proba(X[35:]), sample_weight=WEIGHTS[35:])
    assert model.validation_loss_curve_[-1] == pytest.approx(expected)
    assert_same_weights(model, clone(model).fit(X[:35], Y[:35]), 0)


def test_early_stopping_on_ones_own_set_trains_on_every_row():
    model = MLPRegressor(**QUICK | {"max_iter": 50}, early_stopping=True, n_iter_no_change=2)
    model.set_params(learning_rate_init=0.1).fit(X, X[:, 0], X_val=X, y_val=-X[:, 0])
    assert model.t_ == 50 * model.n_iter_ < 2500
    assert model.score(X, -X[:, 0]) == pytest.approx(max(model.validation_scores_))
    with pytest.raises(ValueError, match="both X_val and y_val"):
        model.fit(X, X[:, 0], X_val=X)


def test_a_warm_start_is_judged_on_its_own_validation_set():
    options = {"early_stopping": True, "warm_start": True, "learning_rate_init": 0.05}
    model = MLPRegressor(**QUICK | {"max_iter": 30}, **options).fit(
        X, X[:, 0], X_val=X, y_val=X[:, 0]
    )
    before = model.score(X, X[:, 1])
    assert (
        model.set_params(max_iter=3).fit(X, X[:, 1], X_val=X, y_val=X[:, 1]).score(X, X[:, 1])
        > before
    )


def test_an_activation_keeps_what_it_has_learned():
    class Scaled(nn.Module):
        def __init__(self):
            self.gain = nn.Parameter(1.0)

        def forward(self, x):
            return np.tanh(x) * self.gain

    model = MLPRegressor(**QUICK, activation=Scaled(), solver="lbfgs", alpha=0).fit(X, 9 * X[:, 0])
    assert np.mean((model.predict(X) - 9 * X[:, 0]) ** 2) / 2 == pytest.approx(model.loss_)


def test_warm_start_matches_scikit_learn():
    both = pair("multiclass", solver="sgd", warm_start=True)
    assert_same_weights(*(each.fit(X, Y).fit(X, Y) for each in both))
    with pytest.raises(ValueError, match=r"layers \[4, 6, 3\] with layers \[4, 2, 3\]"):
        both[0].set_params(hidden_layer_sizes=2).fit(X, Y)


def test_random_state_decides_everything_and_spares_the_global_generator():
    def fit(seed, dropout=0.3):
        options = {"random_state": seed, "batch_size": 10, "dropout": dropout}
        return MLPClassifier(**QUICK | options).fit(X, Y).predict_proba(X).tobytes()

    state = ag.random.get_state()
    with ThreadPoolExecutor(3) as pool:
        first, second, other = pool.map(fit, [1, 1, 2])
    assert ag.random.get_state() == state
    ag.random.seed(5)
    assert first == second == fit(1)
    assert len({first, other, fit(1, dropout=0.0)}) == 3


def test_a_thread_that_draws_meanwhile_neither_disturbs_a_fit_nor_is_disturbed():
    def loss(prediction, target):
        draws.put(pool.submit(ag.random.uniform).result().item())
        return nn.losses.cross_entropy(prediction, target)

    options = {"max_iter": 3, "batch_size": 20, "dropout": 0.3, "random_state": 0}
    draws = queue.SimpleQueue()  # a list would lose the draws of the trial
    ag.random.seed(0)
    with ThreadPoolExecutor(1) as pool:
        found = MLPClassifier(**options, loss=loss).fit(X, Y)
    assert_same_weights(found, MLPClassifier(**options, loss=nn.losses.cross_entropy).fit(X, Y))
    ag.random.seed(0)
    drawn = [draws.get() for _ in range(draws.qsize())]
    assert drawn and drawn == [ag.random.uniform().item() for _ in drawn]


def test_a_loss_that_pairs_a_vector_with_the_column_of_targets_is_refused():
    with pytest.raises(ValueError, match=r"y, of shape \(\d+, 1\)"):
        MLPRegressor(loss=lambda p, t: np.mean((p[:, 0] - t) ** 2)).fit(X, X[:, 0])


def test_the_module_predicts_with_no_dropout():
    model = MLPRegressor(**QUICK, dropout=0.5).fit(X, X[:, 0])
    np.testing.assert_allclose(model.to_module()(X).numpy()[:, 0], model.predict(X))


def test_lbfgs_passes_over_dropout_as_over_the_other_options_of_adam():
    options = QUICK | {"solver": "lbfgs", "random_state": 0}
    fits = [MLPClassifier(**options, dropout=share).fit(X, Y) for share in (0.0, 0.5)]
    assert fits[0].loss_ == fits[1].loss_


def test_class_weights_are_sample_weights():
    y = TARGETS["binary"]
    balanced = np.where(y == 7, 25 / np.sum(y == 7), 25 / np.sum(y != 7))
    for class_weight, weights in [
        ("balanced", balanced),
        ({7: 3}, np.where(y == 7, 3, 1)),
        (pd.Series({7: 3}), np.where(y == 7, 3, 1)),
    ]:
        model = MLPClassifier(**QUICK, class_weight=class_weight).fit(X, y)
        assert_same_weights(model, MLPClassifier(**QUICK).fit(X, y, weights))


def test_a_loss_of_ones_own():
    def log_loss(logits, labels):
        return -ag.log_softmax(logits)[np.arange(len(labels)), labels]

    ours = MLPClassifier(**QUICK, loss=log_loss).fit(X, Y, WEIGHTS)
    assert_same_weights(ours, MLPClassifier(**QUICK).fit(X, Y, WEIGHTS))
    two = MLPClassifier(solver="lbfgs", loss=nn.losses.cross_entropy, random_state=0)
    assert two.fit(X, TARGETS["binary"]).score(X, TARGETS["binary"]) == 1

    loss = functools.partial(nn.losses.quantile, q=0.9)
    model = MLPRegressor((), loss=loss, solver="lbfgs", random_state=0)
    model.fit(np.zeros((101, 1)), np.arange(101))
    assert model.predict([[0]]) == pytest.approx(90, abs=0.01)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_sparse_matrix_stays_sparse(solver, monkeypatch):
    options = QUICK | {"solver": solver, "batch_size": 16, "shuffle": False}
    expected = MLPClassifier(**options).fit(X, Y)
    monkeypatch.setattr(scipy.sparse.csr_array, "toarray", None)
    monkeypatch.setattr(scipy.sparse.csr_matrix, "toarray", None)
    model = MLPClassifier(**options).fit(scipy.sparse.coo_array(X), Y)
    assert_same_weights(model, expected)
    found = model.predict_proba(scipy.sparse.csc_matrix(X))
    np.testing.assert_allclose(found, expected.predict_proba(X))


def test_a_stream_may_mix_sparse_and_dense_batches():
    mixed, plain = (MLPClassifier(**QUICK) for _ in range(2))
    for call, kind in enumerate([scipy.sparse.csr_array, np.array] * 2):
        for model, x in [(mixed, kind(X)), (plain, X)]:
            model.set_params(activation="tanh" if call > 1 else "relu")
            model.partial_fit(x, Y, classes=np.unique(Y))
    assert_same_weights(mixed, plain)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X * [1, 1, np.nan, 1], np.zeros(50, int), "NaN"),
        (X[:, :3], np.zeros(50, int), "3 features"),
        (X, np.zeros(49, int), "inconsistent"),
        (X, np.full(50, 9), r"classes \[9\]"),
    ],
)
def test_a_later_batch_is_checked_like_the_first(x, y, message):
    model = MLPClassifier(**QUICK).partial_fit(X, np.arange(50) % 2, classes=[0, 1])
    with pytest.raises(ValueError, match=message):
        model.partial_fit(x, y)


def test_float32_frames_and_edited_weights():
    frame = pd.DataFrame(X.astype(np.float32), columns=list("abcd"))
    model = MLPClassifier(**QUICK).fit(frame, pd.Series(Y, dtype="category"))
    assert model.coefs_[0].dtype == model.predict_proba(frame).dtype == np.float32
    model.intercepts_[-1][1] = 1000
    assert set(model.predict(frame)) == {"bee"}
    assert np.isfinite(model.predict_log_proba(frame)).all()


def test_a_pipeline_in_a_parallel_search():
    x, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(max_iter=35, random_state=0))
    grid = {"mlpclassifier__learning_rate_init": [1e-6, 0.03]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(x, y)
    assert search.best_index_ == 1
    assert search.best_score_ > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "newton"}, "solver must be one of"),
        ({"hidden_layer_sizes": (3, 0)}, "hidden_layer_sizes.*not 0"),
        ({"activation": "step"}, "not 'step'"),
        ({"alpha": -1}, "alpha.*not -1"),
        ({"batch_size": 0}, "batch_size.*not 0"),
        ({"loss": "hinge"}, "loss.*not 'hinge'"),
        ({"class_weight": "even"}, "not 'even'"),
        ({"class_weight": {"dog": 2}}, "not in class_weight"),
        ({"solver": "sgd", "learning_rate_init": 1e200}, "diverged"),
    ],
)
def test_a_failed_fit_says_why_and_leaves_no_trace(options, message):
    model = MLPClassifier(**QUICK | options)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    assert vars(model).keys() == model.get_params().keys()
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_refused_partial_fit_changes_nothing():
    with pytest.raises(ValueError, match="classes must be passed"):
        MLPClassifier().partial_fit(X, Y)
    model = MLPClassifier(**QUICK).fit(X, Y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="dog"):
        model.partial_fit(X[:1], ["dog"])
    np.testing.assert_array_equal(model.predict_proba(X), before)
    assert len(model.loss_curve_) == 5


def test_reports(capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=5") as caught:
        model = MLPClassifier(**QUICK, verbose=True).fit(X, Y)
    assert caught[0].filename == __file__
    assert capsys.readouterr().out.splitlines()[-1] == f"Iteration 5, loss = {model.loss_:.8f}"


def test_a_missing_extra_says_how_to_get_it():
    code = "import sys; sys.modules['sklearn'] = None; import nn; nn.sklearn"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[sklearn]"' in finished.stderr
