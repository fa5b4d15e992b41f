"""A mode, or a substitute, belongs to one call. No other thread sees it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn
from nn.losses import mse

X = np.random.default_rng(0).normal(3, size=(40, 3))


def network():
    return nn.Sequential(nn.Linear(3, 3), nn.BatchNorm(3), nn.Dropout(0.5), nn.Linear(3, 3))


def test_four_threads_predict_as_one_does(assert_same_state):
    model = network()
    nn.fit(model, X, X, loss=mse)
    expected, before = nn.predict(model, X, 2), model.state_dict()
    # Each waits at every batch for the others, and they end one after another.
    barriers = [threading.Barrier(4 - batch // 5, timeout=20) for batch in range(20)]
    counters = threading.local()

    def meet(x):
        counters.batch = getattr(counters, "batch", -1) + 1
        barriers[counters.batch].wait()
        return x

    model.layers.insert(0, meet)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda rows: nn.predict(model, X[:rows], 2), [10, 20, 30, 40]):
            assert_array_equal(found, expected[: len(found)])
    del model.layers[0]
    assert_same_state(model, before)


class Onlooker:
    """A layer that has another thread look at the model in the middle of a call."""

    def __init__(self, model, pool):
        self.model, self.pool, self.seen = model, pool, []

    def look(self):
        flags = [module.training for module in self.model.modules()]
        return flags, [*map(id, self.model.parameters())], "forward" in vars(self.model[0])

    def __call__(self, x):
        self.seen.append(self.pool.submit(self.look).result())
        return x


@pytest.mark.parametrize(
    ("training", "use"),
    [
        (True, lambda model: nn.predict(model, X)),
        (False, lambda model: nn.fit(model, X, X, loss=mse, validation=(X, X))),
        (False, lambda model: nn.call(model, {"0.weight": np.zeros((3, 3))}, X)),
        (True, lambda model: nn.explain(model, mse, X, X)),
    ],
)
def test_another_thread_sees_the_model_as_it_is(training, use):
    model = network().train(training)
    with ThreadPoolExecutor(1) as pool:
        model.append(onlooker := Onlooker(model, pool))
        use(model)
    assert onlooker.seen and all(view == onlooker.look() for view in onlooker.seen)
    assert model.training == training


def test_a_compiled_model_follows_the_mode_of_each_call():
    model = nn.Sequential(ag.jit(nn.Dropout(0.5), strict=True))
    for _ in range(5):
        assert (model(X) == 0).any()
        assert_array_equal(nn.predict(model, X), X)


def test_a_class_may_start_in_eval_mode():
    class Resting(nn.Dropout):
        training = False

    assert not Resting().training
    assert_array_equal(nn.predict(Resting().train(), X), X)


def test_a_mode_that_forward_sets_lasts_for_that_prediction():
    class AlwaysDropping(nn.Dropout):
        def forward(self, x):
            self.train()
            return super().forward(x)

    model = AlwaysDropping().eval()
    assert (nn.predict(model, X) == 0).any() and not model.training


@pytest.mark.parametrize("training", [True, False])
def test_a_frozen_trunk_in_eval_mode_stays_as_it_is(training, assert_same_state):
    trunk, head = network(), network()
    model = nn.Sequential(trunk, head).train(training)
    before = trunk.freeze().eval().state_dict()
    seen = []
    model.layers.insert(1, lambda x: seen.append(x.numpy()) or x)
    nn.fit(model, X, X, loss=mse, batch_size=None, shuffle=False)
    assert_same_state(trunk, before)
    assert_allclose(seen[-1], nn.predict(trunk, X), rtol=1e-6)
    assert head[1].running_mean.all() and head.training == training


def test_the_best_weights_come_back_without_thawing_a_layer():
    model = network()
    options = {"epochs": 3, "patience": 1, "min_delta": 100, "validation": (X, -X)}
    nn.fit(model, X, X, loss=mse, callback=lambda _: model[0].freeze(), **options)
    assert not model[0].weight.requires_grad


def test_eval_mode_reaches_the_threads_that_forward_starts(assert_same_state):
    class Ensemble(nn.Module):
        def __init__(self):
            self.members = [network(), network()]

        def forward(self, x):
            with ThreadPoolExecutor(2) as pool:
                return sum(pool.map(lambda member: member(x), self.members))

    model = Ensemble()
    before, found = model.state_dict(), nn.predict(model, X)
    assert_same_state(model, before)
    assert_array_equal(found, model.eval()(X).numpy())


def test_a_callback_that_calls_eval_does_not_switch_dropout_off(assert_same_state):
    def train(callback):
        ag.random.seed(0)
        model = network()
        model[1].eval()
        nn.fit(model, X, X, loss=mse, epochs=3, callback=lambda _: callback(model))
        return model

    assert_same_state(train(nn.Module.eval), train(id))


class Threaded(nn.Module):
    def __init__(self, threads):
        self.threads, self.inner = threads, network()

    def forward(self, x):
        if not self.threads:
            return self.inner(x)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.inner, x).result()


@pytest.mark.parametrize("training", [True, False])
def test_the_modes_of_a_fit_reach_the_threads_that_forward_starts(training, assert_same_state):
    models = []
    for threads in (True, False):
        ag.random.seed(0)
        models.append(Threaded(threads).train(training))
        nn.fit(models[-1], X, X, loss=lambda p, t: mse(p, t), batch_size=10, validation=(X, X))
    assert_same_state(*models)
    assert models[0].inner[1].running_mean.all() and models[0].inner.training == training


def test_a_model_in_eval_mode_trains_on_compiled_code_as_in_train_mode(assert_same_state):
    models = []
    for training in (True, False):
        ag.random.seed(0)
        models.append(Threaded(False).train(training))
        nn.fit(models[-1], X, X, loss=mse, batch_size=4, epochs=6)  # it would warn if uncompiled
    assert_same_state(*models)


def test_eval_mode_reaches_threads_behind_a_wrapper():
    model = Threaded(True)
    assert_array_equal(nn.predict(ag.checkpoint(model), X), nn.predict(model, X))


class _Noisy(nn.Module):
    """Its own `train` sets the noise, and holds the statistics still."""

    def __init__(self):
        self.norm, self.layer, self.sigma = nn.BatchNorm(2), nn.Linear(2, 1), 0.5

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()
        self.sigma = 0.5 * mode
        return self

    def forward(self, x):
        return self.layer(self.norm(x)) + self.sigma


def test_a_parent_calls_the_train_of_its_part():
    model = nn.Sequential(nn.Sequential(part := _Noisy()), nn.Dropout(0.5))
    part.owner = model
    assert model.train() is model and (part.training, part.norm.training) == (True, False)
    assert model.eval() is model and part.sigma == 0
    assert not any(module.training for module in model.modules())


@pytest.mark.parametrize("starts_in", [True, False])
def test_fit_and_predict_run_a_train_of_the_users(starts_in):
    x = np.random.default_rng(0).normal(5, 1, (64, 2)).astype(np.float32)
    models = [nn.Sequential(_Noisy()) for _ in range(2)]
    fitted, by_hand = models
    by_hand.load_state_dict(fitted.state_dict())
    optimizers = [nn.optim.SGD(model.parameters(), lr=0.001) for model in models]
    if not starts_in:
        fitted.eval()

    options = {"epochs": 60, "batch_size": None, "validation": (x, x[:, :1])}
    history = nn.fit(fitted, x, x[:, :1], loss=nn.losses.mse, optimizer=optimizers[0], **options)
    for _ in range(60):
        optimizers[1].zero_grad()
        nn.losses.mse(by_hand.train()(x), x[:, :1]).backward()
        optimizers[1].step()
    expected = by_hand.eval()(x).numpy()

    assert history.val_loss[-1] == pytest.approx(np.mean((expected - x[:, :1]) ** 2), rel=1e-4)
    np.testing.assert_allclose(nn.predict(fitted, x), expected, 1e-5)
    assert (fitted.training, fitted[0].sigma) == (starts_in, 0.5 * starts_in)
    assert not fitted[0].norm.running_mean.any()
