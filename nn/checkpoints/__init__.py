"""Checkpoints, as safetensors files: named arrays and a little text, and never any code."""

from .contents import load, load_metadata, save

__all__ = ["load", "load_metadata", "save"]
