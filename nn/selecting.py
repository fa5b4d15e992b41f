"""`np.where` for a choice between values that are all sound."""

import numpy as np

import autograd_lite as ag

# np.where also tells all the operations behind it which elements it chose, so that a NaN among
# the others does no harm. That slows down the products there.
select = ag.Primitive(
    "select",
    lambda condition, a, b: np.where(condition, a, b),
    None,
    lambda g, y, condition, a, b: np.where(condition, g, 0),
    lambda g, y, condition, a, b: np.where(condition, 0, g),
    family=ag.families.ELEMENTWISE,
    composite=True,
)
