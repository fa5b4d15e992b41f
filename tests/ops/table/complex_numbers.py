"""Rows that pass through complex numbers. `test_complex.py` gives every row complex data."""

import numpy as np

from .row import Row, joined, real


def _parts(z):
    return joined([z.real, z.imag])


def _fourier(name, from_complex=True, **options):
    def function(a, b):
        return _parts(getattr(np.fft, name)(a + 1j * b if from_complex else a * b, **options))

    return Row(f"fft.{name} {from_complex} {options}", function, real(3, 4), real(3, 4))


def _written_parts(a, b):
    z = a + 2j * b
    z.real[0] = b[1]
    z.T.imag *= a.T
    return _parts(z)


def _eig(a):
    values, vectors = np.linalg.eig(a)
    return _parts(np.concatenate([values[None], vectors]) + 0j)


ROWS = [
    *[_fourier(name) for name in ("fft", "ifft", "irfft", "hfft", "fft2", "ifft2", "irfft2")],
    *[_fourier(name) for name in ("fftn", "ifftn", "irfftn", "fftshift", "ifftshift")],
    *[_fourier(name, False) for name in ("rfft", "ihfft", "rfft2", "rfftn", "fft")],
    _fourier("fft", n=5, axis=0, norm="ortho"),
    _fourier("ifft", n=3, norm="forward"),
    _fourier("irfft", n=5, norm="ortho"),
    _fourier("irfft", n=9, axis=0, norm="forward"),
    _fourier("hfft", n=3),
    _fourier("rfft", False, n=5, axis=0, norm="forward"),
    _fourier("rfftn", False, s=(5, 2), axes=(1, 0), norm="ortho"),
    _fourier("irfftn", s=(2, 5), axes=(0, 1)),
    _fourier("fftshift", axes=1),
    Row("written parts", _written_parts, real(2, 3), real(2, 3)),
    Row("complex angle", lambda a, b: np.angle(a + 1j * b) * abs(a - 1j * b), real(3), real(3)),
    Row("eig", _eig, real(3, 3), static=False),
    Row("eigvals", lambda a: _parts(np.linalg.eigvals(a) + 0j), real(2, 3, 3), static=False),
]
