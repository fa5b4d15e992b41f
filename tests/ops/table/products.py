import numpy as np

import autograd_lite as ag

from .row import Row, integers, real


def _pairs(name, function, *pairs):
    return [Row(f"{name} {a} {b}", function, real(*a), real(*b)) for a, b in pairs]


def _einsum(subscripts, *shapes, **options):
    def function(*arrays):
        return np.einsum(subscripts, *arrays, **options)

    return Row(f"einsum {subscripts} {shapes}", function, *[real(*shape) for shape in shapes])


def _along_a_path(*arrays):
    path, _ = np.einsum_path("ij,jk,k", *arrays)
    return np.einsum("ij,jk,k", *arrays, optimize=path)


ROWS = [
    Row("einsum_path", _along_a_path, real(2, 3), real(3, 2), real(2)),
    *_pairs(
        "matmul",
        np.matmul,
        *[((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 2)), ((2, 3), (3, 4)), ((3, 1), (1, 2))],
        *[((2, 2, 3), (3,)), ((3,), (2, 3, 2)), ((2, 2, 3), (3, 2)), ((2, 3), (2, 3, 2))],
        *[((2, 3), (4, 3, 1)), ((2, 1, 2, 3), (3, 3, 1)), ((2, 3, 1), (2, 1, 2))],
        *[((2, 0), (0, 3)), ((0, 2, 3), (3, 2)), ((0,), (0,))],
    ),
    Row("matmul of integers", np.matmul, integers(2, 3, high=5), real(3, 2)),
    Row("affine", ag.affine, real(2, 4, 3), real(2, 3), real(2)),
    Row("linalg.matmul", np.linalg.matmul, real(2, 3), real(3)),
    *_pairs("dot", np.dot, ((), (3,)), ((3,), (3,)), ((2, 3), (3, 2)), ((2, 2, 3), (2, 3, 2))),
    *_pairs("inner", np.inner, ((2,), ()), ((3,), (3,)), ((2, 3), (2, 2, 3))),
    *_pairs("outer", np.outer, ((3,), (2,)), ((2, 2), ())),
    Row("linalg.outer", np.linalg.outer, real(3), real(2)),
    Row("vdot", np.vdot, real(2, 3), real(3, 2)),
    *_pairs("vecdot", np.vecdot, ((3,), (2, 3)), ((2, 3), (3,)), ((2, 1, 3), (2, 3))),
    Row("linalg.vecdot", lambda a, b: np.linalg.vecdot(a, b, axis=0), real(3, 2), real(3, 1)),
    Row("tensordot", np.tensordot, real(2, 3, 2), real(3, 2, 2)),
    Row("tensordot outer", lambda a, b: np.tensordot(a, b, 0), real(2), real(3, 2)),
    Row(
        "tensordot axes",
        lambda a, b: np.tensordot(a, b, ([-1, 0], [0, 2])),
        real(2, 2, 3),
        real(3, 1, 2),
    ),
    Row("linalg.tensordot", lambda a, b: np.linalg.tensordot(a, b, axes=1), real(2, 3), real(3)),
    *_pairs("kron", np.kron, ((2, 3), (2, 2)), ((2,), (2, 3)), ((), (2,))),
    *_pairs("cross", np.cross, ((3,), (3,)), ((2, 1, 3), (2, 3))),
    Row("cross axes", lambda a, b: np.cross(a, b, 0, -1, 0), real(3, 2), real(2, 3)),
    Row("linalg.cross", lambda a, b: np.linalg.cross(a, b, axis=0), real(3, 2), real(3, 2)),
    _einsum("ij,jk", (2, 3), (3, 2)),
    _einsum("bA", (2, 3)),
    _einsum("ii", (3, 3)),
    _einsum("iji->ij", (2, 3, 2)),
    _einsum("i,j->ji", (2,), (3,)),
    _einsum("ij,ij->i", (2, 3), (2, 3)),
    _einsum("ij,ij->", (2, 1), (1, 3)),
    _einsum(",i->", (), (3,)),
    _einsum("bij,bjk->kbi", (2, 2, 3), (2, 3, 2)),
    _einsum("...ij,...j->...i", (2, 1, 2, 3), (2, 3)),
    _einsum("i...i", (2, 3, 2)),
    _einsum("ni,ij,nj->n", (2, 3), (3, 3), (2, 3), optimize=True),
    _einsum("ab,bc,cd,de,ea", *[(2, 2)] * 5, optimize="greedy"),
    _einsum("i,ij,j", (2,), (2, 3), (3,), optimize=["einsum_path", (1, 2), (0, 1)]),
    Row(
        "einsum sublists",
        lambda a, b: np.einsum(a, [..., 30, 1], b, [1, 2], [2, ..., 30]),
        real(2, 2, 3),
        real(3, 2),
    ),
    Row("multi_dot", lambda *a: np.linalg.multi_dot(a), real(3), real(3, 2), real(2, 4), real(4)),
    Row(
        "multi_dot matrices", lambda *a: np.linalg.multi_dot(a), real(3, 1), real(1, 3), real(3, 2)
    ),
]
if hasattr(np, "matvec"):
    ROWS += _pairs("matvec", np.matvec, ((2, 3), (3,)), ((2, 3), (4, 3)), ((2, 2, 3), (2, 3)))
    ROWS += _pairs("vecmat", np.vecmat, ((3,), (3, 2)), ((2, 3), (2, 3, 2)))
