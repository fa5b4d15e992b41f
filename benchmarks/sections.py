"""Every case, with the ratio that it should reach."""

from dataclasses import replace

from . import functions
from .fields import fields, hard
from .likelihoods import likelihoods
from .loops import loops, undecorated
from .networks import networks
from .runner import Case
from .workloads import WORKLOADS, random_workloads

# Sections whose ratios also have a target for their geometric mean.
MEAN_TARGETS = {"shapes": 4, "fields": 4, "losses": 2}


def _between(labels, function, *arguments):
    modules = {"autograd": "hips", "sklearn": "scikit", "torch": "pytorch"}
    return {label: (f"{modules.get(label, label)}.{function}", *arguments) for label in labels}


def _workload(name, options):
    if name == "fashion":
        return replace(WORKLOADS["medium"], images=options.fashion_mnist)
    return WORKLOADS[name]


def jit(options):
    """One compiled training step, against the fastest of JAX, PyTorch and torch.compile."""
    targets = {"micro": 6, "tiny": 5, "small": 3, "medium": 2, "fashion": 2.5, "large": 1.6}
    for name, target in (targets | {"tall": 4, "pinn": 3.5}).items():
        workload = _workload(name, options)
        contenders = _between(["ours", "jax"], "compiled", workload)
        if workload.loss == "burgers":
            contenders["jax.jvp"] = ("jax.compiled", workload, "forward")
        contenders["torch"] = ("pytorch.eager", workload)
        contenders["torch.compile"] = ("pytorch.compiled", workload)
        yield Case(name, target, contenders, flops=workload.flops())


def fit(options):
    """A step of nn.fit, against shuffled epochs in jax.lax.scan."""
    for name, target, batches, epochs in [
        ("micro", 1, 50_000, 10),
        ("tiny", 4, 1000, 10),
        ("small", 2.2, 250, 8),
        ("medium", 1.9, 100, 4),
        ("fashion", 2.4, 100, 4),
        ("large", 1.6, 8, 3),
    ]:
        workload = _workload(name, options)
        contenders = _between(["ours", "jax"], "fit", workload, batches, epochs)
        yield Case(name, target, contenders, tolerance=1e-3, flops=workload.flops())


def eager(options):
    """One uncompiled training step, against PyTorch's."""
    targets = {"micro": 2, "tiny": 1.5, "small": 1.4, "medium": 1.3, "large": 1.3}
    for name, workload in WORKLOADS.items():
        contenders = _between(["ours", "torch"], "eager", workload)
        yield Case(name, targets.get(name, 1.2), contenders, flops=workload.flops())


def shapes(options):
    """One compiled step of networks drawn from the seed, against jax.jit."""
    for workload in random_workloads(options.seed):
        flops = workload.flops() if workload.dtype == "float32" else None
        contenders = _between(["ours", "jax"], "compiled", workload)
        yield Case(str(workload), 1.8, contenders, flops=flops)


def losses(options):
    """The compiled value and gradient of losses with no network, against jax.jit."""
    for loss in functions.LOSSES:
        yield Case(loss.__name__, 1, _between(["ours", "jax"], "value_and_gradient", loss))


def inference(options):
    """A compiled forward pass, against jax.jit."""
    for name in ("tiny", "small", "medium"):
        workload = WORKLOADS[name]
        for label, rows in (("row", 1), ("batch", workload.batch)):
            yield Case(f"{name} {label}", 2, _between(["ours", "jax"], "inference", workload, rows))


def compiling(options):
    """Our first three calls, llvmlite's import included, against JAX's first call."""
    for name, workload in WORKLOADS.items():
        contenders = _between(["ours", "jax"], "first_calls", workload)
        yield Case(name, 1, contenders, fresh=True, max_rounds=3)
    contenders = {
        "ours": ("ours.second_model", WORKLOADS["medium"]),
        "ours, first": ("ours.first_calls", WORKLOADS["medium"]),
    }
    yield Case("second model", 1, contenders, fresh=True, max_rounds=1)


def estimators(options):
    """MLPClassifier.fit, against scikit-learn's for equal epochs."""
    for name, target, fresh, arguments in [
        ("digits first", 1.3, True, ("digits", (100,), 200)),
        ("digits again", 4, False, ("digits", (100,), 200)),
        ("fashion first", 2, True, (options.fashion_mnist, (256, 128), 5)),
    ]:
        contenders = {
            "ours": ("scikit.classifier", "nn.sklearn", fresh, *arguments),
            "sklearn": ("scikit.classifier", "sklearn.neural_network", fresh, *arguments),
        }
        rounds = 3 if "digits" in name else 1
        # The two shuffle differently, so their losses and accuracies are only close.
        yield Case(name, target, contenders, fresh, rounds, tolerance=0.05)


def imports(options):
    """Importing both packages, against importing NumPy."""
    contenders = {
        "ours": ("python.importing", "autograd_lite, nn"),
        "numpy": ("python.importing", "numpy"),
    }
    yield Case("both packages", 1 / 1.5, contenders)


def memory(options):
    """A training process's peak memory, against PyTorch's, and against its own early peak."""
    once = {"fresh": True, "max_rounds": 1, "unit": "B"}
    for name in ("tiny", "medium"):
        yield Case(name, 2, _between(["ours", "torch"], "memory", WORKLOADS[name], 200), **once)
    contenders = {
        "ours": ("ours.memory", WORKLOADS["tiny"], 100_000),
        "ours, 1,000": ("ours.memory", WORKLOADS["tiny"], 1000),
    }
    yield Case("100,000 steps", 0.98, contenders, **once)


def growth(options):
    """The time per op in a long graph, against a short one. Linear is 1, less cache misses."""
    for name, long, short in [
        ("backward", 100_000, 1000),
        ("recording", 100_000, 1000),
        ("indexing", 1_000_000, 10_000),  # 10,000 reads from an array of this length
    ]:
        contenders = {"ours": (f"ours.{name}", long), f"ours, {short:,}": (f"ours.{name}", short)}
        yield Case(f"{name} {long:,}", 0.5, contenders, fresh=True, max_rounds=1)


def gradients(options):
    """Eager gradients for each family of ops, against HIPS autograd."""
    for size, target in (("small", 1.7), ("large", 1)):
        for family in functions.FAMILIES:
            contenders = _between(["ours", "autograd"], "gradient", family, functions.SIDES[size])
            yield Case(f"{family.__name__} {size}", target, contenders, tolerance=1e-9)


SECTIONS = {
    section.__name__: section
    for section in (
        *(jit, fit, eager, shapes, losses, fields, hard, likelihoods, inference, compiling),
        *(networks, loops, undecorated, estimators, imports, memory, growth, gradients),
    )
}
