"""What is switched on in this thread: graph building, and observers of every operation."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ContextDecorator, contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Any


class Observer:
    """Watches the engine at work. `jit`, `vmap` and `detect_anomaly` are observers.

    By default backward then runs its rules on Tensors, so that it sees those operations too.
    Every result has a new array object, so an observer can know a value by its array.

    >>> class Namer(ag.Observer):
    ...     def operation(self, primitive, args, params, result):
    ...         print(primitive.name, result.shape)
    >>> with ag.observing(Namer()):
    ...     _ = np.sin(ag.tensor([1.0, 2.0]))
    sin (2,)
    """

    has_samples = False  # whether it keeps further values behind each tensor, as `vmap` does
    is_for_other_values = True  # whether what it sees must also hold for other data, as for `jit`
    follows_backward = True  # if no observer does, backward may stay on plain arrays

    def operation(
        self, primitive: Any, args: Sequence[Any], params: dict[str, Any], result: Any
    ) -> None:
        """`primitive(*args, **params)` made `result`: a Tensor, or a tuple of them."""

    def failed(self, primitive: Any, args: Sequence[Any]) -> None:
        """`primitive(*args)` is raising an error."""

    def created(self, tensor: Any) -> None:
        """`tensor` was made from data that held no Tensor."""

    def copied(self, tensor: Any) -> None:
        """`tensor` is a copy of another. The last `operation` made its array."""

    def sampled(self, tensor: Any) -> None:
        """`tensor` is one sample, and `vmap` has just computed the whole batch behind it."""

    def assigning(self, tensor: Any) -> None:
        """`tensor.assign` was called. For this and any other update, `accessed` follows."""

    def pulled_back(self, node: Any, shares: Sequence[Any]) -> None:
        """Backward turned the cotangent of `node` into `shares`, one for each input."""

    def read(self, tensor: Any, how: str) -> None:
        """The values of `tensor` are leaving for Python, where nobody can follow them."""

    def accessed(self, tensor: Any, what: str) -> None:
        """State is about to be used: `what` is "set value", "get grad" or "set grad"."""

    def plain(self, tensor: Any) -> Any:
        """A stand-in for `tensor` as a plain array, or None if it need not be followed."""


@dataclass(slots=True)  # each operation reads it, and a named tuple is three times as slow
class Mode:
    grad_enabled: bool
    observers: tuple[Observer, ...]  # outermost first

    def follows_backward(self) -> bool:
        return bool(self.observers) and any(x.follows_backward for x in self.observers)


_UNOBSERVED = (Mode(False, ()), Mode(True, ()))  # indexed by `grad_enabled`
_mode = ContextVar("autograd_lite.mode", default=_UNOBSERVED[True])
current_mode = _mode.get


@contextmanager
def in_mode(mode: Mode) -> Iterator[None]:
    """A context in which this thread has `mode`, whatever was switched on outside."""
    token = _mode.set(mode)
    try:
        yield
    finally:
        _mode.reset(token)


class enable_grad(ContextDecorator):
    """Build graphs again inside `no_grad`. A context manager and a decorator.

    >>> with ag.no_grad(), ag.enable_grad():
    ...     ag.is_grad_enabled()
    True
    """

    def __init__(self, enabled: bool = True) -> None:
        self._enabled = enabled
        self._tokens: list[Token[Mode]] = []

    def __enter__(self) -> None:
        observers = current_mode().observers
        mode = Mode(self._enabled, observers) if observers else _UNOBSERVED[bool(self._enabled)]
        self._tokens.append(_mode.set(mode))

    def __exit__(self, *_: object) -> None:
        _mode.reset(self._tokens.pop())

    def _recreate_cm(self) -> "enable_grad":
        return enable_grad(self._enabled)  # each call of a decorated function, in any thread


def no_grad() -> enable_grad:
    """Build no graph in this thread. A context manager and a decorator.

    >>> x = ag.tensor(2.0, requires_grad=True)
    >>> with ag.no_grad():
    ...     (x * x).requires_grad
    False
    """
    return enable_grad(False)


def is_grad_enabled() -> bool:
    """False inside `no_grad`.

    >>> ag.no_grad()(ag.is_grad_enabled)()
    False
    """
    return current_mode().grad_enabled


def is_observed() -> bool:
    """Whether `jit`, `vmap` or a check is following the operations that run now.

    >>> ag.is_observed()
    False
    """
    return bool(current_mode().observers)


def observing(observer: Observer) -> AbstractContextManager[None]:
    """A context in which `observer` is told what the engine does in this thread.

    >>> with ag.observing(ag.Observer()):
    ...     ag.is_observed()
    True
    """
    mode = current_mode()
    return in_mode(Mode(mode.grad_enabled, (*mode.observers, observer)))


def notify(event: str, *details: Any) -> None:
    """Tell each observer. What it computes in turn is seen only by those outside it."""
    mode = current_mode()
    grad_enabled, observers = mode.grad_enabled, mode.observers
    for depth, observer in enumerate(observers):
        outer = Mode(grad_enabled, observers[:depth]) if depth else _UNOBSERVED[bool(grad_enabled)]
        token = _mode.set(outer)
        try:
            getattr(observer, event)(*details)
        finally:
            _mode.reset(token)
