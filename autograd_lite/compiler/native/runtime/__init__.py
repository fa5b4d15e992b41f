"""The door from Python into native code, and its threads."""
