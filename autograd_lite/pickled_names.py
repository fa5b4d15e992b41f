"""A pickle names the module of each class in it. These modules have moved since a release."""

import sys

from . import compiler
from .compiler.calling import jitted

sys.modules[f"{__package__}.jit"] = compiler
sys.modules[f"{__package__}.jit.jitted"] = jitted
