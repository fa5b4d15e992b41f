"""From a program to native code: decompose, fuse, schedule, plan memory, emit."""

from .function import NativeFunction, is_native
from .snapshot import snapshot

__all__ = ["NativeFunction", "is_native", "snapshot"]
