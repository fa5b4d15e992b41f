"""The fully connected network against backpropagation written out by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import autograd_lite as ag
import nn

EXACT = {"rtol": 1e-12, "atol": 1e-12}
ACTIVATIONS = {  # f(z), and f' from z and a
    "sigmoid": (lambda z: 1 / (1 + np.exp(-z)), lambda z, a: a * (1 - a)),
    "tanh": (np.tanh, lambda z, a: 1 - a * a),
    "relu": (lambda z: np.maximum(z, 0), lambda z, a: z > 0),
    None: (lambda z: z, lambda z, a: 1),
}
architectures = st.fixed_dictionaries(
    {
        "sizes": st.lists(st.integers(1, 9), min_size=2, max_size=5),
        "activation": st.sampled_from(["sigmoid", "tanh", "relu"]),
        "output_activation": st.sampled_from(list(ACTIVATIONS)),
        "bias": st.sampled_from([True, False, "scalar"]),
        "rows": st.integers(1, 7),
        "target": st.sampled_from(["values", "labels", "one-hot", "probabilities"]),
        "reduction": st.sampled_from(["mean", "sum"]),
        "seed": st.integers(0, 1000),
    }
)


class Problem:
    def __init__(self, sizes, activation, output_activation, bias, rows, target, reduction, seed):
        rng = np.random.default_rng(seed)

        def init(shape):
            return rng.uniform(-0.7, 0.7, shape)

        self.model = nn.MLP(
            sizes, activation, output_activation, bias, init=init, bias_init=init, dtype=np.float64
        )
        self.functions = [activation] * (len(sizes) - 2) + [output_activation]
        self.x, self.kind, self.reduction = rng.normal(size=(rows, sizes[0])), target, reduction
        labels = rng.integers(sizes[-1], size=rows)
        self.t = {
            "values": rng.normal(size=(rows, sizes[-1])),
            "probabilities": rng.dirichlet(np.ones(sizes[-1]), rows),
        }.get(target, np.eye(sizes[-1])[labels])
        self.y = labels if target == "labels" else self.t

    def loss(self, prediction, target):
        function = nn.losses.squared_error if self.kind == "values" else nn.losses.cross_entropy
        return function(prediction, target, self.reduction)

    def by_hand(self, parameters):
        """The loss, (z, a, ∂J/∂a, δ) of each layer, ∂J/∂x, and each parameter's gradient."""
        biased = len(parameters) > len(self.functions)
        weights = parameters[::2] if biased else parameters
        biases = parameters[1::2] if biased else [0] * len(weights)
        zs, activations = [], [self.x]
        for weight, bias, name in zip(weights, biases, self.functions, strict=True):
            zs.append(activations[-1] @ weight.T + bias)
            activations.append(ACTIVATIONS[name][0](zs[-1]))
        output = activations[-1]
        if self.kind == "values":
            loss, grad_a = np.sum((output - self.t) ** 2) / 2, output - self.t
        else:
            p = np.exp(output - output.max(1, keepdims=True))
            p /= p.sum(1, keepdims=True)
            loss, grad_a = -np.sum(self.t * np.log(p)), p - self.t
        if self.reduction == "mean":
            loss, grad_a = loss / len(output), grad_a / len(output)
        layers, gradients = [], []
        for index in reversed(range(len(weights))):
            z, a = zs[index], activations[index + 1]
            delta = grad_a * ACTIVATIONS[self.functions[index]][1](z, a)
            layers.insert(0, (z, a, grad_a, delta))
            if biased:
                gradients.insert(0, delta.sum(0) if biases[index].ndim else delta.sum())
            gradients.insert(0, delta.T @ activations[index])
            grad_a = delta @ weights[index]
        return loss, layers, grad_a, gradients


@settings(max_examples=settings().max_examples * 3 // 4)
@given(
    architecture=architectures,
    momentum=st.sampled_from([0, 0.9]),
    decay=st.sampled_from([0, 0.1]),
    shrink=st.sampled_from([0, 0.05]),
    lam=st.sampled_from([0, 0.3]),
)
def test_training_follows_the_closed_forms(mode, architecture, momentum, decay, shrink, lam):
    problem = Problem(**architecture)
    model, loss_function = problem.model, problem.loss
    optimizer = nn.optim.SGD(model.parameters(), 1, momentum, weight_decay=decay, shrink=shrink)

    @mode
    def step(x, y):
        optimizer.zero_grad()
        loss = loss_function(model(x), y) + nn.losses.l2_penalty(model, lam)
        loss.backward()
        optimizer.step()
        return loss

    values = [parameter.numpy() for parameter in model.parameters()]
    moves = [0] * len(values)
    for rate in [0.02, 0.01, 0.03, 0.0, 0.02, 0.005]:
        optimizer.lr = rate
        loss, _, _, gradients = problem.by_hand(values)
        loss += lam / 2 * sum(np.sum(value**2) for value in values if value.ndim == 2)
        assert_allclose(step(problem.x, problem.y).item(), loss, **EXACT)
        for index, parameter in enumerate(model.parameters()):
            value, is_weight = values[index], parameter.ndim == 2
            gradient = gradients[index] + is_weight * lam * value
            moves[index] = -rate * (gradient + decay * value) + momentum * moves[index]
            values[index] = (value + moves[index]) * (1 - is_weight * shrink)
            assert_allclose(parameter.grad.numpy(), gradient, **EXACT)
            assert_allclose(parameter.numpy(), values[index], **EXACT)


@given(architecture=architectures)
def test_explain_shows_the_closed_forms(architecture):
    problem = Problem(**architecture)
    loss, layers, grad_x, gradients = problem.by_hand(list(problem.model.state_dict().values()))
    report = nn.explain(problem.model, problem.loss, problem.x, problem.y)
    assert_allclose(report.loss, loss, **EXACT)
    assert_allclose(report.grad_x, grad_x, **EXACT)
    for layer, expected in zip(report.layers, layers, strict=True):
        assert_allclose([layer.z, layer.a, layer.grad_a, layer.delta], expected, **EXACT)
    found = [gradient for layer in report.layers for gradient in layer.gradients.values()]
    for gradient, expected in zip(found, gradients, strict=True):
        assert_allclose(gradient, expected, **EXACT)


def test_a_tall_batch_has_the_same_gradients():
    problem = Problem([3, 4, 2], "tanh", None, True, 200, "values", "sum", 0)
    problem.loss(problem.model(problem.x), problem.y).backward()
    expected = problem.by_hand(list(problem.model.state_dict().values()))[3]
    for parameter, gradient in zip(problem.model.parameters(), expected, strict=True):
        assert_allclose(parameter.grad.numpy(), gradient, **EXACT)


@pytest.mark.parametrize(("activation", "variance"), [("relu", 2 / 400), ("tanh", 2 / 500)])
def test_the_initialiser_suits_the_activation(activation, variance):
    model = nn.MLP([400, 100, 300], activation)
    assert_allclose(model[0].weight.numpy().var(), variance, rtol=0.03)
    assert_allclose(model[2].weight.numpy().var(), 2 / 400, rtol=0.03)
    assert not model[0].bias.any()


def test_small_uniform_fills_its_range():
    values = nn.init.small_uniform((50, 50)).numpy()
    assert 0 <= values.min() < 1e-4 and 0.0099 < values.max() < 0.01


def test_each_layer_gets_its_own_activation_and_dropout():
    model = nn.MLP([2, 3, 3, 1], nn.LeakyReLU(0.2), np.sin, dropout=0.1)
    kinds = [type(layer).__name__ for layer in model]
    assert kinds == ["Linear", "LeakyReLU", "Dropout"] * 2 + ["Linear", "ufunc"]
    assert model[1] is not model[4]
    assert model[:3](np.ones((4, 2))).shape == (4, 3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.MLP([3]), "every width"),
        (lambda: nn.MLP([3, 0, 1]), "not 0"),
        (lambda: nn.MLP([3, 2, 1], "rellu"), "relu.*'rellu'"),
        (lambda: nn.MLP([3, 1], bias="shared"), "'scalar', not 'shared'"),
        (lambda: nn.MLP([3, 1], init="xavier"), "glorot.*'xavier'"),
        (lambda: nn.MLP([3, 1], init=lambda shape: np.ones(2)), r"\(1, 3\).*\(2,\)"),
        (lambda: nn.MLP([3, 2, 1], dropout=1.5), "from 0 to 1, not 1.5"),
        (lambda: nn.MLP([3, 1])(np.ones((5, 4))), r"\(rows, 3\).*\(5, 4\)"),
        (lambda: nn.Sequential(nn.ReLU), r"ReLU\(\)"),
        (lambda: nn.Sequential([nn.ReLU()]), "Unpack"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_float64_data_trains_a_float32_model_in_float32():
    model = nn.MLP([2, 3, 1], dropout=0.5)
    loss = nn.losses.mse(model(np.ones((4, 2))), np.ones(4)) + nn.losses.l2_penalty(model, 0.1)
    loss.backward()
    assert {loss.dtype, *[p.grad.dtype for p in model.parameters()]} == {np.dtype(np.float32)}
    assert isinstance(loss, ag.Tensor)
