"""A pickle names the module of each class in it. These modules have moved since a release."""

import sys
from types import ModuleType

from .layers import activations, networks
from .state import Cache
from .training import DivergenceError, history

_steps = ModuleType("nn.steps")
vars(_steps).update(_LastFit=Cache, DivergenceError=DivergenceError)
sys.modules.update(
    {
        "nn.activations": activations,
        "nn.networks": networks,
        "nn.history": history,
        "nn.steps": _steps,
    }
)
