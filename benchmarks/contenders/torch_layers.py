"""The networks of `networks.py` in PyTorch, on its own fused kernels for each layer."""

import torch
from torch.nn import functional

from .. import networks
from .pytorch import _trial


def _convolutional(layers, x):
    x = x.contiguous(memory_format=torch.channels_last)
    for name in ("first", "second"):
        x = functional.max_pool2d(functional.relu(layers[name](x)), 2)
    return x.flatten(1)


def _transformer(layers, x):
    y = layers["first"](x)
    x = x + layers["attention"](y, y, y, need_weights=False)[0]
    return (x + layers["narrow"](functional.relu(layers["widen"](layers["second"](x))))).mean(1)


def _build(name):
    """The layers, and the function that gives the head its input."""
    library = torch.nn
    if name == "cnn":
        first, second = library.Conv2d(1, 16, 3, padding=1), library.Conv2d(16, 32, 3, padding=1)
        return {"first": first, "second": second}, _convolutional
    if name == "gru":
        return {"gru": library.GRU(16, 64, batch_first=True)}, lambda own, x: own["gru"](x)[1][0]
    layers = {"attention": library.MultiheadAttention(64, networks.HEADS, batch_first=True)}
    layers |= {"first": library.LayerNorm(64), "second": library.LayerNorm(64)}
    return layers | {
        "widen": library.Linear(64, 256),
        "narrow": library.Linear(256, 64),
    }, _transformer


def step(name):
    (layers, body), state = _build(name), networks.state(name)
    model = torch.nn.ModuleDict(
        layers | {"head": torch.nn.Linear(*state["head.weight"].shape[::-1])}
    )
    model.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    optimizer = torch.optim.Adam(model.parameters(), networks.RATE, fused=True)
    x, y = map(torch.tensor, networks.batch(name))

    def call():
        optimizer.zero_grad()
        loss = functional.cross_entropy(model["head"](body(model, x)), y)
        loss.backward()
        optimizer.step()
        return loss

    return _trial(call)
