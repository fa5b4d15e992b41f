"""Checkpoints, as safetensors files: named arrays and a little text, and never any code."""

from .loading import load, load_metadata
from .saving import save

__all__ = ["load", "load_metadata", "save"]
