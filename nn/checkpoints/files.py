"""Writes a file whole or not at all, and reads one only if it is undamaged."""

import hashlib
import json
import os
from pathlib import Path

import safetensors
import safetensors.numpy

from ..state import State

FORMAT_VERSION = "2"
_VERSION, _CHECKSUM = "autograd_lite_version", "autograd_lite_sha256"
_MOST_TEXT = 50_000_000  # characters; safetensors writes a header of over 100 MB, but reads none


def write(path: Path, arrays: State, text: dict[str, str]) -> None:
    _require_replaceable(path)
    for name, array in arrays.items():
        if array.dtype.kind == "c" or array.itemsize > 8:
            raise TypeError(
                f"Cannot save {path}: {name} is {array.dtype}. Keep it in real tensors of up to "
                "64 bits."
            )
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {k: v.astype(v.dtype.newbyteorder("<"), "C", copy=False) for k, v in arrays.items()}
    text = {**text, _VERSION: FORMAT_VERSION}
    if sum(map(len, text.values())) > _MOST_TEXT:
        raise ValueError(
            f"Cannot save {path}: the metadata and the model's Python values come to over "
            f"{_MOST_TEXT:,} characters. Keep long lists in arrays."
        )
    text[_CHECKSUM] = _checksum(arrays, text)
    partial = path.with_name(f".{path.name[:40]}.{os.urandom(6).hex()}.partial")
    try:
        partial.touch(exist_ok=False)
        mode = (path if path.is_file() else partial).stat().st_mode
        partial.chmod(0o600)
        # Straight to the file: safetensors aborts the process if it cannot allocate a copy.
        safetensors.numpy.save_file(arrays, partial, text)
        with open(partial, "r+b") as file:
            os.fsync(file.fileno())
        partial.chmod(mode)
        os.replace(partial, path)
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot save {path}, which is left as it was: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def _require_replaceable(path: Path) -> None:
    """Renaming asks only the folder's permission, and would replace anything."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: make the folder {path.parent} first.")
    if path.exists() and not path.is_file():
        kind = IsADirectoryError if path.is_dir() else OSError
        raise kind(f"Cannot save {path}: it is not a regular file. Choose another path.")
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise PermissionError(f"Cannot save {path}: it is read-only. Choose another path.")


def read(path: Path) -> tuple[State, dict[str, str]]:
    if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe would wait for ever
        raise OSError(f"Cannot load {path}: it is not a regular file.")
    path.open("rb").close()  # Python's own errors for a missing file or a folder name the path
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = file.metadata() or {}
            version = text.get(_VERSION, "1")
            if version not in ("1", FORMAT_VERSION):
                raise ValueError(
                    f"{path} has format version {version}, but this release reads up to version "
                    f"{FORMAT_VERSION}. Upgrade autograd-lite."
                )
            names = file.keys()
            for name in names:
                dtype = file.get_slice(name).get_dtype()
                if dtype not in ("F16", "F32", "F64", "BOOL") and dtype[0] not in "IU":
                    raise ValueError(f"{path} holds {name} as {dtype}. Save it as float32.")
            arrays = {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is truncated, or is not a safetensors file ({error}). Write it with nn.save, "
            "or from PyTorch with safetensors.torch.save_file: pickles are never loaded."
        ) from error
    checksum = text.pop(_CHECKSUM, None)
    if (checksum is not None or version != "1") and checksum != _checksum(arrays, text):
        raise ValueError(
            f"{path} is damaged: its contents do not match its checksum, so nothing was loaded. "
            "Use another copy of the file."
        )
    return arrays, text


def _checksum(arrays: State, text: dict[str, str]) -> str:
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([text, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).data)
    return digest.hexdigest()
