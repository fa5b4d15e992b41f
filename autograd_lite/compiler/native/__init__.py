"""From a program to native code: decompose, fuse, schedule, plan memory, emit."""
