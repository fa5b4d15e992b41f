"""The operations, one file for each family. Importing a file tells NumPy about its functions."""

from . import (
    activations,
    elementwise,
    indexing,
    linalg,
    numerical,
    products,
    reductions,
    shapes,
    values,
)

__all__ = [
    "activations",
    "elementwise",
    "indexing",
    "linalg",
    "numerical",
    "products",
    "reductions",
    "shapes",
    "values",
]
