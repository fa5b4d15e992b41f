"""A pickle names the module of each class and function in it. These have moved since a release."""

import sys

from . import compiler
from .compiler.calling import jitted
from .core.copies import _restore

sys.modules[f"{__package__}.jit"] = compiler
sys.modules[f"{__package__}.jit.jitted"] = jitted
vars(sys.modules[f"{__package__}.core.tensor"])["_restore"] = _restore
