"""Recurrent layers: one product for all the inputs, and then `ag.scan` along the steps."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import autograd_lite as ag

from .. import init as initialisers
from ..arguments import count, within
from ..init import Initialiser
from ..module import Module
from .dropout import dropped
from .inputs import as_real

Carry = tuple[Any, ...]  # the hidden state, and an LSTM's cell, each of shape (rows, hidden_size)

_TENSORS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Recurrent(Module):
    _gates: int
    _states: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        init: Initialiser | None = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.input_size = count(input_size, "input_size")
        self.hidden_size = count(hidden_size, "hidden_size")
        self.num_layers, self.bias = count(num_layers, "num_layers"), bool(bias)
        self.batch_first, self.bidirectional = bool(batch_first), bool(bidirectional)
        self.dropout = within(dropout, "dropout", 0, 1)
        bound, gates = self.hidden_size**-0.5, self._gates * self.hidden_size
        init = init or (lambda shape: ag.random.uniform(-bound, bound, size=shape))
        for layer in range(self.num_layers):
            inputs = self.hidden_size * (1 + self.bidirectional) if layer else self.input_size
            shapes = [(gates, inputs), (gates, self.hidden_size), *[(gates,)] * (2 * self.bias)]
            for suffix in self._suffixes(layer):
                for name, shape in zip(_TENSORS, shapes, strict=False):
                    setattr(self, name + suffix, initialisers.parameter(init, shape, dtype))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _cell(self, carry: Carry, given: Any, recurring: Any) -> Carry:
        """The next carry, from what the input and the hidden state each add to all the gates."""
        raise NotImplementedError

    def forward(self, x: Any, hx: Any = None) -> tuple[ag.Tensor, Any]:
        x = as_real(x, vars(self)["weight_ih_l0"].dtype)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            axes = "rows, steps" if self.batch_first else "steps, rows"
            raise ValueError(
                f"{type(self).__name__}({self._describe()}) takes shape ({axes}, "
                f"{self.input_size}), but got shape {x.shape}. For one feature, pass x[..., None]."
            )
        lone = x.ndim == 2
        x = x[:, None] if lone else x.swapaxes(0, 1) if self.batch_first else x
        first = self._first_states(hx, x, lone)
        last: list[Carry] = []
        for layer in range(self.num_layers):
            x, outputs = dropped(x, self.dropout) if layer and self.training else x, []
            for suffix in self._suffixes(layer):
                carry, output = self._run(x, tuple(state[len(last)] for state in first), suffix)
                last.append(carry)
                outputs.append(output)
            x = np.concatenate(outputs, -1) if self.bidirectional else outputs[0]
        states = [
            np.stack(each)[:, 0] if lone else np.stack(each) for each in zip(*last, strict=True)
        ]
        x = x[:, 0] if lone else x.swapaxes(0, 1) if self.batch_first else x
        return x, states[0] if self._states == 1 else tuple(states)

    def _first_states(self, given: Any, x: Any, lone: bool) -> list[Any]:
        shape = (self.num_layers * (1 + self.bidirectional), x.shape[1], self.hidden_size)
        if given is None:
            return [ag.tensor(np.zeros(shape, x.dtype))] * self._states
        several = self._states > 1 and isinstance(given, tuple | list)
        states = [as_real(state, x.dtype) for state in (given if several else [given])]
        wanted = shape[::2] if lone else shape
        if [state.shape for state in states] != [wanted] * self._states:
            raise ValueError(
                f"{type(self).__name__} starts from {'a pair (h, c)' if self._states > 1 else 'h'} "
                f"of shape {wanted}, but got {[state.shape for state in states]}."
            )
        return [state.reshape(shape) for state in states]

    def _run(self, x: Any, carry: Carry, suffix: str) -> tuple[Carry, Any]:
        tensors: list[Any] = [vars(self).get(name + suffix) for name in _TENSORS]
        weight_ih, weight_hh, bias_ih, bias_hh = tensors

        def step(carry: Carry, given: Any) -> tuple[Carry, Any]:
            carry = self._cell(carry, given, ag.affine(carry[0], weight_hh, bias_hh))
            return carry, carry[0]

        given = ag.affine(x, weight_ih, bias_ih)
        return ag.scan(step, carry, given, reverse=suffix.endswith("reverse"))


class GRU(_Recurrent):
    """Gated recurrent units over (rows, steps, input_size), from a state `hx` or from zeros.

    Returns each step's state, of shape (rows, steps, directions * hidden_size), and the last one
    of each layer and direction, of shape (layers * directions, rows, hidden_size).

    >>> outputs, last = nn.GRU(3, 8)(np.ones((5, 20, 3)))
    >>> outputs.shape, last.shape
    ((5, 20, 8), (1, 5, 8))
    """

    _gates, _states = 3, 1

    def _cell(self, carry: Carry, given: Any, recurring: Any) -> Carry:
        new, old = np.split(given, 3, -1), np.split(recurring, 3, -1)
        reset, keep = ag.sigmoid(new[0] + old[0]), ag.sigmoid(new[1] + old[1])
        candidate = np.tanh(new[2] + reset * old[2])
        return (candidate + keep * (carry[0] - candidate),)


class LSTM(_Recurrent):
    """Long short-term memory. As `GRU`, but `hx` and the last state are pairs (hidden, cell).

    >>> outputs, (hidden, cell) = nn.LSTM(3, 8, bidirectional=True)(np.ones((5, 20, 3)))
    >>> outputs.shape, cell.shape
    ((5, 20, 16), (2, 5, 8))
    """

    _gates, _states = 4, 2

    def _cell(self, carry: Carry, given: Any, recurring: Any) -> Carry:
        admit, keep, candidate, show = np.split(given + recurring, 4, -1)
        cell = ag.sigmoid(keep) * carry[1] + ag.sigmoid(admit) * np.tanh(candidate)
        return ag.sigmoid(show) * np.tanh(cell), cell
