"""Networks of more than fully connected layers, and the estimators' other ways to train."""

import numpy as np

from .runner import Case

RATE = 1e-3  # Adam's
HEADS = 4
# The shape of a batch, and of each parameter by PyTorch's name. Each network gives 10 logits.
NETWORKS = {
    "cnn": (
        (64, 1, 28, 28),
        {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "head": (10, 32 * 7 * 7)},
    ),
    "gru": ((32, 256, 16), {"gru.ih": (192, 16), "gru.hh": (192, 64), "head": (10, 64)}),
    "transformer": (
        (32, 64, 64),
        {
            "attention.in_proj": (192, 64),
            "attention.out_proj": (64, 64),
            "first": (64,),
            "second": (64,),
            "widen": (256, 64),
            "narrow": (64, 256),
            "head": (10, 64),
        },
    ),
}
_KEYS = {
    "gru.ih": "gru.{}_ih_l0",
    "gru.hh": "gru.{}_hh_l0",
    "attention.in_proj": "attention.in_proj_{}",
}


def state(name):
    """The starting weights and biases, under the keys that we share with PyTorch."""
    random, found = np.random.default_rng(0), {}
    for layer, shape in NETWORKS[name][1].items():
        key = _KEYS.get(layer, layer + ".{}")
        weight = (
            random.normal(0, np.prod(shape[1:]) ** -0.5, shape) if shape[1:] else np.ones(shape)
        )
        found[key.format("weight")] = weight.astype(np.float32)
        found[key.format("bias")] = random.normal(0, 0.1, shape[0]).astype(np.float32)
    return found


def batch(name):
    random, shape = np.random.default_rng(1), NETWORKS[name][0]
    return random.standard_normal(shape, np.float32), random.integers(10, size=shape[0])


def networks(options):
    """A compiled step of a CNN, a GRU and a transformer block; sparse input and partial_fit."""
    for name in NETWORKS:
        libraries = ("ours", "jax", "torch")
        contenders = {library: (f"{library}_layers.step", name) for library in libraries}
        yield Case(name, 2, contenders, tolerance=1e-3)
    for name in ("sparse", "partial_fit"):
        modules = {"ours": "nn.sklearn", "sklearn": "sklearn.neural_network"}
        contenders = {label: (f"scikit_ways.{name}", module) for label, module in modules.items()}
        yield Case(name, 2, contenders, max_rounds=3, tolerance=0.05)
