"""The hardware, and the most float32 arithmetic that it can do."""

import ctypes
import os
import platform
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions

_LIBRARIES = {"numpy", "llvmlite", "jax", "torch", "autograd", "scikit-learn"}
_TURNS = 10_000_000


def describe():
    import llvmlite.binding as llvm

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = {each.name: each.version for each in distributions() if each.name in _LIBRARIES}
    return {
        "processor": f"{platform.machine()} {llvm.get_host_cpu_name()}",
        "cores": cores,
        "ceiling": _ceiling(llvm, cores),
        "versions": {"python": platform.python_version(), **dict(sorted(versions.items()))},
    }


def _ceiling(llvm, cores):
    """FLOP/s when every core does nothing but independent multiply-adds in registers."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    chains = 12 if "avx" in features else 24  # enough to hide the latency, few enough to fit
    target = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=features.flatten(), jit=True
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_loop(lanes, chains)), target)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None)(engine.get_function_address("spin"))
    seconds = []
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(15):
            start = time.perf_counter()
            list(pool.map(lambda core: spin(), range(cores)))
            seconds.append(time.perf_counter() - start)
    return 2 * lanes * chains * _TURNS * cores / min(seconds)


def _loop(lanes, chains):
    vector = f"<{lanes} x float>"
    fma = f"{vector} @llvm.fmuladd.v{lanes}f32"

    def each(line):
        return "\n".join(line.replace("#", str(chain)) for chain in range(chains))

    return f"""
        @cell = global {vector} zeroinitializer
        declare {fma}({vector}, {vector}, {vector})
        define void @spin() {{
        entry:
            %x = load volatile {vector}, ptr @cell
            {each(f"%first# = load volatile {vector}, ptr @cell")}
            br label %loop
        loop:
            %turn = phi i64 [0, %entry], [%next, %loop]
            {each(f"%old# = phi {vector} [%first#, %entry], [%new#, %loop]")}
            {each(f"%new# = call {fma}({vector} %x, {vector} %x, {vector} %old#)")}
            %next = add i64 %turn, 1
            %more = icmp ult i64 %next, {_TURNS}
            br i1 %more, label %loop, label %done
        done:
            {each(f"store volatile {vector} %new#, ptr @cell")}
            ret void
        }}"""
