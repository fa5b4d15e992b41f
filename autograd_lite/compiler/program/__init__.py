"""The program, and the passes that need no machine."""
