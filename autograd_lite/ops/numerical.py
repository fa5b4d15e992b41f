"""Differences, integrals, interpolation, polynomials and convolution."""
