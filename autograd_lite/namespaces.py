"""What the drop-in namespaces share: a name that is not ours is the real library's."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .core import Tensor

_PREFIX = f"{__package__}."
_SEQUENCES = (list, tuple)
_OUR_MODULES = frozenset(
    [
        "numpy",
        "numpy.fft",
        "numpy.linalg",
        "numpy.polynomial",
        "numpy.polynomial.polynomial",
        "scipy",
        "scipy.fft",
        "scipy.integrate",
        "scipy.linalg",
        "scipy.optimize",
        "scipy.signal",
        "scipy.sparse",
        "scipy.sparse.linalg",
        "scipy.spatial",
        "scipy.spatial.distance",
        "scipy.special",
        "scipy.stats",
    ]
)


def holds_tensors(data: Any) -> bool:
    """Whether it is a Tensor, or nested containers with one. Quick on a long list of numbers."""
    if not isinstance(data, _SEQUENCES):
        return holds_tensors([*data.values()]) if type(data) is dict else isinstance(data, Tensor)
    nested = False
    for kind in set(map(type, data)):
        if issubclass(kind, Tensor):
            return True
        nested = nested or issubclass(kind, (*_SEQUENCES, dict))
    return nested and any(map(holds_tensors, data))


def is_our_module(name: str) -> bool:
    return name.removeprefix(_PREFIX) in _OUR_MODULES


def fall_through(name: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of our module `name`."""
    real = importlib.import_module(name.removeprefix(_PREFIX))
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)

    def get(attribute: str) -> Any:
        if attribute.startswith("__") and attribute not in (
            "__all__",
            *getattr(real, "__all__", ()),
        ):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        if is_our_module(f"{name}.{attribute}"):
            return __import__(f"{name}.{attribute}", fromlist=["__name__"])
        return getattr(real, attribute)

    return get, lambda: dir(real)


class _RealModules:
    """Makes `from autograd_lite.scipy.sparse import eye` import from SciPy."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        inside = name.startswith((f"{_PREFIX}numpy.", f"{_PREFIX}scipy.")) and "._" not in name
        return ModuleSpec(name, self) if inside and not is_our_module(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(name.removeprefix(_PREFIX))


_FINDER = _RealModules()
