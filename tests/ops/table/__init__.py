"""The table of operations. Each module here has the `ROWS` of one family; this has them all.

from tests.ops.table import ROWS

for row in ROWS:
    row.function(*map(ag.tensor, row.arguments(np.float32, seed=1)))
"""

import importlib
import pkgutil

ROWS = [
    row
    for module in pkgutil.iter_modules(__path__)
    if module.name != "row"
    for row in importlib.import_module(f"{__name__}.{module.name}").ROWS
]
