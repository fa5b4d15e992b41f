"""Our spelling of what a PyTorch user would write. These are errors, and not aliases."""

_LOSSES = {
    "CrossEntropyLoss": "cross_entropy",
    "NLLLoss": "cross_entropy",
    "MSELoss": "mse",
    "L1Loss": "mae",
    "HuberLoss": "huber",
    "SmoothL1Loss": "huber",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    "KLDivLoss": "kl_divergence",
}
PACKAGE = {name: f"Use the function nn.losses.{ours}." for name, ours in _LOSSES.items()} | {
    "BCELoss": "Leave the sigmoid out, and use nn.losses.binary_cross_entropy_with_logits.",
    "ModuleList": "Use a Python list: a module finds the layers in it.",
    "ParameterList": "Use a Python list: a module finds the parameters in it.",
    "ModuleDict": "Use a Python dict: a module finds the layers in it.",
    "ParameterDict": "Use a Python dict: a module finds the parameters in it.",
    "BatchNorm1d": "Use nn.BatchNorm(features, axis=1).",
    "BatchNorm2d": "Use nn.BatchNorm(channels, axis=1).",
    "LogSoftmax": "Use the function ag.log_softmax; nn.losses.cross_entropy takes logits.",
    "AdaptiveAvgPool1d": "For one value per channel, use x.mean(-1).",
    "AdaptiveAvgPool2d": "For one value per channel, use x.mean((-2, -1)).",
    "functional": "Losses are in nn.losses, and activations in ag, as with ag.relu.",
    "utils": "Gradient clipping is nn.optim.clip_grad_norm, and nn.fit makes the batches.",
}
MODULE = {
    "register_buffer": "Set an attribute to ag.tensor(values): it is saved, and not trained.",
    "register_parameter": "Set an attribute to nn.Parameter(values).",
    "add_module": "Set an attribute to the layer.",
    "requires_grad_": "Use .freeze(), and .freeze(False).",
    "apply": "Loop over .modules().",
    "children": "Use .modules(), which lists this module and all those inside it.",
    **dict.fromkeys(
        ("to", "cuda", "cpu", "float", "double"),
        "Everything runs on the CPU, in the dtype= that each layer was built with.",
    ),
}
OPTIMIZER = {
    "param_groups": "Set optimizer.lr, or optimizer.groups[0].lr for one group.",
    "add_param_group": "Give it all the groups at the start, and freeze() those that must wait.",
}


def missing(owner: str, name: str, spellings: dict[str, str]) -> AttributeError:
    advice = f". {spellings[name]}" if name in spellings else ""
    return AttributeError(f"{owner} has no attribute {name!r}{advice}")
