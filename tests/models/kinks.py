"""A float64 reference that takes the same side of each kink as the run that it judges.

A gradient jumps where a ReLU's input crosses zero, or where two inputs of a max pool swap places.
One such input that rounds the other way outweighs all other errors of a training step.
"""

import copy

from torch import nn

_KINKED = (nn.ReLU, nn.MaxPool2d, nn.Hardswish, nn.Hardsigmoid)


def _kinked_layers(model):
    return [each for each in model.modules() if isinstance(each, _KINKED)]


def with_reference(model):
    """A copy of the model, and a float64 one to run after each call of the first."""
    leader, follower = copy.deepcopy(model), copy.deepcopy(model).double()
    leaders_inputs = []

    def record(layer, inputs):
        leaders_inputs.append(inputs[0].detach())

    def follow(layer, inputs, y):
        """Its own value, with the slope at the leader's input."""
        (x,) = inputs
        nearby = layer.forward(x + (leaders_inputs.pop(0) - x).detach())
        return y.detach() + (nearby - nearby.detach())

    for leading, following in zip(_kinked_layers(leader), _kinked_layers(follower), strict=True):
        leading.inplace = following.inplace = False
        leading.register_forward_pre_hook(record)
        following.register_forward_hook(follow)
    return leader, follower
