"""`numpy.fft`, whose functions also take lists of Tensors."""

import numpy.fft as _original

from ..namespaces import fall_through
from ._lists import twins, with_rules

__getattr__, __dir__ = fall_through(__name__)
globals().update(twins(__name__, with_rules(_original)))
