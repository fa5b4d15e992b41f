"""Products. All of them come down to `matmul`, which multiplies stacks of matrices."""

import functools
import math
from typing import Any, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from ..core import Primitive, Tensor, as_operand, implements
from ..core.cotangents import conjugated, unbroadcast_mask
from ..core.labels import labelled_product
from ..core.operands import is_sparse
from .arguments import covers, in_c_order, mutable, owned
from .families import COMPOSED, MATRICES, VECTORS, bilinear
from .sparse import dense_times_sparse, sparse_times_dense

_BLOCK_WORK, _NARROW_AREA = 2**18, 1024  # multiply-adds, and elements

_READY = (Tensor, np.ndarray)


def _rows(x: Any) -> Any:
    """All the rows of `x` as one matrix."""
    return x if x.ndim == 2 else x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def _flat(x: Any) -> Any:
    return x if x.ndim == 1 else x.reshape((x.size,))


def _dense(x: Any) -> Any:
    """BLAS cannot read a broadcast matrix, such as the cotangent of a sum."""
    return np.ascontiguousarray(x) if 0 in x.strides[-2:] else x


def _matmul_forward(a: Any, b: Any) -> Any:
    if a.ndim > 2 and b.ndim == 2:
        return _matmul_forward(_rows(a), b).reshape((*a.shape[:-1], b.shape[1]))
    if a.ndim == 2 and b.ndim > 2 and b.shape[-1] == 1:
        return _matmul_forward(b.mT, a.T).mT
    if a.shape[-1] == 1 == b.shape[-2]:  # np.matmul has no fast loop for an outer product
        # np.dot skips a multiplication by a lone zero, and so makes 0 of 0 * inf.
        return np.dot(a, b) if a.ndim == 2 == b.ndim and a.size > 1 < b.size else a * b
    if a.ndim == 2 == b.ndim and a.size * b.shape[1] > 2 * _BLOCK_WORK:
        return _large_product(_dense(a), _dense(b))
    return _dense(a) @ _dense(b)


def _large_product(a: Any, b: Any) -> Any:
    """With one long side and two narrow ones, in blocks that BLAS neither packs nor threads."""
    (rows, depth), columns = a.shape, b.shape[1]
    long = max(rows, depth)
    area = min(rows, depth) * columns
    if area > _NARROW_AREA or 1 in (rows, columns) or (rows > depth and area * long > 2**24):
        return a @ b
    block = _BLOCK_WORK // area
    cut = long - long % block
    if depth > rows:
        blocks = a[:, :cut].reshape(rows, -1, block).swapaxes(0, 1)
        return (blocks @ b[:cut].reshape(-1, block, columns)).sum(0) + a[:, cut:] @ b[cut:]
    b, product = np.ascontiguousarray(b), np.empty((rows, columns), np.result_type(a, b))
    np.matmul(a[:cut].reshape(-1, block, depth), b, product[:cut].reshape(-1, block, columns))
    np.matmul(a[cut:], b, product[cut:])
    return product


def times(a: Any, b: Any) -> Any:
    """`matmul`, without the cost of its entry point when a rule runs on plain arrays."""
    if not (type(a) is type(b) is np.ndarray):
        return matmul(a, b)
    small = a.ndim == 2 == b.ndim and 1 < a.size <= 4096 and 1 < b.size <= 4096
    return a.dot(b) if small else _matmul_forward(a, b)


def _matmul_left(g: Any, y: Any, a: Any, b: Any) -> Any:
    if a.ndim == 2 and b.ndim > 2:  # one product also adds up over the stack
        return times(_rows(g.mT).T, _rows(b.mT))
    return times(g, b.mT)


def _matmul_right(g: Any, y: Any, a: Any, b: Any) -> Any:
    if a.ndim > 2 and b.ndim == 2:
        return times(_rows(a).T, _rows(g))
    return times(a.mT, g)


def _dot_forward(a: Any, b: Any) -> Any:
    if a.ndim <= 2 and type(a) is type(b) is np.ndarray:
        return _dense(a) @ _dense(b)
    product = times(_rows(a), b if b.ndim == 2 else b.reshape((b.size, 1)))
    return product.reshape(a.shape[:-1] + b.shape[1:])


def _outer_forward(a: Any, b: Any) -> Any:
    return times(a.reshape((a.size, 1)), b.reshape((1, b.size))).reshape(a.shape + b.shape)


def _dot_left(g: Any, y: Any, a: Any, b: Any) -> Any:
    if b.ndim == 2:
        return _dot(g, b.T)
    return g * b if a.ndim == 1 else _outer(g, b)


def _dot_right(g: Any, y: Any, a: Any, b: Any) -> Any:
    if b.ndim == 2:
        return times(_rows(a).T, _rows(g))
    return g * a if a.ndim == 1 else _dot(_flat(g), _rows(a))


def _made_from(marked: Any, position: int, inputs: Any) -> Any:
    """A row of the left operand makes a row of the product, and a column of the right a column."""
    return marked.any(-1 - position, keepdims=True)


def _feeding(reach: Any, position: int, y: Any, inputs: Any) -> Any:
    axis = -1 - position
    if reach.shape[axis] == 1 and inputs[position].ndim == y.ndim:
        return reach
    return unbroadcast_mask(reach.any(axis, keepdims=True), inputs[position].shape)


# Both operands have at least two axes.
matmul = Primitive(
    "matmul",
    _matmul_forward,
    _matmul_left,
    _matmul_right,
    family=MATRICES._replace(masks=bilinear(_made_from, _feeding)),
)
# Anything times one vector or matrix: a 2-D `matmul` and its reshapes, as a single node.
_dot = Primitive("dot", _dot_forward, _dot_left, _dot_right, family=COMPOSED, composite=True)
# Anything times each element of a vector, likewise.
_outer = Primitive(
    "outer",
    _outer_forward,
    lambda g, y, a, b: _dot(g, b),
    lambda g, y, a, b: _dot(_flat(a), _rows(g)),
    family=COMPOSED,
    composite=True,
)


def _affine_forward(x: Any, weight: Any, bias: Any = None) -> Any:
    z = times(x, weight.T)
    if not (type(bias) is type(z) is np.ndarray and bias.dtype == z.dtype):
        return z if bias is None else z + bias
    if len(z) < 512 or bias.shape != z.shape[1:] or not 1 < bias.size <= 64:
        return np.add(z, bias, z)
    # NumPy starts its loop anew for each row, so put short ones end to end.
    cut = len(z) - len(z) % 64
    joined = z[:cut].reshape(-1, 64 * len(bias))
    joined += bias[None].repeat(64, 0).ravel()
    z[cut:] += bias
    return z


def _bias_rule(g: Any, *_: Any) -> Any:
    """NumPy adds up many short rows far slower than BLAS."""
    return _ones(len(g), g.dtype).dot(g) if type(g) is np.ndarray else g.sum(0)


_ones = functools.lru_cache(maxsize=4)(np.ones)
# A 2-D `matmul` by a transpose, and an addition, as a single node.
_affine = Primitive(
    "linear",
    _affine_forward,
    lambda g, z, x, weight, *_: times(g, weight),
    lambda g, z, x, *_: times(g.T, x),
    _bias_rule,
    family=COMPOSED,
    composite=True,
)


@overload
def affine(x: Tensor, weight: ArrayLike, bias: ArrayLike | None = None) -> Tensor: ...
@overload
def affine(x: ArrayLike, weight: Tensor, bias: ArrayLike | None = None) -> Tensor: ...
@overload
def affine(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Any: ...
def affine(x: Any, weight: Any, bias: Any = None) -> Any:
    """x @ weight.T + bias, for arrays or Tensors of shapes (..., in), (out, in) and (out,) or ().

    >>> ag.affine(ag.tensor([1.0, 2.0]), [[3.0, 4.0]], [0.5])
    tensor([11.5])
    """
    try:
        shape, of_weight, of_bias = x.shape, weight.shape, () if bias is None else bias.shape
    except AttributeError:
        return affine(as_operand(x), as_operand(weight), bias if bias is None else as_operand(bias))
    if len(of_weight) != 2 or shape[-1:] != of_weight[1:]:
        raise _mismatch("affine", x, weight, "the weight is a matrix, with rows as long as x's")
    if of_bias not in (of_weight[:1], (), (1,), (1, of_weight[0])):
        raise ValueError(f"The bias must have shape {of_weight[:1]} or (), not {of_bias}.")
    rows = x if len(shape) == 2 else _rows(x)
    z = _affine(rows, weight) if bias is None else _affine(rows, weight, bias)
    return z if rows is x else z.reshape(*shape[:-1], of_weight[0])


def _mismatch(name: str, a: Any, b: Any, need: str) -> ValueError:
    return ValueError(f"{name} cannot multiply shapes {a.shape} and {b.shape}: {need}.")


@implements(np.matmul, np.linalg.matmul)
def _matmul(a: Any, b: Any) -> Any:
    if type(a) in _READY and type(b) in _READY:
        return _product(a, b)
    if is_sparse(a):
        return sparse_times_dense(a, b)
    if is_sparse(b):
        return dense_times_sparse(as_operand(a), b)
    return labelled_product(_product(as_operand(a), as_operand(b)), a, b)


def _product(a: Any, b: Any) -> Any:
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        need = "the last axis of the first must be as long as a column of the second"
        raise _mismatch("matmul", a, b, f"{need}. Transpose one, or use * for a scalar")
    if len(right) <= 2:
        return matmul(a, b) if len(left) == 2 == len(right) else _dot(a, b)
    if len(left) == 1:
        return _dot(b.mT, a)
    if any(m != n and 1 not in (m, n) for m, n in zip(left[-3::-1], right[-3::-1], strict=False)):
        raise _mismatch("matmul", a, b, "the axes before the last two must broadcast")
    return in_c_order(matmul(a, b))


def arranged(x: Any, order: list[int], shape: tuple[int, ...] | None = None) -> Any:
    """`x.transpose(order).reshape(shape)`, leaving out a step that would change nothing."""
    if order != sorted(order):
        x = x.transpose(tuple(order))
    return x if shape is None or x.shape == shape else x.reshape(shape)


def _contract(name: str, a: Any, b: Any, of_a: Any, of_b: Any) -> Any:
    """Multiply, and sum over axes `of_a` paired with axes `of_b`."""
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    summed = [a.shape[i] for i in of_a]
    if summed != [b.shape[i] for i in of_b]:
        need = f"axes {of_a} of the first must be as long as axes {of_b} of the second"
        raise _mismatch(name, a, b, need)
    free_a = [i for i in range(a.ndim) if i not in of_a]
    free_b = [i for i in range(b.ndim) if i not in of_b]
    rows, columns = [a.shape[i] for i in free_a], [b.shape[i] for i in free_b]
    size, width = math.prod(summed), [math.prod(columns)] if columns else []
    left = arranged(a, [*free_a, *of_a], (*rows, size))
    right = arranged(b, [*of_b, *free_b], (size, *width))
    return owned(arranged(_dot(left, right), [], (*rows, *columns)))


@implements(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return mutable(_contract("tensordot", as_operand(a), as_operand(b), of_a, of_b))


@covers(np.dot)
def _numpy_dot(a: Any, b: Any) -> Any:
    a, b = as_operand(a), as_operand(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if b.ndim <= 2 and a.shape[-1] == b.shape[0]:
        return _matmul(a, b)
    return _contract("dot", a, b, -1, max(b.ndim - 2, 0))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = as_operand(a), as_operand(b)
    return a * b if a.ndim == 0 or b.ndim == 0 else _contract("inner", a, b, -1, -1)


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    a, b = as_operand(a), as_operand(b)
    if a.size != b.size:
        raise _mismatch("vdot", a, b, "they must have the same number of elements")
    return _dot(conjugated(_flat(a)), _flat(b))


@covers(np.outer)
def _numpy_outer(a: Any, b: Any) -> Any:
    return _outer(_flat(as_operand(a)), _flat(as_operand(b)))


@implements(np.linalg.outer)
def _outer_of_vectors(a: Any, b: Any) -> Any:
    a, b = as_operand(a), as_operand(b)
    if a.ndim != 1 or b.ndim != 1:
        raise _mismatch("linalg.outer", a, b, "both must be vectors. np.outer flattens others")
    return _outer(a, b)


def _to_end(x: Any, axis: int) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    return arranged(x, [*range(axis), *range(axis + 1, x.ndim), axis])


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(a: Any, b: Any, *, axis: int = -1, keepdims: bool = False) -> Any:
    if keepdims:
        return owned(np.expand_dims(_vecdot(a, b, axis=axis), axis))
    a, b = as_operand(a), as_operand(b)
    left, right = conjugated(_to_end(a, axis)), _to_end(b, axis)
    if left.shape[-1] != right.shape[-1]:
        raise _mismatch("vecdot", a, b, f"axis {axis} must have the same length in both")
    if left.ndim == 1 or right.ndim == 1:
        return _dot(left, right) if right.ndim == 1 else _dot(right, left)
    return owned(_matmul(left[..., None, :], right[..., None])[..., 0, 0])


def _matvec(a: Any, b: Any) -> Any:
    a, b = as_operand(a), as_operand(b)
    if a.ndim < 2 or a.shape[-1:] != b.shape[-1:]:
        raise _mismatch("matvec", a, b, "it takes shapes (..., m, n) and (..., n)")
    return _dot(a, b) if b.ndim == 1 else owned(_matmul(a, b[..., None])[..., 0])


def _vecmat(a: Any, b: Any) -> Any:
    a, b = as_operand(a), as_operand(b)
    if b.ndim < 2 or a.shape[-1:] != b.shape[-2:-1]:
        raise _mismatch("vecmat", a, b, "it takes shapes (..., m) and (..., m, n)")
    return _matvec(b.mT, conjugated(a))


if hasattr(np, "matvec"):  # new in NumPy 2.2
    implements(np.matvec)(_matvec)
    implements(np.vecmat)(_vecmat)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = as_operand(a), as_operand(b)
    left, right = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    blocks = a.reshape([size for n in left for size in (n, 1)])
    within = b.reshape([size for n in right for size in (1, n)])
    return owned((blocks * within).reshape([m * n for m, n in zip(left, right, strict=True)]))


def _cross_forward(a: Any, b: Any) -> Any:
    (a0, a1, a2), (b0, b1, b2) = ([x[..., i : i + 1] for i in range(3)] for x in (a, b))
    return np.concatenate([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], -1)


_cross: Primitive = Primitive(
    "cross",
    _cross_forward,
    lambda g, y, a, b: _cross(b, g),
    lambda g, y, a, b: _cross(g, a),
    family=VECTORS._replace(masks=COMPOSED.masks),
    composite=True,
)


@implements(np.cross)
def _numpy_cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_operand(a), as_operand(b)
    left, right = _to_end(a, axisa), _to_end(b, axisb)
    if not {left.shape[-1], right.shape[-1]} <= {2, 3}:
        raise _mismatch("cross", a, b, "the vectors must have 2 or 3 components")
    if left.shape[-1] == 2 == right.shape[-1]:
        return left[..., 0] * right[..., 1] - left[..., 1] * right[..., 0]
    left, right = (
        x if x.shape[-1] == 3 else np.concatenate([x, np.zeros((*x.shape[:-1], 1), x.dtype)], -1)
        for x in (left, right)
    )
    product = _cross(left, right)
    return product if axisc == -1 else owned(np.moveaxis(product, -1, axisc))


@implements(np.linalg.cross)
def _cross_in_space(a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = as_operand(a), as_operand(b)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise _mismatch("linalg.cross", a, b, "the vectors must have 3 components")
    return _numpy_cross(a, b, axis=axis)
