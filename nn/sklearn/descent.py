"""The state of "adam" and "sgd", which `partial_fit` carries from one call to the next."""

import functools
from typing import Any

import autograd_lite as ag

from .. import losses, optim
from ..layers import MLP, Linear
from ..module import Module, Parameter
from ..objective import Loss
from ..sparse import SparseRows
from ..state import Cache


class SparseInput(Module):
    """A first layer whose weight has shape (in, out): a sparse entry then reads one row of it."""

    def __init__(self, weight: Any, bias: Any) -> None:
        self.weight, self.bias = Parameter(weight), Parameter(bias)

    def forward(self, x: Any) -> Any:
        x = x if isinstance(x, SparseRows) else ag.astensor(x, self.weight.dtype)
        return x @ self.weight + self.bias


def weights_of(network: MLP) -> list[tuple[ag.Tensor, ag.Tensor, bool]]:
    """Each layer's weight and bias, and whether the weight is the transpose of its `coefs_`."""
    layers = [layer for layer in network if type(layer) in (Linear, SparseInput)]
    return [(layer.weight, layer.bias, type(layer) is Linear) for layer in layers]


def penalised(loss: Loss, network: MLP, alpha: ag.Tensor) -> Loss:
    """`loss`, plus alpha/2 Σ W² over the batch's rows. A search over alpha compiles once."""
    parameters = network.parameters()

    @functools.wraps(loss)  # `fit` reads from the signature how the loss takes weights
    def with_penalty(prediction: Any, target: Any, **options: Any) -> Any:
        penalty = losses.l2_penalty(parameters, alpha / len(prediction))
        return loss(prediction, target, **options) + penalty

    return with_penalty


class Descent:
    """A network, its optimizer and its schedule. As in scikit-learn, the last two keep the
    estimator's parameters from when they were made."""

    def __init__(self, estimator: Any, network: MLP) -> None:
        self.network, self._cache = network, Cache()
        self.generator = ag.tensor(ag.random.get_state())  # which no other thread draws from
        self._first_rate, self._power = estimator.learning_rate_init, estimator.power_t
        if estimator.solver == "adam":
            betas = estimator.beta_1, estimator.beta_2
            self._schedule, kind = "constant", optim.Adam
            settings = {"betas": betas, "eps": estimator.epsilon}
        else:
            self._schedule, kind = estimator.learning_rate, optim.SGD  # type: ignore[assignment]
            settings = {"momentum": estimator.momentum, "nesterov": estimator.nesterovs_momentum}
        self.optimizer: optim.Optimizer = kind(network.parameters(), self._first_rate, **settings)

    def move_to(self, network: MLP) -> None:
        """Go on with a network of the same shapes, but with another activation or dropout."""
        optimizer = type(self.optimizer)(network.parameters(), self._first_rate)
        optimizer.load_state_dict(self.optimizer.state_dict())
        self.network, self.optimizer, self._cache = network, optimizer, Cache()

    def objective(self, loss: Loss, alpha: float) -> Loss:
        """The same function for each call, so that `fit` can keep its compiled step."""
        if not alpha:
            return loss
        cache = self._cache
        if cache.get("loss") is not loss:
            cache.update(loss=loss, alpha=ag.tensor(0.0))
            cache["objective"] = penalised(loss, self.network, cache["alpha"])
        cache["alpha"].assign(float(alpha))
        return cache["objective"]  # type: ignore[no-any-return]

    def end_epoch(self, rows_seen: int, stalled: bool) -> bool:
        """Set the next epoch's rate, and say whether to stop."""
        if self._schedule == "invscaling":
            self.optimizer.lr = self._first_rate * (rows_seen + 1) ** -self._power
        elif self._schedule == "adaptive" and stalled and self.optimizer.lr > 1e-6:
            self.optimizer.lr /= 5
            return False
        return stalled
