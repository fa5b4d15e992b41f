"""The operations, one file for each family. Importing a file tells NumPy about its functions."""

from . import (
    activations,
    building,
    elementwise,
    indexing,
    joining,
    linalg,
    numerical,
    piecewise,
    products,
    reductions,
    scans,
    shapes,
    sorting,
    statistics,
    values,
)

__all__ = [
    "activations",
    "building",
    "elementwise",
    "indexing",
    "joining",
    "linalg",
    "numerical",
    "piecewise",
    "products",
    "reductions",
    "scans",
    "shapes",
    "sorting",
    "statistics",
    "values",
]
