"""The names that a piece of code can use, read from its bytecode."""

# ruff: noqa: SIM905 (lists of words read best as text)

import dis
import functools
import itertools
import re
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

_REFLECTION = frozenset(
    """getattr hasattr setattr delattr vars dir __dict__ __getattribute__ __reduce_ex__
    __getstate__ __setattr__ __delattr__ attrgetter methodcaller eval exec""".split()
)
_ALL_GLOBALS = frozenset({"globals", "eval", "exec"})
_DOTTED_FIELD = re.compile(r"\{[^{}:]*\.[^\W\d]")  # as in "{0.k}".format(settings)
_MAKING_TEXT = frozenset("str repr ascii format".split())
_COMPARING = frozenset("index count eq ne __eq__ __repr__".split())  # methods that use == or repr
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CALLS = ("PRECALL", "CALL")


class Chain(NamedTuple):
    """A global and the attributes that follow it, as in `np.linalg.norm`."""

    names: tuple[str, ...]
    called: bool


@dataclass(slots=True)
class Names:
    chains: set[Chain] = field(default_factory=set)
    of_parameters: dict[str, set[str]] = field(default_factory=dict)  # as in `self.steps`
    attributes: set[str] = field(default_factory=set)  # of any other object
    methods: set[str] = field(default_factory=set)  # attributes that are only ever called
    imports: set[tuple[str, int]] = field(default_factory=set)  # each with its leading dots
    reflective: bool = False  # it may use any attribute of the objects that it holds
    all_globals: bool = False
    compares_identity: bool = False
    detects_stand_ins: bool = False  # as `done is True` and `type(k) is int` would
    compares_or_prints: bool = False  # which reads all of an object's attributes, by no name
    matches_classes: bool = False

    def all_attributes(self) -> set[str]:
        after_globals = [chain.names[1:] for chain in self.chains]
        return self.attributes.union(*self.of_parameters.values(), *after_globals)


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    names, parameters = Names(methods={code.co_name}), _steady_parameters(code, steps)
    position = 0
    while position < len(steps):
        step, end = steps[position], _end_of_chain(steps, position)
        has_attribute = end > position + 1
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            _note_global(names, steps, position, end)
            position = end - 1
        elif step.opname.startswith("LOAD_FAST") and step.argval in parameters and has_attribute:
            position += 1
            names.of_parameters.setdefault(step.argval, set()).add(steps[position].argval)
        elif step.opname == "IMPORT_NAME":
            names.imports.add((step.argval, steps[position - 2].argval))
        elif step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_NAME"):
            names.chains.add(Chain((step.argval,), True))
        elif step.opcode in dis.hasname:
            (names.methods if _is_method(step) else names.attributes).add(step.argval)
        position += 1
    for before, step in itertools.pairwise(steps):
        _note_habits(names, before, step)
    names.detects_stand_ins |= names.compares_identity and Chain(("type",), True) in names.chains
    return names


def _note_global(names: Names, steps: list[dis.Instruction], start: int, end: int) -> None:
    step, around = steps[start], [steps[start - 1].opname, steps[end].opname]
    called = "PUSH_NULL" in around or "NULL" in step.argrepr or _is_method(steps[end - 1])
    names.chains.add(Chain(tuple([x.argval for x in steps[start:end]]), called))
    if literal := _literal_attribute(steps, start):
        names.attributes.add(literal)
    else:
        names.reflective |= step.argval in _REFLECTION
    names.all_globals |= step.argval in _ALL_GLOBALS
    names.compares_or_prints |= step.argval in _MAKING_TEXT


def _note_habits(names: Names, before: dis.Instruction, step: dis.Instruction) -> None:
    """What one instruction may read without naming it. `x == 1` and `x is None` read nothing."""
    after_constant = before.opname == "LOAD_CONST"
    if step.opname in (*_ATTRIBUTE_LOADS, "IMPORT_FROM"):
        names.reflective |= step.argval in _REFLECTION
        names.compares_or_prints |= step.argval in _COMPARING
        if step.opname != "IMPORT_FROM" and step.argval in ("format", "format_map"):
            names.compares_or_prints = True
            names.reflective |= not after_constant or bool(_DOTTED_FIELD.search(str(before.argval)))
    elif step.opname == "MATCH_CLASS":
        names.matches_classes = names.reflective = True
    elif step.opname == "IS_OP":
        names.compares_identity |= not after_constant
        names.detects_stand_ins |= after_constant and type(before.argval) is bool
    elif step.opname in ("COMPARE_OP", "BINARY_OP"):
        symbol = step.argrepr.removeprefix("bool(").rstrip(")")
        names.compares_or_prints |= not after_constant and symbol in ("==", "!=", "%")
    elif step.opname.startswith("FORMAT_") or (step.opname == "CONTAINS_OP" and not after_constant):
        names.compares_or_prints = True


def _steady_parameters(code: CodeType, steps: list[dis.Instruction]) -> set[str]:
    """Those that are never rebound, so that their objects are known as the call begins."""
    steady = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for step in steps:
        if "STORE_FAST" in step.opname:
            steady.difference_update(step.argval if type(step.argval) is tuple else [step.argval])
    return steady


def _end_of_chain(steps: list[dis.Instruction], start: int) -> int:
    """In `(a if c else b).k` a jump lands on `.k`, which so belongs to neither."""
    end = start + 1
    while end < len(steps) and steps[end].opname in _ATTRIBUTE_LOADS:
        if steps[end].is_jump_target:
            break
        end += 1
    return end


def _is_method(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr  # in 3.11, and later


def _literal_attribute(steps: list[dis.Instruction], start: int) -> str | None:
    """The "k" of `hasattr(a.b, "k")` or `getattr(a.b, "k", default)`, which is no reflection."""
    if steps[start].argval not in ("getattr", "hasattr") or "NULL" not in steps[start].argrepr:
        return None
    end = _end_of_chain(steps, start + 1)
    name, *rest = steps[end : end + 3] or [steps[-1]]
    if name.opname != "LOAD_CONST" or not isinstance(name.argval, str):
        return None
    for count, step in enumerate(rest, start=2):
        if step.opname in _CALLS:
            return name.argval if step.arg == count and name.argval not in _REFLECTION else None
        if not step.opname.startswith("LOAD_"):
            break
    return None
