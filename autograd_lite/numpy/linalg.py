"""`numpy.linalg`, whose functions also take lists of Tensors."""

import numpy.linalg as _original

from ..namespaces import fall_through
from ._lists import drop_ins, with_rules

__getattr__, __dir__ = fall_through(__name__)
globals().update(drop_ins(__name__, with_rules(_original)))
