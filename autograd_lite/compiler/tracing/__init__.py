"""Running a function into a program."""
