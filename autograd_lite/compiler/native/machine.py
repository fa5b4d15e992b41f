"""The processor to compile for, and the way from LLVM's text to code that can be called."""

import functools
import os
import threading
from typing import NamedTuple

import llvmlite.binding as llvm

from ..program.operations import DType

lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compile that is half done
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class Target(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]  # each with + or - in front

    @property
    def vector_bytes(self) -> int:
        return 64 if "+avx512f" in self.features else 32 if "+avx" in self.features else 16

    @property
    def registers(self) -> int:
        return 32 if "+avx512f" in self.features or not self.triple.startswith("x86") else 16

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)


@functools.cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return Target(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), frozenset(features.split(","))
    )


def _target_machine(target: Target) -> llvm.TargetMachine:
    # Features that are off come last, since switching one on also switches on what it implies.
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu,
        ",".join(sorted(target.features)),
        opt=2,
        jit=True,
    )


_compiling_machine = functools.cache(_target_machine)  # a `Library` has to own the one that it gets


def compile_object(text: str, target: Target) -> bytes:
    """The code comes vectorised and tiled, so it needs few of LLVM's slow optimisations."""
    with (
        lock,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
    ):
        machine = _compiling_machine(target)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_sroa_pass()  # again, for the variables whose addresses were in a loop's frame
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        module.verify()  # this raises, where the code generator would end the process
        return bytes(machine.emit_object(module))


class Library:
    """Object code, loaded into this process for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        with lock:
            self._engine = llvm.create_mcjit_compiler(
                llvm.parse_assembly(""), _target_machine(host())
            )
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        with lock:
            return int(self._engine.get_global_value_address(symbol))

    def publish(self, symbol: str) -> None:
        """Let code that is loaded later call it, for which this object must be kept."""
        llvm.add_symbol(symbol, self.address(symbol))
