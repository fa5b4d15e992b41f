"""What a module holds: finding it, and putting something else in its place."""

import copy
import dis
import functools
import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import autograd_lite as ag

Replacements = dict[int, Any]  # what takes the place of an object, by that object's id
_Found = dict[int, tuple[str, Any]]  # each object with its name, by its id

_ATOMS = frozenset({type(None), bool, int, float, str, type})
_SEQUENCES = (list, tuple, deque)


class Composite:
    """The base of Module: an object whose attributes are its members."""

    def _members(self) -> Mapping[str, Any]:
        return vars(self)


_DIRECT = (ag.Tensor, Composite, dict, *_SEQUENCES)


def items(value: Any) -> Iterable[tuple[Any, Any]]:
    """The keys and items of a module or a container."""
    if isinstance(value, Composite):
        return value._members().items()
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, _SEQUENCES) else ()


def named_items(value: Any) -> Iterable[tuple[Any, Any]]:
    """As `items`, but a key that is a parameter or a layer goes by its position."""
    if not isinstance(value, dict):
        return items(value)
    pairs = enumerate(value.items())
    return [(i if isinstance(key, ag.Tensor | Composite) else key, x) for i, (key, x) in pairs]


def member_named(value: Any, name: str) -> Any:
    """What a dotted name leads to, or None."""
    for part in str(name).split("."):
        value = next((item for key, item in named_items(value) if str(key) == part), None)
    return value


def is_ours(value: Any) -> bool:
    """Whether this function, or this object's class, is code of nn or of the engine."""
    code = value if isinstance(value, FunctionType) else type(value)
    return is_our_module(code.__globals__.get("__name__") if code is value else code.__module__)


def is_all_ours(model: Composite) -> bool:
    return all(is_ours(part) for _, part in walk(model) if callable(part))


def is_our_module(name: object) -> bool:
    return str(name).partition(".")[0] in ("nn", "autograd_lite")


def is_record(value: Any) -> bool:
    kind = type(value)
    is_options = kind.__module__ == "argparse" and kind.__name__ == "Namespace"
    known = isinstance(value, SimpleNamespace) or hasattr(kind, "__dataclass_fields__")
    return (known or is_options) and hasattr(value, "__dict__")


def indirect_items(value: Any) -> list[tuple[Any, Any]]:
    """What a wrapper or a record holds. What is wrapped has no key: it takes the wrapper's name."""
    if isinstance(value, _DIRECT):
        return []
    if isinstance(value, MethodType):
        return [(None, value.__self__)]
    if callable(value) and hasattr(value, "__wrapped__"):
        return [(None, value.__wrapped__)]
    if isinstance(value, functools.partial):
        return [(None, value.func), *enumerate(value.args), *value.keywords.items()]
    return list(vars(value).items()) if is_record(value) else []


def walk(root: Composite) -> list[tuple[str, Any]]:
    """All that `root` holds but numbers and text, each once, depth first, with its dotted name.

    What is held both directly and through a wrapper, as with `self.fast = ag.jit(self.block)`,
    has its direct name.
    """
    direct: _Found = {}
    _walk(root, "", direct, None)
    found = direct
    if any(not isinstance(item, _DIRECT) and indirect_items(item) for _, item in direct.values()):
        _walk(root, "", found := {}, direct)
    return list(found.values())


def _walk(
    value: Any, name: str, found: _Found, direct: _Found | None, inside: bool = False
) -> None:
    """With no `direct`, wrappers and records are not opened. Otherwise they are, and `inside` one,
    what is among `direct` is passed over."""
    found[id(value)] = name, value
    indirect = [] if direct is None else indirect_items(value)
    inside = inside or bool(indirect)
    for key, item in indirect or named_items(value):
        if type(item) in _ATOMS or id(item) in found or (inside and id(item) in (direct or ())):
            continue
        inner = name if indirect and key is None else f"{name}.{key}" if name else str(key)
        if isinstance(item, ag.Tensor):
            found[id(item)] = inner, item
        else:
            _walk(item, inner, found, direct, inside)


def replace_members(modules: Iterable[Composite], replacements: Replacements) -> None:
    """Rebind each attribute that leads to a replaced object. Only the modules are changed."""
    known = dict(replacements)
    for module in modules:
        attributes = vars(module)
        changed = _changed(attributes.items(), known)
        # The dict keeps the old values alive, so that no new object can take one of their ids.
        known[id(changed)] = [changed, *attributes.values()]
        attributes.update(changed)


def _changed(pairs: Iterable[tuple[Any, Any]], known: Replacements) -> dict[Any, Any]:
    return {key: new for key, item in pairs if (new := replaced(item, known)) is not item}


def replaced(value: Any, known: Replacements) -> Any:
    """`value` itself, or a copy if it leads to a replaced object other than through a module."""
    if type(value) in _ATOMS:
        return value
    if id(value) not in known:
        known[id(value)] = value  # for a list that holds itself, or a function that calls itself
        known[id(value)] = value if isinstance(value, Composite) else _rebuilt(value, known)
    return known[id(value)]


def _rebuilt(value: Any, known: Replacements) -> Any:
    if isinstance(value, (dict, *_SEQUENCES)):
        if not (changed := _changed(items(value), known)):
            return value
        result: Any = list(value) if isinstance(value, tuple) else copy.copy(value)
        for key, item in changed.items():
            result[key] = item
        mirror_items(result, value, changed)
        return getattr(value, "_make", type(value))(result) if isinstance(value, tuple) else result
    if isinstance(value, MethodType):
        owner = replaced(value.__self__, known)
        return value if owner is value.__self__ else bound(value.__func__, owner, known)
    if isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
        if not (changed := _changed(enumerate(parts), known)):
            return value
        function, args, keywords = (changed.get(i, part) for i, part in enumerate(parts))
        return functools.partial(_uncompiled(function), *args, **keywords)
    if isinstance(value, FunctionType):
        return _rebuilt_function(value, known)
    if isinstance(value, ag.Jitted):  # its programs are for the objects that are being replaced
        function = replaced(_uncompiled(value), known)
        return value if function is _uncompiled(value) else function
    if indirect_items(value) and (changed := _changed(vars(value).items(), known)):
        value = copy.copy(value)
        vars(value).update(changed)
    return value


def mirror_items(new: Any, old: Any, changed: Mapping[Any, Any]) -> None:
    """A dict of the user's class may show its items as attributes, and so must its changed copy."""
    if isinstance(old, dict) and hasattr(old, "__dict__"):
        if vars(old) is old:
            object.__setattr__(new, "__dict__", new)
        vars(new).update({key: item for key, item in changed.items() if key in vars(old)})


def _uncompiled(function: Any) -> Any:
    return function.__wrapped__ if type(function) is ag.Jitted else function


def bound(function: Any, owner: Any, known: Replacements) -> MethodType:
    """A class's `function` as a method of `owner`, who has taken the place of another."""
    return MethodType(replaced(_uncompiled(function), known), owner)


def _rebuilt_function(function: FunctionType, known: Replacements) -> FunctionType:
    """A lambda, or what `ag.checkpoint` returns, reaches a layer through its variables."""
    scope, cells = function.__globals__, list(function.__closure__ or ())
    named, filled, fields = variables(function)
    # Any other global may be big, or lead into a library.
    near = [(k, v) for k, v in named if id(v) in known or getattr(v, "__globals__", 0) is scope]
    outer, inner, defaults = (_changed(pairs, known) for pairs in (near, filled, fields))
    if not (outer or inner or defaults):
        return function
    closure = tuple(CellType(inner[i]) if i in inner else cell for i, cell in enumerate(cells))
    result = FunctionType(function.__code__, scope | outer if outer else scope, closure=closure)
    for name, value in (dict(fields) | defaults).items():
        setattr(result, name, value)
    vars(result).update(vars(function) | _changed(vars(function).items(), known))
    return result


def variables(function: FunctionType) -> list[list[tuple[Any, Any]]]:
    """The globals that a function names, its closure's values, and its defaults, with keys."""
    scope, cells = function.__globals__, function.__closure__ or ()
    steps = () if is_ours(function) else instructions(function.__code__)
    names = dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL")
    return [
        [(name, scope[name]) for name in names if name in scope],
        [(i, cell.cell_contents) for i, cell in enumerate(cells) if cell != CellType()],
        [("__defaults__", function.__defaults__), ("__kwdefaults__", function.__kwdefaults__)],
    ]


def instructions_of(members: Iterable[Any]) -> Iterator[dis.Instruction]:
    """The bytecode of the functions among some members of a class, behind their decorators."""
    for member in filter(callable, members):
        if isinstance(code := getattr(inspect.unwrap(member), "__code__", None), CodeType):
            yield from instructions(code)


@functools.lru_cache(maxsize=1024)
def instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    """Also those of the functions that are defined in it."""
    inner = [instructions(x) for x in code.co_consts if isinstance(x, CodeType)]
    return sum(inner, tuple(dis.get_instructions(code)))
