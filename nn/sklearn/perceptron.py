"""What both estimators share: the parameters, the solvers and the rules for stopping."""

import contextlib
import dataclasses
import functools
import itertools
import math
import threading
import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state, column_or_1d, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

import autograd_lite as ag

from .. import losses, optim
from ..arguments import count, within
from ..layers import MLP
from ..objective import Loss, batch_loss
from ..prediction import predict
from ..state import Array, refuse_mask
from ..training import History, fit
from .inputs import DENSE_AT_ONCE, FEATURES, checked_weights, dense, one_of

_borrowing_generator = threading.RLock()  # there is one `ag.random` for all threads


@dataclasses.dataclass(repr=False, eq=False)
class Perceptron(BaseEstimator):  # type: ignore[misc]
    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"
    _: dataclasses.KW_ONLY
    loss: Any = None
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X of shape (rows, features), from new weights unless `warm_start`."""
        return self._fit(X, y, sample_weight, incremental=False)

    def to_module(self) -> MLP:
        """An `nn.MLP` with a copy of the fitted weights. It ends before `out_activation_`."""
        check_is_fitted(self, "coefs_")
        weights, biases = iter(self.coefs_), iter(self.intercepts_)
        return MLP(
            [len(self.coefs_[0]), *map(len, self.intercepts_)],
            "sigmoid" if self.activation == "logistic" else self.activation,
            dropout=self.dropout,
            init=lambda shape: next(weights).T,
            bias_init=lambda shape: next(biases),
            dtype=self.coefs_[0].dtype,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _is_stochastic(self) -> bool:
        return self.solver != "lbfgs"

    def _check_parameters(self, incremental: bool) -> None:
        one_of(self.solver, "solver", "adam", "sgd", "lbfgs")
        one_of(self.learning_rate, "learning_rate", "constant", "invscaling", "adaptive")
        for name in ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"):
            one_of(getattr(self, name), name, True, False)
        for name in ("alpha", "learning_rate_init", "power_t", "tol", "epsilon"):
            within(getattr(self, name), name)
        for name in ("momentum", "validation_fraction", "beta_1", "beta_2"):
            within(getattr(self, name), name, 0, 1)
        for name in ("max_iter", "max_fun", "n_iter_no_change"):
            within(getattr(self, name), name, 1)
        if self.dropout and not self._is_stochastic():
            raise ValueError(
                f"dropout={self.dropout!r} means nothing to solver='lbfgs', which needs the same "
                "loss each time. Leave it out, or use solver='adam' or 'sgd'."
            )
        if incremental and self.early_stopping:
            raise ValueError("partial_fit runs one epoch, so it needs early_stopping=False.")

    def _fit(self, X: Any, y: Any, weights: Any, incremental: bool, classes: Any = None) -> Self:
        self._check_parameters(incremental)
        for name, data in {"X": X, "y": y, "sample_weight": weights}.items():
            refuse_mask(data, name)
        with _unchanged_on_error(self):
            first = not (hasattr(self, "coefs_") and (incremental or self.warm_start))
            X, y = validate_data(self, X, y, multi_output=True, reset=first, **FEATURES)
            y = dense(y)
            y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
            weights = None if weights is None else checked_weights(weights, len(y))
            y, weights, outputs = self._targets(y, weights, first, incremental, classes)
            sizes = [X.shape[1], *np.atleast_1d(self.hidden_layer_sizes).tolist(), outputs]
            sizes = [count(size, "Each of hidden_layer_sizes") for size in sizes]
            if first:
                self._initialise(sizes, X.dtype)
            elif sizes != (old := [len(self.coefs_[0]), *map(len, self.intercepts_)]):
                raise ValueError(f"Training cannot go on from layers {old} with layers {sizes}.")
            model = self.to_module()
            if self._is_stochastic():
                self._descend(model, X, y, weights, incremental)
            else:
                self._minimise(model, dense(X), y, weights)
            layers = [layer for layer in model if hasattr(layer, "out_features")]
            self.coefs_: list[Array] = [layer.weight.numpy().T for layer in layers]
            self.intercepts_: list[Array] = [layer.bias.numpy() for layer in layers]
        return self

    def _initialise(self, sizes: list[int], dtype: Any) -> None:
        """The same draws as scikit-learn makes from `random_state`."""
        self._random = random = check_random_state(self.random_state)
        self.coefs_, self.intercepts_ = [], []
        for inputs, outputs in itertools.pairwise(sizes):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / (inputs + outputs))
            self.coefs_.append(random.uniform(-bound, bound, (inputs, outputs)).astype(dtype))
            self.intercepts_.append(random.uniform(-bound, bound, outputs).astype(dtype))
        self.n_layers_, self.n_outputs_, self.n_iter_, self.t_ = len(sizes), sizes[-1], 0, 0
        self.loss_curve_: list[float] = []
        self.validation_scores_: list[float] | None = None
        self.best_loss_: float | None = None
        self.best_validation_score_: float | None = None
        self._optimizer_state: Any = None

    def _objective(self, model: MLP, weights: Any) -> Loss:
        """The loss, plus alpha/2 Σ W² over the batch's total weight."""
        loss, parameters = self._loss_function(), model.parameters()
        # In a Tensor, so that a search over alpha compiles once.
        alpha = ag.tensor(self.alpha / (1 if weights is None else weights.mean()))

        @functools.wraps(loss)  # `fit` reads from the signature how the loss takes weights
        def penalised(prediction: Any, target: Any, **options: Any) -> Any:
            penalty = losses.l2_penalty(parameters, alpha / len(prediction))
            return loss(prediction, target, **options) + penalty

        return penalised if self.alpha else loss

    def _optimizer(self, model: MLP, incremental: bool) -> optim.Optimizer:
        settings: dict[str, Any] = {"momentum": self.momentum, "nesterov": self.nesterovs_momentum}
        if self.solver == "adam":
            settings = {"betas": (self.beta_1, self.beta_2), "eps": self.epsilon}
        optimizer = (optim.Adam if self.solver == "adam" else optim.SGD)(model.parameters())
        if incremental and self._optimizer_state is not None:
            # `fit` compiles after so many steps, which pays only if they are in this one call.
            optimizer.load_state_dict(self._optimizer_state | {"steps": 0})
        else:
            self._rate_factor, self._stalled = 1.0, 0
        for name, value in {**settings, "lr": self.learning_rate_init * self._rate_factor}.items():
            setattr(optimizer, name, value)
        return optimizer

    def _descend(self, model: MLP, X: Any, y: Array, weights: Any, incremental: bool) -> None:
        optimizer, best = self._optimizer(model, incremental), None
        data = [X, y] if weights is None else [X, y, weights]
        if self.early_stopping:
            binary = isinstance(self, ClassifierMixin) and y.ndim == 1 and len(self.classes_) == 2
            strata = y if binary and np.bincount(y, minlength=2).min() > 1 else None
            parts = train_test_split(
                *data,
                test_size=self.validation_fraction,
                random_state=self._random,
                stratify=strata,
            )
            data, held_out = parts[::2], parts[1::2]
            if len(held_out[1]) < 2:
                raise ValueError("The validation set has one row. Increase validation_fraction.")
            self.best_validation_score_ = None  # an earlier fit held out other rows

        def after_epoch(history: History) -> bool:
            nonlocal best
            self.n_iter_, self.t_ = history.epochs, self.t_ + len(data[1])
            self.loss_ = history.loss[-1]
            self.loss_curve_.append(self.loss_)
            if self.early_stopping:
                score = self._validation_score(self._outputs(model, held_out[0]), *held_out[1:])
                self.validation_scores_ = [*(self.validation_scores_ or []), score]
                earlier = self.best_validation_score_
                if (gain := math.inf if earlier is None else score - earlier) > 0:
                    self.best_validation_score_, best = score, model.state_dict()
            else:
                gain = math.inf if self.best_loss_ is None else self.best_loss_ - self.loss_
                self.best_loss_ = self.loss_ if gain > 0 else self.best_loss_
            if self.verbose:
                scored = f", validation score = {score:.6f}" if self.early_stopping else ""
                print(f"Iteration {self.n_iter_}, loss = {self.loss_:.8f}{scored}")
            return self._adapt(optimizer, gain)

        self.n_iter_ = 0
        size = 200 if self.batch_size == "auto" else count(self.batch_size, "batch_size")
        try:
            with seeded(self._random.randint(2**31)):
                history = fit(
                    model,
                    **self._batches(size, *data),
                    loss=self._objective(model, data[2] if data[2:] else None),
                    optimizer=optimizer,
                    epochs=1 if incremental else count(self.max_iter, "max_iter"),
                    callback=after_epoch,
                    progress=False,
                )
            if history.stopped == "epochs" and not incremental:
                _warn_unconverged(f"all max_iter={self.max_iter} epochs were used")
        except KeyboardInterrupt:
            warnings.warn("Training was interrupted; the weights so far are kept.", stacklevel=4)
        self._optimizer_state = optimizer.state_dict()
        if best is not None:
            model.load_state_dict(best)

    def _adapt(self, optimizer: optim.Optimizer, gain: float) -> bool:
        """Set the next epoch's rate from this one's improvement, and say whether to stop."""
        self._stalled = 0 if gain >= self.tol else self._stalled + 1
        schedule = self.learning_rate if self.solver == "sgd" else "constant"
        if schedule == "invscaling":
            self._rate_factor = (self.t_ + 1) ** -self.power_t
        elif schedule == "constant":
            return self._stalled > self.n_iter_no_change
        elif self._stalled > self.n_iter_no_change and optimizer.lr > 1e-6:
            self._rate_factor, self._stalled = self._rate_factor / 5, 0
        optimizer.lr = self.learning_rate_init * self._rate_factor
        return self._stalled > self.n_iter_no_change

    def _batches(self, size: int, X: Any, y: Array, weights: Any = None) -> dict[str, Any]:
        """`fit`'s data arguments. A big sparse matrix is made dense a batch at a time."""
        if isinstance(X, np.ndarray) or math.prod(X.shape) <= DENSE_AT_ONCE:
            options = {"batch_size": size, "shuffle": self.shuffle}
            return {"x": dense(X), "y": y, "sample_weight": weights, **options}
        counted = np.arange(len(y)) if weights is None else np.flatnonzero(weights)

        def epoch() -> Iterator[tuple[Array, ...]]:
            order = self._random.permutation(counted) if self.shuffle else counted
            for rows in np.split(order, range(size, len(order), size)):
                yield X[rows].toarray(), y[rows], *([] if weights is None else [weights[rows]])

        return {"x": epoch}

    def _minimise(self, model: MLP, X: Array, y: Array, weights: Any) -> None:
        """SciPy's L-BFGS-B, whose limits and counts `tol`, `max_fun` and `n_iter_` refer to."""
        from scipy.optimize import minimize  # type: ignore[import-untyped, unused-ignore]

        loss, parameters = batch_loss(self._objective(model, weights)), model.parameters()
        edges = np.cumsum([0, *[parameter.size for parameter in parameters]]).tolist()
        data = (X, y) if weights is None else (X, y, weights / weights.mean())

        def move_to(point: Any) -> None:
            for parameter, start, stop in zip(parameters, edges, edges[1:], strict=False):
                parameter.assign(point[start:stop].reshape(parameter.shape))
                parameter.grad = None

        def evaluate(point: Any, x: Any, *targets: Any) -> tuple[Any, Any]:
            move_to(point)
            value = loss(model(x), *targets)
            value.backward()
            return value.detach(), np.concatenate([np.ravel(p.grad) for p in parameters])  # type: ignore[arg-type]

        compiled, calls = ag.jit(evaluate), itertools.count()

        def for_scipy(point: Array) -> tuple[float, Array]:
            function = evaluate if next(calls) < 40 else compiled  # a short fit skips the compiler
            value, gradient = function(point, *data)
            return value.item(), gradient.numpy().astype(np.float64)

        def report(intermediate_result: Any) -> None:
            self.loss_curve_.append(float(intermediate_result.fun))
            if self.verbose:
                print(f"Iteration {len(self.loss_curve_)}, loss = {self.loss_curve_[-1]:.8f}")

        start = np.concatenate([parameter.numpy().ravel() for parameter in parameters])
        options = {"maxiter": self.max_iter, "maxfun": self.max_fun, "gtol": self.tol}
        with ag.enable_grad(), np.errstate(all="ignore"):
            result = minimize(
                for_scipy, start, method="L-BFGS-B", jac=True, callback=report, options=options
            )
        if not np.isfinite(result.fun):
            raise ValueError(f"The loss became {result.fun}. Scale the data.")
        move_to(result.x)
        self.n_iter_, self.loss_ = result.nit, float(result.fun)
        if not result.success:
            _warn_unconverged(f"L-BFGS ended with {result.message!r}")

    def _outputs(self, model: MLP, X: Any) -> Array:
        """The network's output, before `out_activation_`."""
        if isinstance(X, np.ndarray):
            return predict(model, X)
        blocks = gen_batches(X.shape[0], max(DENSE_AT_ONCE // X.shape[1], 1))
        return np.concatenate([predict(model, X[rows].toarray()) for rows in blocks])

    def _checked_outputs(self, X: Any) -> Array:
        refuse_mask(X, "X")
        return self._outputs(self.to_module(), validate_data(self, X, reset=False, **FEATURES))


def _warn_unconverged(reason: str) -> None:
    warnings.warn(f"Training has not converged: {reason}.", ConvergenceWarning, stacklevel=5)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    with _borrowing_generator:
        state = ag.random.get_state()
        ag.random.seed(seed)
        try:
            yield
        finally:
            ag.random.set_state(state)


@contextlib.contextmanager
def _unchanged_on_error(estimator: Any) -> Iterator[None]:
    attributes = vars(estimator)
    before = {k: v.copy() if k == "loss_curve_" else v for k, v in attributes.items()}
    try:
        yield
    except BaseException:
        attributes.clear()
        attributes.update(before)
        raise
