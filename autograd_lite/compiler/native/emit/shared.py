"""Functions that are compiled once in a process, and then called by every program that needs them.

LLVM's time grows with the text that it is given, and the loops inside products would be most of
that. They differ little from one shape to the next, so their sizes and strides are arguments.
"""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from .builder import DType, Function, Module, Pointer, Vector

_Arguments = ParamSpec("_Arguments")
_names: dict[Hashable, str] = {}


def shared(
    body: Callable[Concatenate[Function, _Arguments], None],
) -> Callable[Concatenate[Function, _Arguments], None]:
    """Positional arguments are passed at run time, and keywords decide what code there is.

    In a function that does not `share`, the body is emitted in place, and integers stay integers.
    """

    @functools.wraps(body)
    def call(code: Function, /, *args: _Arguments.args, **settings: _Arguments.kwargs) -> None:
        if not code.shares:
            return body(code, *args, **settings)
        values: list[Vector] = []

        def passed(arg: Any) -> _Parameter:
            values.append(arg.address if isinstance(arg, Pointer) else code.index(arg))
            return _Parameter(len(values) - 1, arg.dtype if isinstance(arg, Pointer) else None)

        parameters = tuple([_mapped(passed, arg) for arg in args])
        key = code.module.processor, body, parameters, *settings.items()
        name = _names.setdefault(key, f"autograd_lite_{body.__name__.strip('_')}_{len(_names)}")
        types = [value.dtype for value in values]
        code.module.shared[name] = functools.partial(
            _define, name, types, body, parameters, settings
        )
        code.call(name, values)
        return None

    return call


@dataclass(frozen=True)
class _Parameter:
    position: int
    points_to: DType | None


def _mapped(change: Callable[[Any], Any], arg: Any) -> Any:
    """An argument may be a named tuple of values."""
    return type(arg)(*map(change, arg)) if isinstance(arg, tuple) else change(arg)


def _define(
    name: str,
    types: list[DType],
    body: Callable[..., None],
    parameters: tuple[Any, ...],
    settings: dict[str, Any],
    module: Module,
) -> None:
    code = module.function(*types)

    def received(parameter: _Parameter) -> Vector | Pointer:
        value = code.parameters[parameter.position]
        return value if parameter.points_to is None else Pointer(value, parameter.points_to)

    body(code, *[_mapped(received, parameter) for parameter in parameters], **settings)
    code.define(name)
