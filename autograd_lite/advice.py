"""What to say when a call would drop a gradient: which call it was, and what to write instead.

Often the core knows only that something asked for an ndarray. The frames that are running say
more: the last one outside the libraries is the user's, and it stands at the call that was made.
"""

import dis
import importlib
import inspect
import sys
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .compiler.tracing.origins import name_of_call
from .core import Tensor
from .core.dispatch import CONVERSION, IMPLEMENTATIONS, INTO_AN_NDARRAY, NO_RULE, Hooks
from .core.operands import LEAVE_OUT_MASKED
from .namespaces import is_our_module

_ENGINE = str(__package__)
_ONLY_LOOK = ("matplotlib", "pandas", "sklearn")  # libraries that have no use for a gradient
_LIBRARIES = (_ENGINE, "numpy", "scipy", *_ONLY_LOOK, "functools", "contextlib")
_SOLVERS = ("odeint", "solve_ivp", "brentq", "newton", "root_scalar", "fsolve", "root")
_MATH_NAMES = {"pow": "power", "fsum": "sum", "dist": "linalg.norm"} | {
    f"a{x}": f"arc{x}" for x in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
}
_MATH_IN_SCIPY = {"lgamma": "gammaln", "gamma": "gamma", "erf": "erf", "erfc": "erfc"}
_PANDAS_IN_NUMPY = {
    **dict.fromkeys(("dot", "__matmul__"), "`table.to_numpy() @ t`"),
    "fillna": "np.where(table.isna(), t, table)",
    "where": "np.where(condition, table, t)",
    "mask": "np.where(condition, t, table)",
    "clip": "np.clip(table.to_numpy(), low, high)",
}

_GIVE_A_RULE = "Give it a rule with ag.primitive, or pass t.detach() if no gradient is wanted."
DO_WITHOUT = "Leave that argument out if you do not need it, or write a rule with ag.primitive."
_FILL_A_TENSOR = "Make the array a Tensor: ag.tensor(array), or np.zeros(shape, like=t)."
_IMPORT_NUMPY = "Write `import autograd_lite.numpy as np`."
_OR_DETACH = ", or detach the result of f if no gradient is wanted"
_SUBSTITUTES = {  # for calls that have no rule, or that NumPy has not handed to it
    "np.apply_along_axis": "np.apply_along_axis(function, axis, ag.tensor(array))",
    "np.piecewise": "np.piecewise(ag.tensor(x), conditions, functions)",
    "np.place": "`t[mask] = values`",
    "np.poly1d": "np.polyval(coefficients, x)",
    "np.polynomial.Polynomial": "np.polyval(coefficients[::-1], x)",
    "np.polynomial.Polynomial.fit": "np.polyfit(x, y, degree)",
    "np.roots": "np.linalg.eigvals of the companion matrix",
    "np.vectorize": "ag.vmap(function), with np.where for its branches",
    "scipy.integrate.quad": "integrate.odeint(lambda y, x: f(x), 0, [a, b])[1, 0]",
    "scipy.interpolate.interp1d": "np.interp(new_x, x, y), if straight lines will do",
    **{f"scipy.optimize.{x}": "optimize.brentq" for x in ("bisect", "brenth", "ridder", "toms748")},
    **{
        f"scipy.optimize.{x}": f"optimize.brentq(ag.grad(f), a, b){_OR_DETACH}"
        for x in ("brent", "fminbound", "golden", "minimize_scalar")
    },
    "scipy.optimize.fixed_point": "optimize.fsolve(lambda x: f(x) - x, x0)",
    "scipy.optimize.minimize": f"optimize.fsolve(ag.grad(f), x0){_OR_DETACH}",
    "scipy.signal.lfilter": "its recurrence with ag.scan, or np.convolve(x, b)[: len(x)] for a = 1",
    "scipy.sparse.diags": "`d * x` for a product with a diagonal, or np.diag(d)",
    "scipy.sparse.diags_array": "`d * x` for a product with a diagonal, or np.diag(d)",
    "scipy.sparse.linalg.spsolve": "linalg.solve_banded, or np.linalg.solve with a dense matrix",
}


class _Call(NamedTuple):
    name: str  # as the manual would write it
    instead: str


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _frames() -> tuple[FrameType | None, list[FrameType]]:
    """The user's innermost frame, and the frames that it has led to, outermost first."""
    inner: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and _package(frame) in _LIBRARIES:
        inner.insert(0, frame)
        frame = frame.f_back
    return frame, inner


def _callee(frame: FrameType) -> tuple[str, Any]:
    """The instruction at which `frame` stands, and what it calls, if a dotted name says so."""
    done = [x for x in dis.get_instructions(frame.f_code) if x.offset <= frame.f_lasti]

    def start(instruction: dis.Instruction) -> Any:
        return instruction.positions and (instruction.positions[0], instruction.positions[2])

    kind = done[-1].opname
    chain = [x for x in done if start(x) == start(done[-1]) and x.opname.startswith("LOAD_")]
    names = [x.argval for x in chain if x.opname != "LOAD_CONST"]
    if "CALL" not in kind or not names or not all(isinstance(name, str) for name in names):
        return kind, None
    value = (frame.f_builtins | frame.f_globals | dict(frame.f_locals)).get(names[0])
    for name in names[1:]:  # only on these does a look-up run none of the user's code
        value = getattr(value, name, None) if isinstance(value, ModuleType | np.ndarray) else None
    return kind, value


def _is_ours(module: str, name: str) -> bool:
    """Whether our drop-in for a module has a version of its own."""
    ours = f"{_ENGINE}.{module}"
    return is_our_module(ours) and name in vars(importlib.import_module(ours))


def _public(module: str) -> str:
    return module.split("._")[0]


def _is_exported(function: Any) -> bool:
    return hasattr(sys.modules.get(_public(function.__module__)), function.__name__)


def _in_numpy(module: str, name: str) -> _Call:
    if module.startswith("numpy.ma."):
        return _Call("A masked array, or np.ma", LEAVE_OUT_MASKED)
    label = f"{module}.{name}".replace("numpy", "np", 1)
    return _Call(label, _IMPORT_NUMPY if _is_ours(module, name) else _GIVE_A_RULE)


def _in_scipy(frame: FrameType, through_ours: bool) -> _Call:
    module, name = _public(frame.f_globals["__name__"]), frame.f_code.co_name
    for inside in map(frame.f_locals.get, frame.f_code.co_freevars):  # it may be a decorator's
        if inspect.isfunction(inside) and _is_exported(inside):
            module, name = _public(inside.__module__), inside.__name__
    owner = frame.f_locals.get("self")
    if name == "__ua_function__":  # scipy.fft reaches its transforms through this
        name = frame.f_locals["method"].__name__
    if module == "scipy.sparse":
        instead = "Write `A @ t` for a matrix product, or A.toarray() for anything else."
        return _Call(f"A sparse matrix's {name}", instead)
    if module == "scipy.stats" and owner is not None:
        owner = getattr(owner, "dist", owner)
        law = getattr(owner, "name", type(owner).__name__.rpartition("_")[0])
        label = f"{law}.{name}".removesuffix(".__call__")
        ours = _is_ours(module, law) and getattr(sys.modules[f"{_ENGINE}.{module}"], law)
        supported = bool(ours) and (name == "__call__" or name in vars(ours))
    else:
        label = name if owner is None else type(owner).__name__
        supported = _is_ours(module, label)
    parent, _, child = module.rpartition(".")
    instead = f"Write `from {_ENGINE}.{parent} import {child}`."
    if supported and through_ours and label in _SOLVERS:
        instead = "Pass each Tensor that the function takes from a global or an object in args=."
    elif (
        module == "scipy.linalg" and not supported and vars(np.linalg).get(name) in IMPLEMENTATIONS
    ):
        instead = f"Write np.linalg.{name}."
    elif through_ours or not supported:
        instead = _GIVE_A_RULE
    return _Call(f"{module}.{label}", instead)


def _in_c(kind: str, callee: Any) -> _Call | None:
    """No frame shows what was called, as with `np.array` and `math.exp`."""
    if kind.startswith("STORE_"):
        return _Call("Storing a Tensor in an ndarray", _FILL_A_TENSOR)
    name, module = getattr(callee, "__name__", ""), getattr(callee, "__module__", None) or ""
    if isinstance(getattr(callee, "__self__", None), np.ndarray):
        return _Call(f"ndarray.{name}", "Write `array @ t`." if name == "dot" else _FILL_A_TENSOR)
    if module in ("math", "cmath"):
        same = _MATH_NAMES.get(name, name)
        instead = f"Write np.{same}." if hasattr(np, same.partition(".")[0]) else _GIVE_A_RULE
        if name in _MATH_IN_SCIPY:
            instead = f"Write scipy.special.{_MATH_IN_SCIPY[name]}."
        return _Call(f"{module}.{name}", instead)
    if callee in (float, complex) or (inspect.isclass(callee) and issubclass(callee, np.number)):
        instead = "Use the Tensor as it is, or t.item() for a number with no gradient."
        return _Call(f"{name}()", instead)
    if isinstance(callee, np.ufunc) and getattr(np, name, None) is not callee:
        return _Call(f"{name} of a list", "Pass ag.tensor(the_list).")
    return _in_numpy("numpy", name) if name and getattr(np, name, None) is callee else None


def _call_made(is_conversion: bool) -> _Call | None:
    user, inner = _frames()
    foreign = [frame for frame in inner if _package(frame) in ("numpy", "scipy", *_ONLY_LOOK)]
    package = _package(foreign[0]) if foreign else None
    if package in _ONLY_LOOK:
        instead = "Pass t.detach(). For a gradient, keep the Tensor in a variable of its own."
        name = name_of_call(foreign)
        if package == "pandas" and (same := _PANDAS_IN_NUMPY.get(name.rpartition(".")[2])):
            instead = f"Write {same}."
        return _Call(f"{package}'s {name}", instead)
    if package == "scipy":
        ours = any(x.f_globals["__name__"].startswith(f"{_ENGINE}.scipy") for x in inner)
        return _in_scipy(foreign[0], ours)
    if user is None or not (is_conversion or inner[0] in foreign):
        return None
    if not foreign:
        return _in_c(*_callee(user))
    name, owner = foreign[0].f_code.co_name, foreign[0].f_locals.get("self")
    if owner is np.r_ or owner is np.c_:
        name = "r_" if owner is np.r_ else "c_"
    elif kind := foreign[0].f_locals.get("cls") if owner is None else type(owner):
        name = kind.__name__ if name.startswith("_") else f"{kind.__name__}.{name}"
    module = _public(foreign[0].f_globals["__name__"])
    return _in_numpy("numpy" if module == "numpy.lib" else module, name)


def _explain(how: str, instead: str, shape: tuple[int, ...]) -> str:
    """`how` is what the core saw. It gives `instead` only where it knows best."""
    call = None if instead else _call_made(how.startswith(CONVERSION))
    if call is not None:
        how, instead = call
    elif not instead:
        instead = DO_WITHOUT
        if how.startswith(CONVERSION):
            instead = "Keep it a Tensor, or pass t.detach() if no gradient is wanted."
        elif how.endswith(INTO_AN_NDARRAY):
            instead = _FILL_A_TENSOR
        elif how.endswith(NO_RULE):
            instead = _GIVE_A_RULE
        if hasattr(sys.modules.get("scipy.special"), how.split()[0]):  # a ufunc has no module
            how = f"scipy.special.{how}"
    if instead == _GIVE_A_RULE and (substitute := _SUBSTITUTES.get(how.split()[0])):
        instead = f"Write {substitute}."
    return f"{how}: that would drop the gradient of a tensor of shape {shape}. {instead}"


def _refuse_search(caller: FrameType | None) -> None:
    """The derivative of a search's steps is not that of its answer."""
    if caller and caller.f_globals.get("__package__") == "scipy.optimize":
        for x in list(caller.f_locals.values()):
            if isinstance(x, Tensor) and x._is_being_differentiated():
                x._export("A search")


Hooks.explain, Hooks.before_branch = _explain, _refuse_search
