"""The program, and the passes that need no machine.

what a program is    operations, vocabulary, nested, regions, errors
the passes           outline (after presimplify), and then simplify
inside simplify      rewriting applies the rewrites/, deferring reshapes loops, and prune and
                     read_first finish
running it in NumPy  replay, for which writes finds the tables that may be overwritten
"""
