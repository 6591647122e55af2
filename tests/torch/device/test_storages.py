"""Copying, saving, loading and printing tensors that are on the device."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch import nn

import vkconv


def sample(device):
    """With a shared storage, a large one, and types that the device holds in other ways."""
    base = torch.arange(12.0).view(3, 4).to(device) + 1
    large = (
        torch.arange(40_000.0).view(2, 2, 100, 100).to(device, memory_format=torch.channels_last)
    )
    types = torch.bfloat16, torch.float64, torch.int64, torch.bool, torch.uint8
    others = [torch.arange(3).to(device, dtype) for dtype in types]
    return [base, base[1:].t(), large, torch.empty(0, 2, device=device), *others]


def assert_is_the_sample(found, device):
    expected = sample("cpu")
    found[0] += 1
    expected[0] += 1
    assert {each.device.type for each in found} == {device}
    assert [each.stride() for each in found] == [each.stride() for each in expected]
    torch.testing.assert_close([each.cpu() for each in found], expected, rtol=0, atol=0)


def saved(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    ("source", "location", "target"),
    [("vk", None, "vk"), ("vk", "cpu", "cpu"), ("cpu", "vk", "vk")],
)
def test_save_and_load(is_zip, source, location, target):
    file = saved(sample(source), _use_new_zipfile_serialization=is_zip)
    assert_is_the_sample(torch.load(file, map_location=location), target)


def test_loaded_and_copied_tensors_stay_on_the_device():
    loaded = torch.load(saved(torch.ones(200, 200)), map_location="vk")
    before = vkconv.device().stats().bytes_downloaded
    assert copy.deepcopy(loaded).sum().item() == 40_000
    assert vkconv.device().stats().bytes_downloaded - before < 100


def test_deepcopy_and_pickle():
    original = sample("vk")
    assert_is_the_sample(copy.deepcopy(original), "vk")
    assert pickle.loads(pickle.dumps(original[1])).tolist() == original[1].tolist()
    assert_is_the_sample(original, "vk")


def test_safetensors(tmp_path):
    files = pytest.importorskip("safetensors.torch")
    x, path = torch.arange(6.0).view(2, 3), tmp_path / "x.safetensors"
    files.save_file({"x": x.to("vk") + 1, "y": x.to("vk")}, path)
    loaded = files.load_file(path, device="vk")
    assert loaded["x"].is_vk
    assert loaded["x"].tolist() == files.load_file(path)["x"].tolist() == (x + 1).tolist()
    with files.safe_open(path, framework="pt", device="vk:0") as file:
        row = file.get_slice("y")[1]
    assert (row.is_vk, row.tolist()) == (True, [3, 4, 5])


def test_storages_of_their_own():
    storage = torch.UntypedStorage([1, 2, 3, 4], device="vk")
    assert storage.clone().tolist() == storage.cpu().to(device="vk").tolist() == [1, 2, 3, 4]
    storage.byteswap(torch.int16)
    assert storage.tolist() == [2, 1, 4, 3]
    assert (storage.new().device.type, storage.new().nbytes()) == ("vk", 0)
    x = torch.empty(0, device="vk").set_(torch.UntypedStorage(8, device="vk"))
    assert x.fill_(2).tolist() == [2, 2]


def test_memory_is_not_lent():
    x = torch.ones(2).to("vk")
    with pytest.raises(TypeError, match="cpu"):
        x.numpy()
    for lend in (np.from_dlpack, torch.from_dlpack, torch.to_dlpack, ForkingPickler.dumps):
        with pytest.raises(BufferError, match=r"Call \.cpu\(\) first"):
            lend(x)
    assert np.from_dlpack(x, device="cpu").tolist() == x.tolist() == [1, 1]


def test_printing_runs_no_op():
    x = torch.tensor([0.5, 1e-3, float("nan")])
    on_device, before = x.to("vk"), vkconv.device().stats().dispatches
    assert repr(on_device) == repr(x).replace(")", ", device='vk:0')")
    assert f"{on_device[0]:.2f}" == "0.50"
    assert vkconv.device().stats().dispatches == before


def test_moving_a_model_keeps_its_parameters():
    model = nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 4))
    model[1].weight = weight = model[0].weight
    weight.grad, values = torch.ones(4, 2), weight.tolist()
    for device in ("vk", "cpu"):
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        assert weight.device.type == weight.grad.device.type == device
        assert weight.tolist() == values


class Tagged(torch.Tensor):
    calls = 0

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        cls.calls += 1
        return super().__torch_function__(function, types, args, kwargs)


def test_a_subclass_sees_only_the_programs_calls():
    x = torch.ones(2, 2).as_subclass(Tagged).to("vk")
    before = Tagged.calls
    with torch.autocast("vk"):
        y = x @ x
    assert Tagged.calls == before + 1
    for each in (y, pickle.loads(pickle.dumps(y))):
        assert (type(each), each.is_vk, each.tolist()) == (Tagged, True, [[2, 2], [2, 2]])
    assert repr(y).startswith("Tagged([[2., 2.],")
