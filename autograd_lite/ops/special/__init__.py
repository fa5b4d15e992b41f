"""The rules of the ufuncs of `scipy.special`. Imported when one first meets a Tensor."""

from . import bessel, elementary, gamma, incomplete, normal

__all__ = ["bessel", "elementary", "gamma", "incomplete", "normal"]
