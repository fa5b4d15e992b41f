"""`jit`, and the function that it returns."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, overload

from .outcomes import FAILED, MISS

Parameters = ParamSpec("Parameters")
Others = ParamSpec("Others")
Returned = TypeVar("Returned")
Backend = Literal["native", "numpy"]


class Jitted(Generic[Parameters, Returned]):
    """A function compiled by `jit`. A compiled object, such as a module, keeps its attributes.

    >>> isinstance(ag.jit(np.sin), ag.Jitted)
    True
    """

    def __init__(
        self,
        function: Callable[Parameters, Returned],
        backend: Backend,
        strict: bool,
        warn: bool = True,
    ) -> None:
        # Late, so that a program with no jit does not wait for the compiler to be imported.
        from .dispatcher import Dispatcher

        self._settings = function, backend, strict, warn
        again = functools.partial(jit, backend=backend, warn=warn)
        self._dispatcher = Dispatcher(function, backend, strict, warn, again)
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        dispatcher = self._dispatcher
        result: Returned
        for call, demand in dispatcher.ready:
            result = call(args, kwargs)
            if result is FAILED:  # nothing has been changed
                result = dispatcher.call(args, kwargs, call)
                return result
            if result is not MISS:
                demand.hits += 1
                return result
        if dispatcher.resting > 0:
            dispatcher.resting -= 1
            return self._settings[0](*args, **kwargs)
        result = dispatcher.call(args, kwargs)
        return result

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Jitted[Concatenate[Any, Others], Returned]", instance: object, owner: Any = None
    ) -> "Jitted[Others, Returned]": ...
    def __get__(self, instance: object, owner: Any = None) -> Any:
        return self if instance is None else BoundJitted(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        """By its name, like any function, if that leads to it. No versions are stored."""
        found: Any = sys.modules.get(self.__module__)
        for part in getattr(self, "__qualname__", "?").split("."):
            found = getattr(found, part, None)
        return self.__qualname__ if found is self else (Jitted, self._settings)

    def scan(self, *sequences: Any, shared: tuple[Any, ...] = ()) -> Any:
        """Call this on each row of `sequences`, followed by `shared`, and stack the results.

        Once compiled, many steps run in one native call. A result that needs a gradient keeps
        it, and then each step is a call of its own.

        >>> total = ag.tensor(0.0)
        >>> add = ag.jit(lambda x, scale: total.assign(total + scale * x) * 1)
        >>> add.scan(np.arange(5.0), shared=(2,))
        tensor([ 0.,  2.,  6., 12., 20.])
        """
        return self._scan((), sequences, shared)

    def _scan(self, bound: tuple[Any, ...], sequences: tuple[Any, ...], shared: Any) -> Any:
        from .repeating import call_on_rows

        return call_on_rows(self, self._dispatcher, bound, sequences, tuple(shared))

    def explain(self) -> str:
        """How the function runs: its program, what was fused, and why it last recorded again."""
        return self._dispatcher.explain()

    def _owner_of(self, name: str) -> object:
        """A compiled object's public attributes stay its own. A function's are the wrapper's."""
        own = name.startswith("_") or hasattr(self._settings[0], "__name__")
        return None if own else self._settings[0]

    def __getattr__(self, name: str) -> Any:
        if (owner := self._owner_of(name)) is None:
            raise AttributeError(f"A jitted function has no attribute {name!r}.")
        found = getattr(owner, name)
        if not isinstance(found, types.MethodType):
            return found

        @functools.wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:
            result = found(*args, **kwargs)
            return self if result is owner else result  # so `jit(model).eval()` stays compiled

        return method

    def __setattr__(self, name: str, value: object) -> None:
        if (owner := self._owner_of(name)) is None:
            super().__setattr__(name, value)
        else:
            setattr(owner, name, value)


class BoundJitted(functools.partial[Any]):
    """A jitted method of one instance."""

    func: Jitted[..., Any]

    @property
    def __wrapped__(self) -> Any:
        return types.MethodType(self.func, *self.args)

    def scan(self, *sequences: Any, shared: tuple[Any, ...] = ()) -> Any:
        return self.func._scan(self.args, sequences, shared)

    def explain(self) -> str:
        return self.func.explain()


@overload
def jit(
    function: Callable[Parameters, Returned],
    backend: Backend = ...,
    strict: bool = ...,
    *,
    warn: bool = ...,
) -> Jitted[Parameters, Returned]: ...
@overload
def jit(
    *, backend: Backend = ..., strict: bool = ..., warn: bool = ...
) -> Callable[[Callable[Parameters, Returned]], Jitted[Parameters, Returned]]: ...
def jit(
    function: Any = None, backend: Backend = "native", strict: bool = False, *, warn: bool = True
) -> Any:
    """Compile `function`. It returns, changes and raises just what it did before, to rounding.

    The first call with arguments of given shapes is recorded, and later ones run native code, or
    replay the recording if `backend="numpy"`. A function that cannot be compiled keeps running
    as it is, with one warning unless `warn=False`; `strict=True` raises `JitError` instead.

    >>> w = ag.tensor([4.0], requires_grad=True)
    >>> @ag.jit
    ... def step(rate):
    ...     w.grad = None
    ...     np.sum(w * w).backward()
    ...     w.assign(w - rate * w.grad)
    >>> for _ in range(4):
    ...     step(0.25)
    >>> w
    tensor([0.25], requires_grad=True)
    """
    if backend not in ("native", "numpy"):
        raise ValueError(f"backend must be 'native' or 'numpy', not {backend!r}.")
    if function is None:
        return functools.partial(jit, backend=backend, strict=strict, warn=warn)
    if not callable(function):
        raise TypeError(
            f"jit needs a function, not a {type(function).__name__}. Write jit(f), not jit(f(x))."
        )
    return Jitted(function, backend, strict, warn)
