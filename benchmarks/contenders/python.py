"""A bare interpreter."""

import os
import subprocess
import sys

from ..trial import Trial


def importing(modules):
    code = f"import time; start = time.perf_counter(); import {modules}; "
    code += "print(time.perf_counter() - start)"
    # An installed package has its bytecode, so the first run is allowed to write ours.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}

    def measure():
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment))

    measure()
    return Trial(measure)
