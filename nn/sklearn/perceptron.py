"""What both estimators share: the parameters, the solvers and the rules for stopping."""

import contextlib
import copy
import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

import autograd_lite as ag

from ..arguments import count, within
from ..layers import MLP, Linear
from ..marks import Changeable
from ..module import Module
from ..objective import Loss, batch_loss
from ..prediction import predict
from ..sparse import SparseRows, is_sparse
from ..state import Array, refuse_mask
from ..training import History, fit
from .descent import Descent, SparseInput, penalised, weights_of
from .inputs import FEATURES, checked_weights, dense, is_clean, one_of
from .minimising import minimise

Data = tuple[Any, Any, Any]  # X, y, and weights or None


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

    # Defaults for an estimator that an earlier release pickled, or that "lbfgs" fitted.
    _descent = None
    _stalled = 0

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on X of shape (rows, features), from new weights unless `warm_start`.

        `X_val` and `y_val` are scored after each iteration, into `validation_scores_` and
        `validation_loss_curve_`. With `early_stopping` they take the place of the held-out rows.
        """
        validation = X_val, y_val, sample_weight_val
        return self._fit((X, y, sample_weight), validation, incremental=False)

    def to_module(self) -> MLP:
        """An `nn.MLP` in eval mode, on a copy of the weights. It ends before `out_activation_`."""
        check_is_fitted(self, "coefs_")
        weights, biases = iter(self.coefs_), iter(self.intercepts_)
        network = MLP(
            [len(self.coefs_[0]), *map(len, self.intercepts_)],
            "sigmoid" if self.activation == "logistic" else self.activation,
            dropout=self.dropout,
            init=lambda shape: next(weights).T,
            bias_init=lambda shape: next(biases),
            dtype=self.coefs_[0].dtype,
        )
        if hasattr(self, "feature_names_in_"):
            network._columns = {"": tuple(self.feature_names_in_)}
        learned = vars(self).get("_activation_states", ())
        for activation, state in zip(_stateful_activations(network), learned, strict=False):
            activation.load_state_dict(state)
        return network.eval()

    def _network(self, sparse: bool) -> MLP:
        network = self.to_module().train()
        if sparse:
            network[0] = SparseInput(self.coefs_[0], self.intercepts_[0])
        return network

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
        if incremental and self.early_stopping:
            raise ValueError("partial_fit runs one epoch, so it needs early_stopping=False.")

    def _fit(self, data: Data, validation: Data, incremental: bool, classes: Any = None) -> Self:
        self._check_parameters(incremental)
        if (validation[0] is None) != (validation[1] is None):
            raise ValueError("A validation set needs both X_val and y_val.")
        with _unchanged_on_error(self):
            first = not (hasattr(self, "coefs_") and (incremental or self.warm_start))
            X, y, weights = self._checked(data, first)
            y, weights, outputs = self._targets(y, weights, first, incremental, classes)
            held_out = None
            if validation[0] is not None:
                X_val, y_val, weights_val = self._checked(validation, False, "_val")
                held_out = (X_val, *self._targets(y_val, weights_val, False, incremental, None)[:2])
            sizes = [X.shape[1], *np.atleast_1d(self.hidden_layer_sizes).tolist(), outputs]
            sizes = [count(size, "Each of hidden_layer_sizes") for size in sizes]
            if first:
                self._initialise(sizes, X.dtype)
            elif sizes != (old := [len(self.coefs_[0]), *map(len, self.intercepts_)]):
                raise ValueError(f"Training cannot go on from layers {old} with layers {sizes}.")
            data = X, y, weights
            if not self._is_stochastic():
                network = self._minimise(data, held_out)
            else:
                if self.early_stopping and held_out is None:
                    data, held_out = self._split(data, first)
                elif self.early_stopping and held_out and not first:  # it may be another set
                    start = predict(self.to_module(), held_out[0])
                    score = self._validation_score(start, *held_out[1:])
                    self.best_validation_score_: float | None = score
                network = self._descend(data, held_out, incremental)
            layers = weights_of(network)
            self.coefs_: list[Array] = [w.numpy().T if flip else w.numpy() for w, _, flip in layers]
            self.intercepts_: list[Array] = [bias.numpy() for _, bias, _ in layers]
            self._activation_states = [a.state_dict() for a in _stateful_activations(network)]
        return self

    def _checked(self, data: Data, first: bool, suffix: str = "") -> Data:
        for name, part in zip(("X", "y", "sample_weight"), data, strict=True):
            refuse_mask(part, name + suffix)
        X, y = data[:2]
        named = hasattr(self, "feature_names_in_")
        if first or named or not is_clean(X, y, self.n_features_in_):
            X, y = validate_data(self, X, y, multi_output=True, reset=first, **FEATURES)
        y = dense(y)
        y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
        return X, y, None if data[2] is None else checked_weights(data[2], len(y))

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
        self.best_validation_score_ = None
        self.validation_loss_curve_: list[float] | None = None
        self._descent, self._stalled, self._activation_states = None, 0, []
        self.__dict__.pop("_optimizer_state", None)

    def _split(self, data: Data, first: bool) -> tuple[Data, Data]:
        """The rows that scikit-learn would train on, and those that it would hold out."""
        y = data[1]
        binary = isinstance(self, ClassifierMixin) and y.ndim == 1 and len(self.classes_) == 2
        training, held_out = train_test_split(
            np.arange(len(y)),
            test_size=self.validation_fraction,
            random_state=self._random if first else self.random_state,
            stratify=y if binary and np.bincount(y, minlength=2).min() > 1 else None,
        )
        if len(held_out) < 2:
            raise ValueError("The validation set has one row. Increase validation_fraction.")
        return _rows(data, training), _rows(data, held_out)

    def _resumed(self, incremental: bool, sparse: bool) -> Descent:
        """The last call's descent for `partial_fit`, and else a new one, at the present weights."""
        descent, design = self._descent, (self.activation, self.dropout, self.coefs_[0].dtype)
        released = self.__dict__.pop("_optimizer_state", None)  # how release 0.1.0 kept it
        if descent is None or not incremental:
            descent = Descent(self, self._network(sparse and not released))
            if released and incremental:
                descent.optimizer.load_state_dict(released)
        elif design != self._design:
            descent = copy.copy(descent)
            descent.move_to(self._network(isinstance(descent.network[0], SparseInput)))
        else:  # the user may have edited them
            pairs = zip(weights_of(descent.network), self.coefs_, self.intercepts_, strict=True)
            for (weight, bias, flip), coefficients, intercepts in pairs:
                weight.assign(coefficients.T if flip else coefficients)
                bias.assign(intercepts)
        self._descent, self._design = descent, design
        return descent

    def _descend(self, data: Data, held_out: Data | None, incremental: bool) -> MLP:
        descent = self._resumed(incremental, is_sparse(data[0]))
        network = descent.network
        best = ag.Snapshot(network.parameters()) if self.early_stopping else None

        def after_epoch(history: History) -> bool:
            nonlocal best
            self.n_iter_, self.t_ = history.epochs, self.t_ + len(data[1])
            scores = [series[-1] for series in history.metrics.values()]
            score = self._record(history.loss[-1], *scores)
            if self.early_stopping:
                earlier = self.best_validation_score_
                if (gain := math.inf if earlier is None else score - earlier) > 0:
                    self.best_validation_score_, best = score, ag.Snapshot(network.parameters())
            else:
                gain = math.inf if self.best_loss_ is None else self.best_loss_ - self.loss_
                self.best_loss_ = self.loss_ if gain > 0 else self.best_loss_
            self._stalled = 0 if gain >= self.tol else self._stalled + 1
            stalled = self._stalled > self.n_iter_no_change
            stop = descent.end_epoch(self.t_, stalled)
            self._stalled *= stop or not stalled
            return stop

        self.n_iter_ = 0
        size = 200 if self.batch_size == "auto" else count(self.batch_size, "batch_size")
        try:
            with ag.random.drawing_from(descent.generator):
                ag.random.seed(self._random.randint(2**31))
                history = fit(
                    network,
                    *data[:2],
                    sample_weight=data[2],
                    batch_size=size,
                    shuffle=self.shuffle,
                    loss=descent.objective(self._loss_function(), self._alpha(data)),
                    optimizer=descent.optimizer,
                    epochs=1 if incremental else count(self.max_iter, "max_iter"),
                    validation=held_out,
                    metrics=self._metrics(held_out),
                    callback=after_epoch,
                    progress=False,
                )
            if history.stopped == "epochs" and not incremental:
                _warn_unconverged(f"all max_iter={self.max_iter} epochs were used")
        except KeyboardInterrupt:
            warnings.warn("Training was interrupted; the weights so far are kept.", stacklevel=4)
        if best is not None and self.n_iter_:
            best.restore()
        return network

    def _alpha(self, data: Data) -> float:
        """scikit-learn divides the penalty by the batch's total weight."""
        return float(self.alpha / (1 if data[2] is None else data[2].mean()))

    def _metrics(self, held_out: Data | None) -> dict[str, Loss]:
        """The score and the loss with no penalty, as functions of the outputs for these rows."""
        if held_out is None:
            return {}
        (_, y, weights), loss = held_out, batch_loss(self._loss_function())
        relative = None if weights is None else weights / weights.mean()
        return {
            "score": lambda outputs, _: self._validation_score(outputs, y, weights),
            "data_loss": lambda outputs, _: loss(ag.tensor(outputs), y, relative).item(),
        }

    def _record(self, loss: float, score: float = math.nan, held_out: float | None = None) -> float:
        """Note an iteration's loss and any `_metrics`, and return its score."""
        self.loss_, scored = loss, ""
        self.loss_curve_.append(loss)
        if held_out is not None:
            earlier = vars(self).get("validation_loss_curve_")
            self.validation_loss_curve_ = [*(earlier or []), held_out]
            self.validation_scores_ = [*(self.validation_scores_ or []), score]
            scored = f", validation score = {score:.6f}"
        if self.verbose:
            print(f"Iteration {self.n_iter_}, loss = {loss:.8f}{scored}")
        return score

    def _minimise(self, data: Data, held_out: Data | None) -> MLP:
        X, y, weights = data
        # With no dropout, since a line search needs the same loss each time.
        network, loss = self._network(is_sparse(X)).eval(), self._loss_function()
        self.n_iter_, self._descent = 0, None

        def report(value: float) -> None:
            self.n_iter_ += 1
            outputs = held_out and predict(network, held_out[0])
            self._record(value, *[f(outputs, None) for f in self._metrics(held_out).values()])

        result = minimise(
            network,
            penalised(loss, network, ag.tensor(self._alpha(data))) if self.alpha else loss,
            (
                X if isinstance(X, np.ndarray) else SparseRows.of(X, X.dtype),
                y,
                *([] if weights is None else [weights / weights.mean()]),
            ),
            {"maxiter": self.max_iter, "maxfun": self.max_fun, "gtol": self.tol},
            report,
        )
        self.n_iter_, self.loss_ = result.nit, float(result.fun)
        if not result.success:
            _warn_unconverged(f"L-BFGS ended with {result.message!r}")
        return network

    def _checked_outputs(self, X: Any) -> Array:
        """The network's output, before `out_activation_`."""
        refuse_mask(X, "X")
        network = self._network(is_sparse(X))
        outputs: Array = predict(network, validate_data(self, X, reset=False, **FEATURES))
        return outputs


def _rows(data: Data, rows: Array) -> Data:
    X, y, weights = data
    return X[rows], y[rows], None if weights is None else weights[rows]


def _stateful_activations(network: MLP) -> list[Module]:
    others = [layer for layer in network if type(layer) not in (Linear, SparseInput)]
    return [x for x in others if isinstance(x, Module) and vars(x) and x.named_tensors()]


def _warn_unconverged(reason: str) -> None:
    warnings.warn(f"Training has not converged: {reason}.", ConvergenceWarning, stacklevel=5)


@contextlib.contextmanager
def _unchanged_on_error(estimator: Perceptron) -> Iterator[None]:
    attributes, descent = vars(estimator), estimator._descent
    of_optimizer = descent.optimizer._parts() if descent else []
    go_back = Changeable([attributes, attributes.get("loss_curve_"), *of_optimizer]).marked()
    try:
        yield
    except BaseException:
        go_back()
        raise
