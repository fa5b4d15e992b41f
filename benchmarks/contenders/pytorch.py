"""PyTorch: fused optimizers, and subnormal numbers flushed to zero."""

from functools import partial

import torch

from ..trial import peak_memory, timed
from ..workloads import CHECKED_CALLS, RATES, burgers, burgers_residual

torch.set_flush_denormal(True)
_ACTIVATIONS = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh, "sigmoid": torch.nn.Sigmoid}
_OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}


def _model(workload):
    layers = []
    for weight, bias in workload.layers():
        linear = torch.nn.Linear(*weight.shape[::-1])
        linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        layers += [linear, _ACTIVATIONS[workload.activation]()]
    return torch.nn.Sequential(*(layers if workload.activate_output else layers[:-1]))


def _loss(name, model, x, y):
    match name:
        case "cross_entropy":
            return torch.nn.functional.cross_entropy(model(x), y)
        case "squared_error":
            return torch.nn.functional.mse_loss(model(x), y, reduction="sum") * (0.5 / len(x))
        case "burgers" if torch.compiler.is_compiling():  # which cannot follow create_graph
            return burgers(torch.func.grad, model, x)
        case "burgers":
            x = x.detach().requires_grad_()
            u = model(x)
            (slopes,) = torch.autograd.grad(u.sum(), x, create_graph=True)
            (curvatures,) = torch.autograd.grad(slopes[:, 1].sum(), x, create_graph=True)
            return burgers_residual(u[:, 0], slopes[:, 0], slopes[:, 1], curvatures[:, 1])


def _training_call(workload, transform=lambda function: function):
    model = _model(workload)
    kind = _OPTIMIZERS[workload.optimizer]
    optimizer = kind(model.parameters(), lr=RATES[workload.optimizer], fused=True)
    loss_of = transform(partial(_loss, workload.loss, model))
    x, y = map(torch.tensor, workload.data())

    def step():
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _trial(call):
    return timed(call, [[call().item() for _ in range(CHECKED_CALLS)]])


def eager(workload):
    return _trial(_training_call(workload))


def compiled(workload):
    torch.compiler.reset()  # or the earlier workloads' guards would be tried on every call
    return _trial(_training_call(workload, partial(torch.compile, fullgraph=True, dynamic=False)))


def memory(workload, steps):
    return peak_memory(_training_call(workload), steps)
