"""Weights from files, quantized layers and experts."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import vkconv
from tests.support.gguf_files import write_gguf
from tests.support.values import assert_close, normal
from vkconv import reference

KINDS = ["Q4_0", "Q8_0", "F16", "F32"]


@pytest.fixture
def stored(tmp_path):
    def store(kind, *shape):
        exact = write_gguf(tmp_path / "w.gguf", w=(normal(*shape), kind))
        return vkconv.load_weights(tmp_path / "w.gguf")["w"], exact["w"]

    return store


@pytest.mark.kernels
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("posing", [{}, {"architecture": "unknown", "kind": "discrete"}], ids=str)
def test_both_layouts_match_the_gguf_package(open_device, stored, debug_log, kind, posing):
    w, exact = stored(kind, 37, 96)
    assert np.array_equal(w, exact)
    for disable in ([], ["repack"]):
        open_device(guarded=True, disable=disable, **posing)
        x, bias = normal(3, 96), normal(37)
        assert_close(vkconv.linear(x, w, bias), x @ exact.T + bias)
    assert debug_log.text.count("packed the weights 'w'") == 1
    assert "channels interleaved" in debug_log.text


@pytest.mark.subgroups
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_quantized_1x1_conv(guarded, stored, channels_last):
    w, exact = stored("Q4_0", 21, 64)
    x = normal(2, 5, 3, 64, dtype="f2") if channels_last else normal(2, 64, 5, 3)
    options = {"activation": "relu", "channels_last": channels_last}
    expected = reference.conv(x, exact[:, :, None, None], **options)
    assert_close(vkconv.conv2d(x, w, **options), expected)
    assert_close(vkconv.conv2d(x, w.reshape(21, 64, 1, 1), **options), expected)


def test_q4_0_takes_under_a_fifth_of_the_bytes(device, stored):
    w, _ = stored("Q4_0", 256, 512)
    vkconv.linear(normal(100, 512), w).numpy()
    assert 0 < device.stats().bytes_in_use < 4 * 256 * 512 / 5


@pytest.mark.parametrize("kind", ["Q4_0", "F32"])
@pytest.mark.parametrize("ids", [[2, 0, 2], [[1, 3], [0, 0], [3, 2]]])
def test_experts(guarded, stored, kind, ids):
    (w, exact), x, ids = stored(kind, 4, 19, 64), normal(3, 64), np.array(ids)
    compiled = vkconv.compile(lambda x, ids: vkconv.linear_experts(x, w, ids))
    for chosen in (ids, 3 - ids):
        expected = np.einsum("m...kc,mc->m...k", exact[chosen], x)
        assert_close(vkconv.linear_experts(x, w, chosen), expected)
        assert_close(compiled(x, chosen), expected)
    for call in (compiled, lambda x, ids: vkconv.linear_experts(x, w, ids)):
        for wrong in (ids + 2, ids - 1):
            with pytest.raises(ValueError, match="ids must be from 0 to 3"):
                call(x, wrong)
        with pytest.raises(ValueError, match="ids must be from 0 to 3, got 4"):
            call(x, vkconv.asarray(np.full_like(ids, 4)))
        with pytest.raises(TypeError, match="ids must be integers"):
            call(x, ids / 1)


def test_quantized_weights_are_never_read_as_floats(stored):
    w, exact = stored("Q8_0", 32, 32)
    with pytest.raises(TypeError, match="cannot be quantized"):
        w + 1
    with pytest.raises(ValueError, match="multiple of 32 long, got 1"):
        vkconv.linear([1], w.reshape(-1, 1))
    with pytest.raises(ValueError, match="only a forward 1×1"):
        vkconv.conv2d(normal(1, 32, 4, 4), w, stride=2)
    assert np.array_equal(pickle.loads(pickle.dumps(w)), exact)


def test_another_quantized_type_is_named(stored):
    with pytest.raises(vkconv.UnsupportedError, match=r"Q5_0 \(as in 'w'\)"):
        stored("Q5_0", 4, 32)


def test_safetensors(tmp_path):
    values = np.arange(6).reshape(2, 3)
    types = {"f8": "f4", "f2": "f2", "i8": "i8", "u2": "i4", ml_dtypes.bfloat16: "f4"}
    save_file({str(kind): values.astype(kind) for kind in types}, path := tmp_path / "w.bin")
    loaded = vkconv.load_weights(str(path))
    path.write_bytes(path.read_bytes()[:-9])
    for kind, held in types.items():
        assert loaded[str(kind)].dtype == held
        assert np.array_equal(loaded[str(kind)] + 0, values)
    with pytest.raises(ValueError, match="is not a sound safetensors or GGUF file"):
        vkconv.load_weights(path)
