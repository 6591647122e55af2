"""Architectures from timm and torchvision, drawn by a seed, with seeded weights."""

import functools
import random

import timm
import torch
import torchvision
from torch import nn

_MOST_PARAMETERS = 40e6
_FOR_TORCHVISION = {
    "video": (3, 16, 224, 224),
    "segmentation": (3, 160, 192),
    "models": (3, 224, 224),
}


def _from_timm(name):
    model = timm.create_model(name)
    return model, model.pretrained_cfg["input_size"]


def _from_torchvision(name, kind):
    options = {"weights_backbone": None} if kind == "segmentation" else {}
    options |= {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    size = (3, 299, 299) if name == "inception_v3" else _FOR_TORCHVISION[kind]
    return torchvision.models.get_model(name, **options), size


@functools.cache
def families():
    """A family is a source file of one of the libraries. Each has its members' builders by name."""
    found = {
        f"timm {module}": {
            name: functools.partial(_from_timm, name) for name in timm.list_models(module=module)
        }
        for module in timm.list_modules()
    }
    for name in torchvision.models.list_models():
        *_, kind, module = torchvision.models.get_model_builder(name).__module__.split(".")
        if kind in _FOR_TORCHVISION:
            members = found.setdefault(f"torchvision {kind}.{module}", {})
            members[name] = functools.partial(_from_torchvision, name, kind)
    return found


def _parameters(build):
    try:
        with torch.device("meta"):
            model, _ = build()
    except NotImplementedError:  # RegNet works out its widths in tensors.
        model, _ = build()
    return sum(each.numel() for each in model.parameters())


def drawn(place):
    """The name, the model and an input of a member of the family at this place in the draw."""
    generator = random.Random(0)
    family = generator.sample(sorted(families()), len(families()))[place]
    members, sizes = families()[family], {}
    for name in generator.sample(sorted(members), len(members)):
        sizes[name] = _parameters(members[name])
        if sizes[name] <= _MOST_PARAMETERS:
            break
    name = min(sizes, key=sizes.get)
    torch.manual_seed(0)
    model, size = members[name]()
    return f"{family} {name}", enlivened(model, torch.randn(2, *size)), torch.randn(1, *size)


@torch.no_grad()
def enlivened(model, x):
    """A new model often has branches scaled by zero, and statistics that let its signal die out.
    Errors would hide behind both.
    """
    for parameter in model.parameters():
        if parameter.numel() and parameter.abs().max() < 1e-3:
            parameter.normal_(0, 0.2 if parameter.squeeze().dim() < 2 else 0.02)
    norms = [each for each in model.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
    hooks = [norm.register_forward_pre_hook(_calibrate) for norm in norms]
    model.eval()
    if norms:
        model(x)
    for hook in hooks:
        hook.remove()
    return model


def _calibrate(norm, inputs):
    """A variance of two samples can be tiny, so each gets a share of the layer's mean square."""
    (x,) = inputs
    variance, mean = torch.var_mean(x, [0, *range(2, x.dim())])
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance + 0.1 * x.square().mean())
