"""Functions that are compiled once in a process, and then called by every program that needs them.

LLVM's time grows with the text that it is given, and the loops inside products would be most of
that. They differ little from one shape to the next, so their sizes and strides are arguments.
"""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Concatenate, ParamSpec

from ..builder import INDEX, Function, Module, Pointer, Vector

_Arguments = ParamSpec("_Arguments")
_names: dict[Hashable, str] = {}


def shared(
    body: Callable[Concatenate[Function, _Arguments], None],
) -> Callable[Concatenate[Function, _Arguments], None]:
    """Positional arguments are passed at run time, and keywords decide what code there is.

    Unless the caller `calls_shared`, the body is emitted in place, and integers stay integers.
    """

    @functools.wraps(body)
    def call(code: Function, /, *args: _Arguments.args, **settings: _Arguments.kwargs) -> None:
        if not code.calls_shared:
            return body(code, *args, **settings)
        leaves: list[Any] = [x for arg in args for x in (arg if isinstance(arg, tuple) else [arg])]
        values = [x.address if isinstance(x, Pointer) else code.index(x) for x in leaves]
        dtypes = [getattr(x, "dtype", INDEX) for x in leaves]
        key = code.module.processor, body, *dtypes, *settings.items()
        name = _names.setdefault(key, f"autograd_lite{body.__name__}_{len(_names)}")

        def define(module: Module) -> None:
            function = module.function(*[value.dtype for value in values])
            parameters = iter(function.parameters)
            received: Any = [_received(arg, parameters) for arg in args]
            body(function, *received, **settings)
            function.define(name)

        code.module.shared[name] = define
        code.call(name, values)
        return None

    return call


def _received(arg: Any, parameters: Iterator[Vector]) -> Any:
    """What stands for an argument inside the function. It may be a named tuple of values."""
    if isinstance(arg, tuple):
        return type(arg)(*[_received(part, parameters) for part in arg])
    return Pointer(next(parameters), arg.dtype) if isinstance(arg, Pointer) else next(parameters)
