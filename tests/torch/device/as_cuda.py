"""What programs for CUDA do. test_runner.py runs these tests under `python -m vkconv.torch`."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import vkconv

CUDA = torch.device("cuda", 0)


def is_ours(x):
    return hasattr(x.untyped_storage(), "cell") and x.is_cuda and x.device == CUDA


MAKERS = {
    "a name": lambda: torch.ones(2, device="cuda"),
    "an index": lambda: torch.ones(2, device=0),
    "a device": lambda: torch.tensor([1.0, 1], device=torch.device("cuda:0")),
    "a tensor's device": lambda: torch.as_tensor([1.0, 1], device=torch.ones(1).cuda().device),
    "cuda": lambda: torch.ones(2).cuda(0, non_blocking=True),
    "to": lambda: torch.ones(2).to("cuda", torch.float32),
    "like": lambda: torch.ones_like(torch.zeros(2), device="cuda"),
    "new": lambda: torch.zeros(1).new_ones(2, device="cuda"),
    "a layer": lambda: nn.LayerNorm(2, device="cuda").weight,
    "a moved layer": lambda: nn.LayerNorm(2).to(CUDA).weight,
    "a tensor type": lambda: torch.cuda.FloatTensor([1, 1]),
    "type": lambda: torch.ones(2).type(torch.cuda.FloatTensor),
    "a type's name": lambda: torch.ones(2).type(torch.ones(1).cuda().type()),
    "a layer's type": lambda: nn.LayerNorm(2).type(torch.cuda.FloatTensor).weight,
    "a tensor type of a tensor": lambda: torch.cuda.FloatTensor(torch.ones(2).cuda()),
    "data_parallel": lambda: nn.parallel.data_parallel(nn.Identity(), torch.ones(2)),
    "a pickle": lambda: pickle.loads(pickle.dumps(torch.ones(2).cuda())),
}


@pytest.mark.parametrize("name", MAKERS)
def test_each_way_to_the_device_in_any_thread(name):
    with ThreadPoolExecutor() as pool:
        for x in (MAKERS[name](), pool.submit(MAKERS[name]).result()):
            assert is_ours(x)
            assert isinstance(x, torch.cuda.FloatTensor)
            assert x.tolist() == [1, 1]


def test_the_cpu_stays_the_cpu():
    x = torch.ones(2, device="cuda").cpu()
    assert (x.device.type, x.is_cuda, x.get_device()) == ("cpu", False, -1)
    assert x.type() == "torch.FloatTensor"
    with pytest.raises(RuntimeError, match="must be cuda"):
        x.cuda("cpu")


def test_a_subclass():
    class Passing(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs or {})

    x = torch.ones(2).cuda().as_subclass(Passing)
    assert x.device == CUDA
    assert "vk:0" in torch.Tensor.__repr__(x)


def test_a_default_device():
    with torch.device("cuda"):
        assert is_ours(torch.ones(1))
        assert is_ours(torch.eye(2))
        assert torch.get_default_device() == CUDA
    assert torch.ones(1).is_cpu


@pytest.mark.parametrize("place", ["cuda", CUDA, {"cpu": "cuda:3"}, lambda own, _: own.cuda()])
def test_map_location(place):
    torch.save(torch.arange(3.0), file := io.BytesIO())
    x = torch.load(io.BytesIO(file.getvalue()), map_location=place)
    assert is_ours(x)
    assert x.tolist() == [0, 1, 2]


def test_map_location_knows_our_checkpoints_as_cuda():
    torch.save(torch.ones(1).cuda(), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), {"cuda:0": "cpu"}).is_cpu


def test_safetensors(tmp_path):
    from safetensors.torch import load_file, save_file

    save_file({"x": torch.arange(3.0).cuda()}, tmp_path / "file")
    x = load_file(tmp_path / "file", device="cuda:0")["x"]
    assert is_ours(x)
    assert x.tolist() == [0, 1, 2]


def test_seeds():
    generator = torch.Generator("cuda")
    assert generator.device.type == "cuda"
    first, second = (torch.rand(4, device=CUDA, generator=generator.manual_seed(1)) for _ in "12")
    torch.cuda.manual_seed_all(1)
    with torch.random.fork_rng():
        assert first.tolist() == second.tolist() == torch.rand(4, device=CUDA).tolist()
    assert torch.rand(4, device=CUDA).tolist() == first.tolist()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_step_with_autocast_and_data_parallel():
    model, x = nn.DataParallel(nn.Linear(4, 2)).cuda(), torch.ones(3, 4)
    before, optimizer = model.module.weight.cpu(), torch.optim.SGD(model.parameters(), 0.25)
    scaler = torch.cuda.amp.GradScaler(init_scale=8)
    with torch.cuda.amp.autocast():
        assert torch.is_autocast_enabled()
        y = model(x)
        assert y.dtype == torch.get_autocast_dtype(y.device.type) == torch.float16
        with torch.autocast(y.device.type, enabled=False):
            assert not torch.is_autocast_enabled("cuda")
    scaler.scale(y.sum()).backward()
    scaler.step(optimizer)
    assert scaler.get_scale() == 8
    torch.testing.assert_close(model.module.weight.cpu(), before - 0.75)


def test_questions_about_the_device():
    assert torch.cuda.is_available()
    assert torch.backends.cudnn.is_available()
    assert (torch.cuda.device_count(), torch.cuda.current_device()) == (1, 0)
    assert torch.cuda.get_device_name(CUDA) == vkconv.device().info.name
    assert torch.accelerator.current_accelerator().type == "cuda"
    torch.backends.cudnn.benchmark = True
    start, end = (torch.cuda.Event(enable_timing=True) for _ in "12")
    with torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()), torch.cuda.nvtx.range("a"):
        start.record()
        x = torch.ones(1 << 16).cuda()
        end.record()
    assert start.elapsed_time(end) > 0
    assert torch.cuda.memory_allocated(x.device) >= x.nbytes


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript():
    def shifted(x):
        return x.to(torch.float32) + torch.ones_like(x) + torch.zeros(2, device=x.device)

    torch.jit.save(torch.jit.script(shifted), file := io.BytesIO())
    loaded = torch.jit.load(io.BytesIO(file.getvalue()), map_location="cuda")
    assert loaded(torch.ones(2).cuda()).tolist() == [2, 2]


def test_compiling():
    @torch.compile
    def doubled(x):
        return 2 * x.cuda() + torch.zeros(2, device="cuda")

    assert doubled(torch.ones(2).cuda()).tolist() == doubled(torch.ones(2)).tolist() == [2, 2]


def test_what_needs_cuda_itself(tmp_path):
    from torch.utils.cpp_extension import load

    with pytest.raises(NotImplementedError, match="a CUDA graph needs CUDA itself"):
        torch.cuda.CUDAGraph()
    with pytest.raises(NotImplementedError, match="the CUDA extension 'own' needs CUDA itself"):
        load("own", ["own.cpp", "own.cu"], build_directory=tmp_path)
    with pytest.raises(NotImplementedError, match="needs CUDA itself"):
        torch.cuda.cudart()
    library = torch.library.Library("extension", "DEF")
    library.define("op(Tensor x) -> Tensor")
    library.impl("op", torch.clone, "CUDA")
    with pytest.raises(NotImplementedError, match=r"extension\.op.* only for CUDA"):
        torch.ops.extension.op(torch.ones(2).cuda())


def test_triton():
    @pytest.importorskip("triton").jit
    def kernel(x):
        pass

    with pytest.raises(NotImplementedError, match="a Triton kernel needs CUDA itself"):
        kernel[(1,)](torch.ones(2).cuda())
