"""`scan` and `while_loop` as one operation, so that recording one does not depend on its length.

`capturing` makes it, from what `body` records and `history` adds. `operation` is the primitive,
whose derivative (`backward`) and `batched` form are loops in their turn, and captured alike.
"""
