"""What programs ask of an accelerator: its module, seeds, pinned memory and `torch.compile`."""

import copy
import pickle
import time

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import vkconv
from tests.torch.support import assert_same
from vkconv.core import context
from vkconv.torch.device.cards import CardChoice
from vkrt import DeviceInfo


def test_names_and_properties():
    info, accelerator = vkconv.device().info, torch.accelerator
    assert accelerator.current_accelerator(check_available=True) == torch.device("vk")
    assert accelerator.device_count() == 1
    assert torch.vk.get_device_name("vk:0") == info.name
    assert torch.vk.get_device_properties(0).total_memory == info.memory
    free, total = accelerator.get_memory_info()
    assert 0 < free <= total
    with torch.vk.device("vk:0"), accelerator.device_index(0):
        assert torch.ones(1).to(torch.vk.current_device()).device == torch.device("vk:0")
    with pytest.raises(RuntimeError, match="there is no vk:99"):
        torch.ones(1, device="vk:99")


def test_memory_figures_follow_a_tensor():
    accelerator, size = torch.accelerator, 96 << 20
    accelerator.empty_cache()
    accelerator.reset_peak_memory_stats()
    before = accelerator.memory_allocated()
    x = torch.empty(size // 4).to("vk")
    reserved = accelerator.memory_reserved()
    assert reserved >= accelerator.memory_allocated() >= before + size
    del x
    accelerator.empty_cache()
    assert accelerator.memory_allocated() <= before
    assert accelerator.memory_reserved() <= reserved - size
    assert accelerator.max_memory_allocated() >= before + size
    assert accelerator.max_memory_reserved() >= reserved


@pytest.mark.parametrize("is_generic", [True, False])
def test_events_enclose_the_work(is_generic):
    owner = torch if is_generic else torch.vk
    start, end = owner.Event(enable_timing=True), owner.Event(enable_timing=True)
    x, stream, began = torch.ones(9).to("vk"), owner.Stream(), time.perf_counter()
    with stream, torch.vk.stream(stream):
        start.record()
        before = vkconv.device().stats().dispatches
        x += 1
        stream.record_event(end)
        assert vkconv.device().stats().dispatches > before
    torch.accelerator.current_stream().wait_stream(stream)
    x.record_stream(stream)
    assert 0 < start.elapsed_time(end) < 1000 * (time.perf_counter() - began)
    assert isinstance(start, torch.Event)
    with pytest.raises(RuntimeError, match="enable_timing"):
        start.elapsed_time(stream.record_event())


def draw(generator=None):
    return torch.rand(5, device="vk", generator=generator).tolist()


def test_seeds_and_states():
    torch.manual_seed(3)
    with torch.random.fork_rng(device_type="vk"):
        first = draw()
    assert torch.vk.initial_seed() == 3
    assert draw() == first != draw()
    own = torch.Generator("vk").manual_seed(3)
    twin = copy.deepcopy(own)
    assert own.device == twin.device == torch.device("vk:0")
    assert draw(own) == draw(twin) == first != draw(own)
    assert type(torch.Generator()) is type(torch.default_generator)
    assert all(isinstance(each, torch.Generator) for each in (own, torch.default_generator))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_drops_the_same_elements_again(reentrant):
    x = torch.ones(64).to("vk").requires_grad_()
    y = checkpoint(nn.Dropout(), x, use_reentrant=reentrant)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()
    assert set(y.tolist()) == {0, 2}


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_with_pinned_memory(workers):
    total = torch.zeros(2, device="vk")
    for batch in DataLoader(torch.arange(8.0), 2, num_workers=workers, pin_memory=True):
        assert batch.is_pinned()
        total += batch.to("vk", non_blocking=True)
        batch.zero_()
    assert total.to("cpu", non_blocking=True).tolist() == [12, 16]


def test_data_parallel_moves_the_inputs():
    model, x = nn.Linear(3, 2), torch.ones(1, 3)
    expected = model(x)
    assert_same(nn.DataParallel(model).to("vk")(input=x).cpu(), expected)


@pytest.mark.parametrize("hook", [lambda g: 1 / 0, lambda g: g @ g.new_ones(9, 9)])
def test_an_error_in_a_backward_hook_reaches_the_caller(hook):
    errors = []
    for device in ("cpu", "vk"):
        y = torch.ones(3, requires_grad=True).to(device) * 2
        y.register_hook(hook)
        with pytest.raises((ZeroDivisionError, RuntimeError)) as raised:
            y.sum().backward()
        errors.append((raised.type, str(raised.value)))
    assert errors[0] == errors[1]


def made_in_script(count: int):
    return torch.zeros(count)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_factories_pin_and_still_serve_their_other_users():
    assert torch.empty(2, pin_memory=True).is_pinned()
    assert torch.tensor([1, 2], pin_memory=True)[1:].is_pinned()
    assert not torch.ones(2).is_pinned()
    assert pickle.loads(pickle.dumps(torch.ones)) is torch.ones
    assert torch.jit.script(made_in_script)(2).tolist() == [0, 0]
    assert torch.compile(made_in_script, backend="eager", fullgraph=True)(2).tolist() == [0, 0]
    torch.set_default_device("vk")
    try:
        made = [torch.zeros(2), torch.tensor([1.0]), nn.Linear(2, 2).weight]
        assert repr(made[1]) == "tensor([1.], device='vk:0')"
    finally:
        torch.set_default_device(None)
    assert all(each.is_vk for each in made)


@pytest.mark.parametrize("settings", [{}, {"backend": "vkconv"}, {"mode": "max-autotune"}])
def test_a_compiled_model_is_not_traced(settings):
    model, x = nn.Linear(3, 2), torch.ones(1, 3)
    expected, compiled = model(x), torch.compile(model, **settings).to("vk")
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(compiled(x.to("vk")).cpu(), expected)
        assert_same(torch.compile(**settings)(lambda x: model(x))(x.to("vk")).cpu(), expected)
    assert [*compiled.state_dict()] == ["_orig_mod.weight", "_orig_mod.bias"]


@pytest.mark.parametrize("backend", ["inductor", "vkconv"])
def test_a_compiled_function_that_moves_its_own_data(backend):
    w = torch.ones(3).to("vk").requires_grad_()
    torch.compile(lambda x: (x.to("vk") * w).sum(), backend=backend)(torch.arange(3.0)).backward()
    assert w.grad.tolist() == [0, 1, 2]


def test_options_of_the_backend_are_not_dropped_in_silence():
    compiled = torch.compile(lambda x: x, backend="vkconv", options={"strict": True})
    with pytest.warns(UserWarning, match="ignores strict"):
        compiled(torch.ones(1).to("vk"))


def test_the_report_covers_the_device_and_the_backend():
    x, name = torch.eye(2), vkconv.device().info.name
    (x.to("vk") + 1).cpu()
    assert str(vkconv.torch.report()) == f"vkconv: ran on {name}; on the CPU: nothing"
    with pytest.warns(RuntimeWarning, match="lacks"):
        torch.special.bessel_j0(x.to("vk")), torch.special.bessel_j0(x.to("vk"))
    with pytest.warns(RuntimeWarning, match="lacks"):
        torch.compile(lambda x: torch.special.bessel_y0(x), backend="vkconv")(x)
    expected = {"aten.special_bessel_j0.default": 2, "aten.special_bessel_y0.default": 1}
    assert vkconv.torch.report().on_cpu == expected


def test_the_rank_chooses_among_the_best_cards(monkeypatch):
    kinds = ["integrated", "discrete", "cpu", "discrete"]
    cards = [DeviceInfo(index=at, name=f"card {at}", kind=kind) for at, kind in enumerate(kinds)]
    monkeypatch.setattr(context, "devices", lambda: cards)
    monkeypatch.setattr(context, "default_info", lambda: cards[1])
    monkeypatch.delenv("VKCONV_DEVICE", raising=False)
    choice = CardChoice(None)
    choice.select(1)
    assert (choice.info(choice.rank), choice.count) == (cards[3], 2)
    choice.device = type("Opened", (), {"info": cards[3]})
    monkeypatch.setenv("LOCAL_RANK", "3")
    with pytest.raises(RuntimeError, match="uses card 3 already"):
        choice.select(2)
    launched, named = CardChoice(None), CardChoice("card 0")
    assert [each.info(each.rank) for each in (launched, named)] == [cards[3], cards[0]]
