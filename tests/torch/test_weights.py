"""However a weight changes, the next call sees it."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from tests.support.memory import freed_at_once
from tests.torch.support import assert_same, both_passes, compiled, small_net
from vkconv.compiler import fitting
from vkconv.compiler.plans import Sharing
from vkconv.compiler.stages import StageSetup
from vkconv.torch import compiling
from vkconv.torch.program import AtenProgram


def in_place(model):
    with torch.no_grad():
        model[0].weight.mul_(2)


def through_data(model):
    model[0].weight.data[3, 1, 2, 2] += 5


def through_numpy(model):
    model[7].weight.detach().numpy()[0] *= -1


def new_data(model):
    model[4].weight.data = torch.randn_like(model[4].weight)


def new_parameter(model):
    model[4].weight = nn.Parameter(torch.randn_like(model[4].weight))


def buffer_through_data(model):
    model[1].running_var.data.add_(1)
    model[1].bias.data.add_(1)


def loaded(model):
    model.load_state_dict(small_net().state_dict())


def assigned(model):
    model.load_state_dict(small_net().state_dict(), assign=True)


def stepped(model):
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    torch.optim.AdamW(model.parameters(), 0.1, fused=True).step()


def from_a_vector(model):
    vector = nn.utils.parameters_to_vector(model.parameters())
    nn.utils.vector_to_parameters(vector * 1.5, model.parameters())


def relaid(model):
    model.to(memory_format=torch.channels_last)
    through_data(model)


CHANGES = [
    *(in_place, through_data, through_numpy, new_data, new_parameter, buffer_through_data),
    *(loaded, assigned, stepped, from_a_vector, relaid),
]


def infer(model, x):
    with torch.no_grad():
        return model(x)


@pytest.mark.parametrize(("run", "training"), [(infer, False), (both_passes, True)])
def test_every_way_to_change_a_weight(run, training):
    model, x = small_net().train(training), torch.randn(2, 3, 8, 8)
    ours = compiled(model)
    run(ours, x)
    for change in CHANGES:
        change(model)
        for _ in range(2):
            expected = run(copy.deepcopy(model), x)
            assert_same(run(ours, x), expected)


def test_a_frozen_layer_that_changes_during_training():
    model, x = small_net(), torch.randn(2, 3, 8, 8, requires_grad=True)
    model[0].requires_grad_(False)
    ours = compiled(model)
    for _ in range(4):
        expected = both_passes(copy.deepcopy(model), x)
        assert_same(both_passes(ours, x), expected)
        through_data(model)


def test_two_instances_of_one_class_keep_their_own_weights():
    models, x = [small_net().eval() for _ in range(3)], torch.randn(2, 3, 8, 8)
    ours = [compiled(model) for model in models]
    for model, own in 2 * list(zip(models, ours, strict=True)):
        assert_same(infer(own, x), infer(model, x))


def test_a_tensor_that_a_function_captures():
    w, x = torch.randn(4, 3, 3, 3), torch.randn(1, 3, 6, 6)
    ours = compiled(lambda x: torch.conv2d(x, w))
    for _ in range(2):
        assert_same(ours(x), torch.conv2d(x, w))
        w.data.neg_()


def test_a_model_that_assigns_to_its_weights_data():
    class Bounded(nn.Conv2d):
        def forward(self, x):
            self.weight.data = (self.weight.data * 1.5).clamp(-0.2, 0.2)
            return super().forward(x)

    model, x = Bounded(3, 3, 3), torch.randn(2, 3, 5, 5)
    ours = compiled(own := copy.deepcopy(model))
    for _ in range(2):
        ours(x).square().sum().backward(), model(x).square().sum().backward()
        assert_same((infer(ours, x), own.weight.grad), (infer(model, x), model.weight.grad))
    assert_same(own.weight, model.weight)


def test_a_stale_index_raises_no_error():
    table = nn.Module()
    table.register_buffer("places", torch.tensor([0, 7]))
    ours, x = compiled(lambda x: x[table.places] * 2), torch.randn(8)
    ours(x)
    with pytest.raises(IndexError):
        ours(x[:4])
    table.places.data.clamp_(max=3)
    assert_same(ours(x[:4]), x[[0, 3]] * 2)


def test_weights_made_in_inference_mode_have_no_version():
    with torch.inference_mode():
        model, x = small_net().eval(), torch.randn(2, 3, 8, 8)
        ours = compiled(model)
        for _ in range(2):
            assert_same(ours(x), model(x))
            model[0].weight.neg_()


def test_a_weight_that_changes_on_every_call_is_not_planned_for_each_time(monkeypatch):
    model, x = small_net().eval(), torch.randn(2, 3, 8, 8)
    ours, plans = compiled(model), []
    monkeypatch.setattr(fitting, "fitted", lambda *a, f=fitting.fitted: plans.append(1) or f(*a))
    for _ in range(8):
        through_data(model)
        assert_same(infer(ours, x), infer(model, x))
    assert len(plans) == 3


def test_only_the_input_and_the_result_cross_in_inference(device):
    model, x = nn.Sequential(nn.Conv2d(16, 64, 3), nn.Conv2d(64, 2, 3)), torch.randn(1, 16, 8, 8)
    infer(ours := compiled(model), x)
    before = device.stats()
    y = infer(ours, x)
    assert device.stats().bytes_uploaded - before.bytes_uploaded == x.nbytes
    assert device.stats().bytes_downloaded - before.bytes_downloaded == y.nbytes


def test_the_devices_memory_goes_with_the_model(device):
    model = nn.Conv2d(256, 256, 3)
    infer(compiled(model), torch.randn(1, 256, 4, 4))
    assert device.stats().bytes_in_use > (nbytes := model.weight.nbytes)
    del model
    gc.collect()
    assert device.stats().bytes_in_use < nbytes


def test_a_weights_old_state_goes_at_once(device):
    model, x = nn.Conv2d(128, 128, 3), torch.randn(1, 128, 4, 4)
    infer(ours := compiled(model), x)
    with freed_at_once(device):
        model.weight.data = torch.randn_like(model.weight)
        assert_same(infer(ours, x), infer(model, x))


def test_activations_go_at_once_after_an_error_too(device):
    ours = compiled(lambda x, i: x.exp().softmax(0)[i].square().sum())
    x = torch.randn(256, 256, requires_grad=True)
    ours(x, torch.tensor([0])).backward()
    with freed_at_once(device):
        ours(x, torch.tensor([1])).backward()
        ours(x, torch.tensor([2]))
        with pytest.raises(IndexError) as raised:
            ours(x, torch.tensor([256]))
        assert isinstance(raised.value, RuntimeError)
        del raised


def test_a_program_frees_its_plans_at_once(device):
    """PyTorch's own caches hold programs in cycles, so this one is made without them."""
    w, x = torch.randn(16, 16, 3, 3), torch.randn(4, 16, 32, 32)
    module = make_fx(lambda w, x: [torch.conv2d(torch.conv2d(x, w), w)], tracing_mode="fake")(w, x)
    with freed_at_once(device, spare=4 * w.nbytes):  # The weight's mirror stays while it does.
        program = AtenProgram(module, StageSetup(device, Sharing()), {0: True})
        assert_same(program([w, x]), module(w, x))
        del program


def test_plans_go_when_the_compiler_is_reset(device):
    """Also if a graph on another device keeps alive what all graphs share."""
    _other_graph = compiling._sharing(None, [])
    with freed_at_once(device):
        compiled(lambda x: (x @ x).softmax(0) @ x)(torch.randn(256, 256))
        torch.compiler.reset()
        gc.collect()  # For Dynamo's own cycles.


@pytest.mark.parametrize("memory", [None, 64 << 20])
def test_memory_is_level_however_often_a_model_is_traced_again(device, memory):
    class Scaled(nn.Conv2d):
        def forward(self, x):
            y = torch.conv2d(x, self.weight * self.bias[:, None, None, None])
            return y[..., :-1] if x.shape[-1] % 2 else y

    ours, seen = compiled(Scaled(192, 192, 3), memory=memory), []
    for width in (38, 36, 35, 44, 54):  # One size class, so that one weight layout serves all.
        infer(ours, torch.randn(1, 192, 4, width))
        seen.append(device.stats().bytes_in_use)
    assert max(seen) < 1.1 * seen[0]
