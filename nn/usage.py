"""What a function does with each name, as its bytecode shows."""

import dis
import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType

from .members import instructions

_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_ASSIGNMENTS = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
_ITEM_WRITES = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
_APPENDING = frozenset({"append", "appendleft", "extend"})
_GROWING = _APPENDING | {"insert", "add", "update", "setdefault"}
_WRITING = _GROWING | {"fill", "assign", "pop", "popleft", "remove", "clear"}
_LIBRARIES = ("np", "numpy", "math", "ag", "nn")  # `np.log` reads no `log` of the user's


@dataclass
class Usage:
    attributes: set[str] = field(default_factory=set)  # that it looks up
    texts: set[str] = field(default_factory=set)  # its constants, which may be the keys of a dict
    imports: set[str] = field(default_factory=set)
    # The attributes and variables whose values it uses. `a.n += 1` and `a.log.append(x)` use none.
    read_attributes: set[str] = field(default_factory=set)
    read_variables: set[str] = field(default_factory=set)  # globals, and a closure's
    changed: set[str] = field(default_factory=set)  # names in what it writes to, but for `self.n`
    assigned_attributes: set[str] = field(default_factory=set)
    assigned_variables: set[str] = field(default_factory=set)
    may_fill: bool = False  # whether it may write into a container, an array or a tensor
    fills_argument: bool = False  # whether it adds to a container that it is given
    appends_outside: bool = False  # to a list that outlasts the call
    draws_globally: bool = False  # from NumPy's global generator

    def include(self, other: "Usage") -> None:
        for name, value in vars(other).items():
            vars(self)[name] |= value


@functools.lru_cache(maxsize=1024)
def usage_of(code: CodeType) -> Usage:
    steps = instructions(code)
    named = [step for step in steps if type(step.argval) is str]
    # The names in `a.b.append(c)` or `a.b[i] = c` that lead to the write all start where it does.
    chains: dict[object, list[str]] = {}
    for step in named:
        chains.setdefault(_start(step), []).append(step.argval)
    fills = [step for step in steps if step.opname in _ITEM_WRITES or step.argval in _WRITING]
    stores = [step for step in named if step.opname in _ASSIGNMENTS]
    # `cell.update(h)` is a method of the user's if its result is used.
    dropped = {_start(a) for a, b in itertools.pairwise(steps) if b.opname == "POP_TOP"}
    sure = [x for x in fills if x.argval not in ("update", "add") or _start(x) in dropped]
    targets = set(map(_start, sure + stores))
    own = {_start(step) for step in stores if set(chains[_start(step)]) == {"self", step.argval}}
    ours = [step for step in named if chains[_start(step)][0] not in _LIBRARIES]
    used = [step for step in ours if _start(step) not in targets]
    listed = [x for step in steps if type(step.argval) in (tuple, frozenset) for x in step.argval]
    arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {"self"}
    free = set(code.co_freevars)
    outside = {"self", *free, *_names(ours, "LOAD_GLOBAL")}
    return Usage(
        attributes=_names(ours, *_LOOKUPS),
        texts=_names(named, "LOAD_CONST") | {text for text in listed if type(text) is str},
        imports=_names(named, "IMPORT_NAME"),
        read_attributes=_names(used, *_LOOKUPS),
        read_variables=_names(used, "LOAD_GLOBAL") | (_names(used, "LOAD_DEREF") & free),
        changed={step.argval for step in ours if _start(step) in targets - own},
        assigned_attributes=_names(named, "STORE_ATTR"),
        assigned_variables=_names(named, "STORE_GLOBAL") | (_names(named, "STORE_DEREF") & free),
        may_fill=bool(fills) or any(x.opname == "BINARY_OP" and "=" in x.argrepr for x in steps),
        fills_argument=any(x[0] in arguments and x[-1] in _GROWING for x in chains.values()),
        appends_outside=any(x[0] in outside and _APPENDING & set(x) for x in chains.values()),
        draws_globally=any(map(_draws_globally, chains.values())),
    )


def _names(steps: Iterable[dis.Instruction], *kinds: str) -> set[str]:
    return {step.argval for step in steps if step.opname in kinds}


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _draws_globally(chain: list[str]) -> bool:
    """As `np.random.randn` and `stats.norm.rvs` do."""
    in_numpy = chain[:2] in (["np", "random"], ["numpy", "random"]) and "default_rng" not in chain
    return in_numpy or "rvs" in chain
