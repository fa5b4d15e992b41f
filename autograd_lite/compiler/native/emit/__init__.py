"""From a plan to LLVM's text.

`plans` writes the whole function. Each kind of kernel has its file: `fusions` (with `sums`,
`ufuncs` and `elementary`), `products/`, `routines` and `nested`. All write with the `builder`.
"""
