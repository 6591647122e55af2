"""`vkconv run` on checkpoints. Each gets a process, since the device "vk" is enabled only once."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.data import chelsea

pytest.importorskip("spandrel", reason="`make test-models` installs it")

import av
import spandrel
import torch
from safetensors.torch import save_file

pytestmark = pytest.mark.models

PICTURE = chelsea()[100:137, 150:201]


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PICTURE).save("cat.png")
    torch.manual_seed(0)


def compact():
    return spandrel.architectures.Compact.Compact(num_feat=16, num_conv=2, upscale=2).state_dict()


def swin():
    sizes = {"embed_dim": 12, "depths": [2], "num_heads": [2], "window_size": 8, "mlp_ratio": 2}
    network = spandrel.architectures.SwinIR.SwinIR(upscale=2, upsampler="pixelshuffle", **sizes)
    return network.state_dict()


def run(*arguments):
    command = [sys.executable, "-m", "vkconv", "run", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stderr


def levels_off(path, weights, picture=PICTURE):
    """The largest difference from spandrel's own result."""
    x = torch.tensor(picture).permute(2, 0, 1)[None] / 255
    expected = spandrel.ModelLoader().load_from_state_dict(weights)(x)[0].permute(1, 2, 0) * 255
    return np.abs(np.asarray(Image.open(path)) - expected.numpy()).max()


def test_pictures_and_a_clip():
    torch.save({"params_ema": (weights := compact())}, "model.pth")
    with av.open("clip.mkv", "w") as file:
        stream = file.add_stream("ffv1", 25, width=32, height=24, pix_fmt="bgr0")
        for shift in range(3):
            pixels = np.ascontiguousarray(PICTURE[shift : shift + 24, :32])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())
    assert run("model.pth", "cat.png", "clip.mkv", "-o", "large") == (0, "")
    assert levels_off("large/cat.png", weights) < 0.51
    with av.open("large/clip.mkv") as file:
        for shift, frame in zip(range(3), file.decode(video=0), strict=True):
            frame.to_image().save("frame.png")
            source = PICTURE[shift : shift + 24, :32]
            assert levels_off("frame.png", weights, source) < 1.5  # The clip has 9 bits.


def test_half_precision_within_a_budget():
    torch.save(weights := compact(), "model.pth")
    Image.fromarray(chelsea()).save("cat.png")
    assert run("model.pth", "cat.png", "-o", "large.png", "--half", "--memory", "4M") == (0, "")
    assert levels_off("large.png", weights, chelsea()) < 1


def test_a_transformer_in_safetensors():
    save_file(weights := swin(), "model.safetensors")
    assert run("model.safetensors", "cat.png", "-o", "large.png") == (0, "")
    assert levels_off("large.png", weights) < 0.51


class Touching:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path: torch.save({"params": Touching()}, path), "never unpickled"),
        (lambda path: torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save(path), "never unpick"),
        (lambda path: Path(path).write_bytes(b""), "is damaged"),
        (lambda path: torch.save({"weight": torch.ones(1)}, path), "no network that spandrel"),
        (lambda path: None, "No such file"),
    ],
)
def test_files_that_are_no_weights_of_an_upscaler(cli, save, message):
    save("model.pt")
    assert message in cli("run", "model.pt", "cat.png", code=1).err
    assert not Path("touched").exists()
