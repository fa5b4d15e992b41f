"""Layers in a row or side by side, and the fully connected network."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import autograd_lite as ag

from ..arguments import count, within
from ..init import Initialiser
from ..module import Module
from ..sparse import SparseRows
from . import activations
from .activations import Activation
from .dropout import Dropout
from .linear import Bias, Linear

Layer = Callable[..., Any]


class _Listed(Module):
    """Modules or functions, named by their positions and indexed like a list."""

    def __init__(self, *layers: Layer) -> None:
        self.layers = [_checked(layer) for layer in layers]

    def _members(self) -> Mapping[str, Any]:
        others = {name: value for name, value in vars(self).items() if name != "layers"}
        return {str(position): layer for position, layer in enumerate(self.layers)} | others

    def _layer_arguments(self) -> dict[str, Any]:
        return {}

    def append(self, layer: Layer) -> Self:
        self.layers.append(_checked(layer))
        return self

    def __getitem__(self, index: int) -> Any:
        return self.layers[index]

    def __setitem__(self, index: int, layer: Layer) -> None:
        self.layers[index] = _checked(layer)

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)


class Sequential(_Listed):
    """Apply modules or functions in turn. It is indexed like a list.

    >>> nn.Sequential(nn.Linear(2, 3), np.tanh, nn.Linear(3, 1))
    Sequential(
      0: Linear(2, 3)  # 9 parameters
      1: tanh
      2: Linear(3, 1)  # 4 parameters
    )  # 13 parameters
    """

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]


class Concatenate(_Listed):
    """Give each part of a tuple to its own layer, and join their outputs along the last axis.

    >>> numbers, codes = np.ones((5, 3)), [0, 1, 2, 1, 0]
    >>> nn.Concatenate(nn.Identity(), nn.Embedding(3, 4))((numbers, codes)).shape
    (5, 7)
    """

    def forward(self, x: tuple[Any, ...]) -> ag.Tensor:
        if not isinstance(x, tuple) or len(x) != len(self):
            got = f"{len(x)} parts" if isinstance(x, tuple) else f"a {type(x).__name__}"
            raise ValueError(
                f"Concatenate takes a tuple with a part for each of its {len(self)} layers, but "
                f"got {got}."
            )
        outputs = [ag.astensor(layer(part)) for layer, part in zip(self, x, strict=True)]
        return ag.astensor(np.concatenate(outputs, -1))


def _checked(layer: Any) -> Layer:
    if isinstance(layer, type):
        raise TypeError(f"Sequential takes layers, not classes: write {layer.__name__}().")
    if not callable(layer):
        raise TypeError(
            f"Sequential takes modules or functions, not a {type(layer).__name__}. "
            "Unpack a list, as in Sequential(*layers)."
        )
    return layer  # type: ignore[no-any-return]


class MLP(Sequential):
    """A fully connected network, from shape (rows, sizes[0]) to (rows, sizes[-1]).

    Each hidden layer is a `Linear`, then `activation`, then `Dropout` if `dropout` is above 0.
    An activation is a name, a module or any function. By default a weight starts from He's
    initialiser where ReLU or its kin follows, and from Glorot's elsewhere.

    >>> [parameter.shape for parameter in nn.MLP([4, 8, 3]).parameters()]
    [(8, 4), (8,), (3, 8), (3,)]
    """

    def __init__(
        self,
        sizes: Iterable[int],
        activation: Activation = "relu",
        output_activation: Activation = None,
        bias: Bias = True,
        dropout: float = 0.0,
        init: Initialiser | None = None,
        dtype: DTypeLike = np.float32,
        *,
        bias_init: Initialiser = "zeros",
    ) -> None:
        super().__init__()
        widths = [count(size, "Each of sizes") for size in sizes] if np.iterable(sizes) else []
        if len(widths) < 2:
            raise ValueError(f"sizes lists every width, as in [inputs, 32, outputs], not {sizes}.")
        dropout = within(dropout, "dropout", 0, 1)
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths), start=2):
            hidden = depth < len(widths)
            function = activations.build(activation if hidden else output_activation)
            chosen = init or ("he" if activations.rectifies(function) else "glorot")
            self.append(
                Linear(inputs, outputs, bias, init=chosen, bias_init=bias_init, dtype=dtype)
            )
            if function is not None:
                self.append(function)
            if hidden and dropout:
                self.append(Dropout(dropout))

    if TYPE_CHECKING:  # the output of any other Sequential is whatever its last layer gives

        def forward(self, x: ArrayLike | SparseRows) -> ag.Tensor: ...
