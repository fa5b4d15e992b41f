"""Checkpoints, as safetensors files: named arrays and a little text, and never any code."""

import os
from pathlib import Path

import safetensors
import safetensors.numpy

import autograd_lite as ag

from .module import Module
from .optim import Optimizer
from .state import State, mismatches, refuse

FORMAT_VERSION = "1"
_VERSION_KEY = "autograd_lite_version"
_OPTIMIZER, _GENERATOR = "optimizer/", "random/state"


def save(path: str | os.PathLike[str], model: Module, optimizer: Optimizer | None = None) -> None:
    """Write the model's tensors, and with an optimizer all that it takes to resume bit for bit.

    The file at `path` is replaced in one step, so a kill or a full disk leaves the old one.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> nn.save(path, nn.Linear(2, 3))
    >>> nn.load(path, nn.Linear(2, 3))
    """
    _require_order(path, model)
    arrays, metadata = model.state_dict(), {_VERSION_KEY: FORMAT_VERSION}
    if optimizer is not None:
        arrays |= {_OPTIMIZER + name: array for name, array in optimizer.state_dict().items()}
        arrays[_GENERATOR] = ag.random.get_state()
        metadata["optimizer"] = type(optimizer).__name__
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: array.astype(array.dtype, "C", copy=False) for name, array in arrays.items()}
    _write(Path(path).resolve(), arrays, metadata)


def _write(path: Path, arrays: State, metadata: dict[str, str]) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: make the folder {path.parent} first.")
    partial = path.with_name(f".{path.name[:40]}.{os.urandom(6).hex()}.partial")
    try:
        partial.touch(exist_ok=False)
        mode = (path if path.is_file() else partial).stat().st_mode
        partial.chmod(0o600)
        # Straight to the file: safetensors aborts the process if it cannot allocate a copy.
        safetensors.numpy.save_file(arrays, partial, metadata)
        with open(partial, "r+b") as file:
            os.fsync(file.fileno())
        partial.chmod(mode)
        os.replace(partial, path)
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot save {path}, which is left as it was: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], model: Module, optimizer: Optimizer | None = None) -> None:
    """Read a file from `nn.save`, or from PyTorch's `safetensors.torch.save_file`, into `model`.

    With an optimizer, its state and that of `ag.random` are restored too. If anything does not
    fit, the error lists every such entry, and nothing has changed.
    """
    _require_order(path, model)
    arrays, metadata = _read(Path(path))
    generator = {_GENERATOR: arrays.pop(_GENERATOR)} if _GENERATOR in arrays else {}
    names = [name for name in arrays if name.startswith(_OPTIMIZER)]
    state = {name.removeprefix(_OPTIMIZER): arrays.pop(name) for name in names}
    problems = mismatches(dict(model.named_tensors()), arrays)
    if optimizer is not None:
        saved, given = metadata.get("optimizer"), type(optimizer).__name__
        if saved is None:
            problems.append("the file has no optimizer: load the model alone")
        elif saved != given:
            problems.append(f"the file's optimizer is {saved}, not {given}")
        else:
            problems += [_OPTIMIZER + problem for problem in optimizer.mismatches(state)]
            problems += mismatches({_GENERATOR: ag.random.get_state()}, generator)
    refuse(problems, str(path))
    model.load_state_dict(arrays)
    if optimizer is not None:
        optimizer.load_state_dict(state)
        ag.random.set_state(generator[_GENERATOR])


def _read(path: Path) -> tuple[State, dict[str, str]]:
    path.open("rb").close()  # Python's own errors for a missing file or a folder name the path
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get(_VERSION_KEY, FORMAT_VERSION)
            if version != FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {version}, but this release reads version "
                    f"{FORMAT_VERSION}. Upgrade autograd-lite."
                )
            names = file.keys()
            for name in names:
                dtype = file.get_slice(name).get_dtype()
                if dtype not in ("F16", "F32", "F64", "BOOL") and dtype[0] not in "IU":
                    raise ValueError(f"{path} holds {name} as {dtype}. Save it as float32.")
            return {name: file.get_tensor(name) for name in names}, metadata
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is truncated, or is not a safetensors file ({error}). Write it with nn.save, "
            "or from PyTorch with safetensors.torch.save_file: pickles are never loaded."
        ) from error


def _require_order(path: object, model: object) -> None:
    if not isinstance(path, str | os.PathLike) or not isinstance(model, Module):
        raise TypeError(
            f"The arguments are (path, model), not ({type(path).__name__}, {type(model).__name__})."
        )
