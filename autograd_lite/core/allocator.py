"""Keeps the memory of large temporaries from going back to the system after every step.

glibc returns freed memory to the system, and then takes a page fault for every 4 KiB of the next
temporary. It raises its limits for that once it has freed a larger block, of up to 32 MiB (see
M_MMAP_THRESHOLD in mallopt(3)). The block is never touched, so elsewhere this costs nothing.
"""

import numpy as np

np.empty(31 * 2**20, np.uint8)
