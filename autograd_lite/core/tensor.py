"""A Tensor is an array, the node that made it, and a place for its gradient.

The array is never written to while anything else can see it: an update gives the Tensor another
array. So graphs, views and other tensors share arrays freely, and none changes behind another.
"""

import operator
import weakref
from typing import Any, Self

import numpy as np

from . import tree
from .graph import Node, backpropagate, leads_to_leaf, topological_order
from .interface import IMPLEMENTATIONS, ArrayInterface, UnsupportedError
from .modes import current_mode, enable_grad, no_grad, notify


class Tensor(ArrayInterface):
    """An array that remembers how it was computed. Make one with `ag.tensor`."""

    __slots__ = ("__weakref__", "_grad", "_is_view", "_node")
    _node: Node | None
    _grad: "Tensor | None"
    _is_view: bool

    def __init__(self, data: Any, requires_grad: bool = False, dtype: Any = None) -> None:
        source = as_operand(data)
        if dtype is None:
            promote = requires_grad and source.dtype.kind != "f"
            dtype = np.float64 if promote else source.dtype.newbyteorder("=")
        if isinstance(source, Tensor):
            source = IMPLEMENTATIONS[np.astype](source, dtype)
            if requires_grad and source._is_being_differentiated():
                raise ValueError(
                    "This data already requires grad, and a new leaf would cut its graph. Use it "
                    "as it is, with .retain_grad() to see its gradient, or pass data.detach()."
                )
            self._data, self._node = source._data, None if requires_grad else source._node
        else:
            self._data, self._node = require_real(np.array(source, dtype, order="C")), None
            if current_mode().observers:
                notify("created", self)
        self._grad, self._is_view = None, False
        if requires_grad:
            self.requires_grad = True

    def backward(
        self, gradient: Any = None, retain_graph: bool = False, create_graph: bool = False
    ) -> None:
        """Add the derivative of this tensor to `.grad` of every leaf that it depends on.

        A tensor of several elements needs a `gradient` of its shape, which weights them. The
        graph is freed unless `retain_graph`; `create_graph` makes the gradients differentiable.

        >>> x = ag.tensor([1.0, 2.0], requires_grad=True)
        >>> np.sum(x * x).backward()
        >>> x.grad
        tensor([2., 4.])
        """
        if self._node is None:
            raise RuntimeError(
                "backward() needs a tensor that depends on one with requires_grad=True, and "
                "that was computed outside no_grad()."
            )
        if gradient is None and self.size != 1:
            raise ValueError(
                f"backward() needs a scalar, but this tensor has shape {self.shape}. Reduce it "
                "first, as in loss.sum() or loss.mean(), or pass a gradient of that shape."
            )
        on_tensors = create_graph or bool(current_mode().observers)
        with enable_grad(create_graph):
            if gradient is None:
                seed: Any = np.array(1, self.dtype, ndmin=self.ndim)
            else:
                seed = self._like_self(gradient, "backward's gradient")
                seed = seed if on_tensors else seed._data
            found = backpropagate(
                [(self._node, seed)],
                retain_graph=retain_graph or create_graph,
                wrap=wrap if on_tensors else None,
            )
            for node, cotangent in found.items():
                holder = node.holder()
                if holder is not None:
                    grad = Tensor(cotangent) if on_tensors else wrap(np.asarray(cotangent))
                    earlier = holder.grad
                    holder._set_grad(grad if earlier is None else earlier + grad)

    @property
    def grad(self) -> "Tensor | None":
        """The sum of the gradients that `backward` has found since this was last set to None."""
        if current_mode().observers:
            notify("accessed", self, "get grad")
        return self._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is not None and value is not self._grad:
            value = self._like_self(value, ".grad")
        self._set_grad(value)

    def _set_grad(self, value: "Tensor | None") -> None:
        if current_mode().observers:
            notify("accessed", self, "set grad")
        self._grad = value

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to or through this tensor. Set it on a leaf to (un)freeze it."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if not self.is_leaf:
            raise RuntimeError("Only a leaf can be frozen. Use .detach() on a computed tensor.")
        if self.dtype.kind != "f":
            raise TypeError(f"A tensor of {self.dtype} has no gradient. Use .astype(float) first.")
        notify("accessed", self, "set value")
        self._move_to(Node() if wanted else None)
        if wanted:
            self.retain_grad()

    @property
    def is_leaf(self) -> bool:
        return self._node is None or self._node.primitive is None

    def retain_grad(self) -> None:
        """Have `backward` fill `.grad` of this tensor too, although it is not a leaf."""
        if self._node is None:
            raise RuntimeError("retain_grad() needs a tensor that requires grad.")
        self._node.holder = weakref.ref(self)

    def leaves(self) -> list["Tensor"]:
        """The tensors whose `.grad` a `backward` from here would fill.

        >>> w = ag.tensor(2.0, requires_grad=True)
        >>> (3 * w).leaves()
        [tensor(2., requires_grad=True)]
        """
        nodes = topological_order([self._node] if self._node else [])
        return [leaf for node in nodes if node.holder and (leaf := node.holder()) is not None]

    def detach(self) -> "Tensor":
        """The same values, as a constant."""
        return IMPLEMENTATIONS["detach"](self)  # type: ignore[no-any-return]

    # Updates

    def assign(self, value: Any) -> Self:
        """Replace the values, keeping shape and dtype. Not differentiated; a scalar fills."""
        if current_mode().observers:
            notify("accessed", self, "set value")
        elif type(value) is Tensor:
            new, old = value._data, self._data
            if new.shape == old.shape and new.dtype is old.dtype:
                return self._take(new, None)
        with no_grad():
            value = as_operand(value)
            if value.ndim == 0 and self.ndim != 0:
                value = np.broadcast_to(value, self.shape)
            return self._take(self._like_self(value, "The assigned value")._data, None)

    def _update(self, ufunc: np.ufunc, other: Any) -> Self:
        """`self += other` and its kin."""
        if self._is_view:
            raise RuntimeError(
                "An in-place update of a view would not reach the tensor that it came from. "
                "Write `v = v + u`, or `t = t.at[index].add(u)` to update the original."
            )
        if self._node is not None and self.is_leaf and current_mode().grad_enabled:
            raise RuntimeError(
                "A leaf that is being differentiated cannot be updated in place. Write "
                "`t = t + u`, or update a parameter inside `with ag.no_grad():`."
            )
        if current_mode().observers:
            notify("accessed", self, "set value")
        result = IMPLEMENTATIONS[ufunc](self, other)
        if (result.shape, result.dtype) != (self.shape, self.dtype):
            result = self._like_self(result, f"The result of the in-place {ufunc.__name__}")
        return self._take(result._data, result._node)

    def _take(self, data: np.ndarray[Any, Any], node: Node | None) -> Self:
        self._data = data
        old = self._node
        if old is not node and (old is None or old.primitive is not None):  # a leaf stays a leaf
            self._move_to(node)
        return self

    def _move_to(self, node: Node | None) -> None:
        if self._node is not None and self._node.holder is not None:
            if node is not None:
                node.holder = self._node.holder
            self._node.holder = None
        self._node = node

    def _like_self(self, value: Any, what: str) -> "Tensor":
        value = as_operand(value)
        if value.shape != self.shape:
            raise ValueError(f"{what} has shape {value.shape}, but must have shape {self.shape}.")
        if not np.can_cast(value.dtype, self.dtype, "same_kind"):
            raise TypeError(
                f"{what} is {value.dtype}, which does not fit a tensor of {self.dtype}. "
                "Convert one of them with .astype()."
            )
        return Tensor(value, dtype=self.dtype)

    # Leaving the graph

    def _is_being_differentiated(self) -> bool:
        node = self._node
        return node is not None and current_mode().grad_enabled and leads_to_leaf([node])

    def _read(self, how: str) -> np.ndarray[Any, Any]:
        if current_mode().observers:
            notify("read", self, how)
        return self._data

    def _export(self, how: str) -> np.ndarray[Any, Any]:
        if self._is_being_differentiated():
            raise UnsupportedError(
                f"{how}: that would drop the gradient of a tensor of shape {self.shape}. Keep to "
                "NumPy calls that take Tensors: np.exp(t) for math.exp(t), `array @ t` for "
                "array.dot(t), frame.to_numpy() @ t for frame @ t, ag.logsumexp for SciPy's, "
                "np.stack([a, b]) for np.array([a, b]), t.at[i].set(v) for item "
                "assignment, or ag.primitive for a rule of your own. If no gradient is wanted, "
                "use .item(), .numpy() or .detach()."
            )
        values = self._read(how).view()
        values.flags.writeable = False
        return values

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy of the values."""
        return self._read(".numpy()").copy()

    def item(self, *index: Any) -> Any:
        return self._read(".item()").item(*index)

    def tolist(self) -> Any:
        return self._read(".tolist()").tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._export("Conversion to an ndarray"), dtype, copy=copy is not False)

    def __float__(self) -> float:
        return float(self._export("Conversion to a float").item())

    def __int__(self) -> int:
        return int(self._read("int()").item())

    def __index__(self) -> int:
        operator.index(self._data)  # NumPy tries this on any index: refuse before reading
        return operator.index(self._read("Use as an index"))

    def __bool__(self) -> bool:
        return bool(self._read("A branch on a tensor's value"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item()) if digits is None else self.round(digits)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        if self.size == 1:
            return format(self._data.item(), spec)
        return np.array2string(self._data, formatter={"all": lambda x: format(x, spec)})

    def __repr__(self) -> str:
        text = np.array2string(self._data, separator=", ", prefix="tensor(")
        if self.dtype not in (np.float64, np.int64, np.bool_):
            text += f", dtype={self.dtype}"
        return f"tensor({text}{', requires_grad=True' if self.requires_grad else ''})"

    def __reduce__(self) -> tuple[Any, ...]:
        values = self.numpy() if self.is_leaf else self._export("Copying or pickling")
        leaf = self.is_leaf and self.requires_grad
        state = (getattr(self, "__dict__", None) or None, {"_grad": self._grad})
        return _restore, (type(self), values, leaf), state


def _restore(kind: type[Tensor], values: Any, requires_grad: bool) -> Tensor:
    restored = object.__new__(kind)
    Tensor.__init__(restored, values, requires_grad)
    return restored


def wrap(data: np.ndarray[Any, Any], node: Node | None = None) -> Tensor:
    """A Tensor around an array that nobody will change, with no copy and no checks."""
    result = object.__new__(Tensor)
    result._data = data
    result._node = node
    result._grad = None
    result._is_view = False
    return result


def tensor(data: Any, requires_grad: bool = False, dtype: Any = None) -> Tensor:
    """A Tensor with a copy of `data`. Tensors in `data` keep their gradients.

    >>> ag.tensor([1, 2], requires_grad=True)
    tensor([1., 2.], requires_grad=True)
    """
    return Tensor(data, requires_grad, dtype)


def astensor(data: Any, dtype: Any = None) -> Tensor:
    """`data` itself if it is a Tensor of this dtype, and else `ag.tensor(data, dtype=dtype)`."""
    # While jit records, a plain array is an instance of both classes.
    if isinstance(data, Tensor) and (dtype is None or data._data.dtype == dtype):
        return Tensor(data) if isinstance(data, np.ndarray) else data
    return Tensor(data, dtype=dtype)


def as_operand(data: Any) -> Any:
    """A Tensor or a real ndarray, with no copy where possible. Lists of Tensors are stacked."""
    if isinstance(data, Tensor):
        return data
    if type(data) is np.ndarray:
        return require_real(data)
    if isinstance(data, list | tuple) and any(isinstance(x, Tensor) for x in tree.flatten(data)[0]):
        return IMPLEMENTATIONS[np.stack]([as_operand(item) for item in data])
    if type(data).__module__.startswith("numpy.ma.") and np.ma.is_masked(data):
        raise TypeError("A masked array would lose its mask. Use .filled(value) or .compressed().")
    array = np.asarray(data)
    if array.dtype == object and hasattr(data, "dtypes"):  # pandas boxes a mix with booleans
        array = np.array(array.tolist())
    return require_real(array)


def require_real(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if array.dtype.kind not in "fiub":
        fix = "Keep real and imaginary parts apart" if array.dtype.kind == "c" else "Use numbers"
        raise TypeError(f"Tensors hold real numbers, but this data is {array.dtype}. {fix}.")
    return array


def to_plain(value: Tensor) -> Any:
    """What a function returns for plain arguments: a NumPy value, or an observer's stand-in."""
    for observer in reversed(current_mode().observers):
        stand_in = observer.plain(value)
        if stand_in is not None:
            return stand_in
    return value._data.copy() if value.ndim else value._data[()]
