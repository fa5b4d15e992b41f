"""What release 0.1.0 stored opens whole, and goes on as it did there."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
import nn

FOLDER = Path(__file__).parent / "fixtures" / "0.1.0"
STORED = pickle.loads((FOLDER / "stored.pickle").read_bytes())
X, Y = STORED["data"]


@pytest.mark.parametrize("name", STORED["modules"])
def test_a_pickled_module(name, tmp_path):
    stored, x, predicted, called = STORED["modules"][name]
    module = pickle.loads(stored)
    assert module.training == (name != "Dropout in eval")
    assert_allclose(nn.predict(module, x), predicted, atol=1e-6)
    nn.save(tmp_path / "again", module)
    nn.load(tmp_path / "again", module)
    ag.random.seed(1)
    assert_allclose(ag.astensor(module(x)).numpy(), called, atol=1e-6)
    assert repr(module).startswith(type(module).__name__)


@pytest.mark.parametrize("source", ["pickle", "checkpoint", "state_dict"])
@pytest.mark.parametrize("name", STORED["runs"])
def test_a_run_goes_on(name, source):
    run = STORED["runs"][name]
    model, optimizer = pickle.loads(run["trained" if source == "pickle" else "untrained"])
    ag.random.set_state(run["generator"])
    if source != "pickle":
        nn.load(FOLDER / f"{name}.safetensors", model, *[optimizer][: source == "checkpoint"])
    if source == "state_dict":
        optimizer.load_state_dict(run["state"])
    optimizer.lr /= 2
    nn.fit(model, X, Y, loss=nn.losses.cross_entropy, optimizer=optimizer, batch_size=6, epochs=2)
    # BatchNorm cancels the bias before it, whose gradient is rounding, divided by an `eps`.
    for key, value in model.state_dict().items():
        assert_allclose(value, run["next"][key], atol=1e-7, err_msg=key)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", STORED["estimators"])
def test_a_fitted_estimator(name):
    stored, y, method, predicted, next_weights = STORED["estimators"][name]
    estimator = pickle.loads(stored)
    same = assert_allclose if predicted.dtype.kind == "f" else assert_array_equal
    same(estimator.predict(X), predicted)
    assert estimator.get_params().keys() == type(estimator)().get_params().keys()
    if name == "stopping":  # which held out other rows at each warm start, unlike scikit-learn
        estimator.best_validation_score_, estimator.random_state = None, estimator._random
    for found, expected in zip(getattr(estimator, method)(X, y).coefs_, next_weights, strict=True):
        assert_allclose(found, expected, atol=1e-10)


def test_a_history_and_an_explanation():
    records = [pickle.loads(stored) for stored, _ in STORED["records"]]
    assert list(map(repr, records)) == [text for _, text in STORED["records"]]
    assert_array_equal(records[0].keys(), ["loss", "val_loss", "val_accuracy", "lr"])


def test_a_file_that_lacks_what_was_not_saved_then_says_so():
    model = nn.Sequential(ag.checkpoint(nn.Linear(3, 2)), nn.Linear(2, 1))
    model.table = np.zeros(2)
    with pytest.raises(ValueError, match=r"(?s)strict=False.*0\.weight is missing"):
        nn.load(FOLDER / "wrapped.safetensors", model)
    skipped = nn.load(FOLDER / "wrapped.safetensors", model, strict=False)
    assert skipped == (["0.weight", "0.bias", "table"], [], [])
    weight, model[0] = model[1].weight.numpy(), np.tanh
    model[1].weight.assign(0)
    with pytest.warns(UserWarning, match=r"\['table'\] were not saved"):
        nn.load(FOLDER / "wrapped.safetensors", model)
    assert_array_equal(model[1].weight.numpy(), weight)
