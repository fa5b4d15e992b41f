"""The training workloads, as data, and the weights and rows that every contender starts from."""

import gzip
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

RATES = {"sgd": 0.05, "adam": 1e-3}
VISCOSITY = 0.003
CHECKED_CALLS = 6  # enough to get past recording and into compiled code


@dataclass(frozen=True)
class Workload:
    """Each hidden layer is linear, then LayerNorm if any, the activation, and dropout if any."""

    sizes: tuple[int, ...]
    activation: str
    batch: int
    loss: str
    optimizer: str
    dtype: str = "float32"
    activate_output: bool = False
    dropout: float = 0.0
    layer_norm: bool = False
    images: str | None = None  # Fashion-MNIST's folder, if the rows come from there

    def __str__(self):
        words = ["-".join(map(str, self.sizes)), self.activation, f"b{self.batch}", self.optimizer]
        options = {
            "float64": self.dtype == "float64",
            "dropout": self.dropout,
            "layernorm": self.layer_norm,
            "own-loss": self.loss == "own",
        }
        return " ".join(words + [word for word, present in options.items() if present])

    def layers(self):
        """The starting weight (out, in) and bias of each layer."""
        random = np.random.default_rng(0)
        return [
            (
                random.normal(0, inputs**-0.5, (outputs, inputs)).astype(self.dtype),
                random.normal(0, 0.1, outputs).astype(self.dtype),
            )
            for inputs, outputs in pairwise(self.sizes)
        ]

    def data(self, batches=1):
        """Rows, and targets that can be learnt, so that a wrong update shows in the loss."""
        if self.images:
            return fashion_mnist(self.images, self.batch * batches)
        random = np.random.default_rng(1)
        x = random.standard_normal((self.batch * batches, self.sizes[0]), self.dtype)
        scores = np.sin(x[:, np.arange(self.sizes[-1]) % self.sizes[0]])
        return x, scores.argmax(axis=1) if self.loss == "cross_entropy" else scores.copy()

    def flops(self):
        """The arithmetic in one step's matrix products. The rows themselves need no gradient."""
        weights = [inputs * outputs for inputs, outputs in pairwise(self.sizes)]
        passes = 4 if self.loss == "burgers" else 1  # u, u_t, u_x and u_xx
        return 2 * self.batch * passes * (3 * sum(weights) - weights[0])


WORKLOADS = {
    "micro": Workload((2, 3, 1), "sigmoid", 1, "squared_error", "sgd", activate_output=True),
    "tiny": Workload((64, 32, 10), "relu", 32, "cross_entropy", "sgd"),
    "small": Workload((64, 128, 128, 10), "tanh", 64, "cross_entropy", "adam"),
    "medium": Workload((784, 256, 128, 10), "relu", 128, "cross_entropy", "adam"),
    "large": Workload((1024, 1024, 1024, 10), "relu", 512, "cross_entropy", "sgd"),
    "tall": Workload((4, 32, 16, 4), "tanh", 10_000, "squared_error", "adam"),
    "pinn": Workload((2, 32, 32, 32, 1), "tanh", 1024, "burgers", "adam"),
}


def fashion_mnist(folder, rows=60_000):
    """The first training images, as float32 from 0 to 1, and their labels."""

    def read(name, header, size):
        with gzip.open(Path(folder, f"train-{name}-ubyte.gz")) as file:
            return np.frombuffer(file.read(header + size), np.uint8, offset=header)

    images = read("images-idx3", 16, rows * 784).reshape(-1, 784) / np.float32(255)
    return images, read("labels-idx1", 8, rows).astype(np.int64)


def random_workloads(seed):
    """Eight networks that nothing was tuned for. Each feature appears whatever the seed."""
    random = np.random.default_rng(seed)

    def size(low, high):
        return round(low * (high / low) ** random.random())

    features = [{}, {}, {"dtype": "float64"}, {"dropout": 0.2}, {"layer_norm": True}]
    features += [{"loss": "own"}, {"loss": "own", "dtype": "float64"}]
    features += [{"dropout": 0.1, "layer_norm": True}]
    for feature in features:
        hidden = [size(20, 400) for _ in range(random.integers(1, 4))]
        drawn = {
            "sizes": (size(5, 800), *hidden, size(2, 30)),
            "activation": str(random.choice(["relu", "relu", "tanh", "sigmoid", "gelu", "silu"])),
            "batch": size(10, 500),
            "loss": str(random.choice(["cross_entropy", "squared_error"])),
            "optimizer": str(random.choice(["adam", "sgd"])),
        }
        yield Workload(**drawn | feature)


def own_loss(np, prediction, target):
    """A loss that no library has: pseudo-Huber, weighted by the target, with a small penalty."""
    robust = np.sqrt(1 + np.square(prediction - target)) - 1
    return np.mean(robust * np.exp(-np.abs(target))) + 1e-3 * np.mean(np.square(prediction))


def burgers(grad, network, points):
    """Burgers' equation's mean squared residual at rows of (t, x), by a library's `grad`."""

    def total(points):
        u = network(points)
        return u.sum(), u

    def total_slope(points):
        slopes, u = grad(total, has_aux=True)(points)
        return slopes[:, 1].sum(), (u, slopes)

    curvatures, (u, slopes) = grad(total_slope, has_aux=True)(points)
    return burgers_residual(u[:, 0], slopes[:, 0], slopes[:, 1], curvatures[:, 1])


def burgers_residual(u, u_t, u_x, u_xx):
    return ((u_t + u * u_x - VISCOSITY * u_xx) ** 2).mean()
