"""onnxruntime's interface, and programs that import it themselves."""

import json
import queue
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import vkconv
import vkconv.onnx as ort
from tests.support.onnx_models import (
    assert_agrees,
    assert_same,
    parsed,
    theirs,
)
from tests.support.values import assert_close, normal

X = normal(2, 3)
MODEL = parsed("""g (float[N, 3] x, float[3] step) => (float[N, 3] y, int64[2] s)
    <float[3] step = {1, 2, 3}> { twice = Add(step, step)  y = Add(x, twice)  s = Shape(x) }""")
STEP = np.float32([2, 4, 6])


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize(
    ("name", "lacking"),
    [
        ("RunOptions", {"add_active_adapter"}),
        ("IOBinding", set()),
        ("OrtValue", {"as_sparse_tensor", "ort_value_from_sparse_tensor"}),
        ("GraphOptimizationLevel", set()),
        ("ExecutionMode", set()),
        ("ExecutionOrder", set()),
    ],
)
def test_a_class_has_onnxruntimes_members(name, lacking):
    assert (
        public(getattr(onnxruntime, name)) - public(getattr(ort, name)) - {"name", "value"}
        <= lacking
    )


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_onnxruntimes_defaults(name):
    ours, real = getattr(ort, name)(), getattr(onnxruntime, name)()
    for attribute in public(real):
        if not callable(value := getattr(real, attribute)):
            assert getattr(ours, attribute) == getattr(value, "value", value), attribute


def test_descriptions_are_onnxruntimes():
    model = onnx.ModelProto(producer_name="maker", model_version=3, doc_string="about")
    model.MergeFrom(MODEL)
    onnx.helper.set_model_props(model, {"names": "a,b"})
    ours, real = ort.InferenceSession(model), theirs(model)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert [*map(repr, getattr(ours, method)())] == [*map(str, getattr(real, method)())]
    for field in public(real.get_modelmeta()):
        assert getattr(ours.get_modelmeta(), field) == getattr(real.get_modelmeta(), field)


def test_an_initializer_can_be_fed_or_replaced():
    assert_agrees(MODEL, {"x": X}, {"x": X, "step": normal(3)}, {"x": X})
    options = ort.SessionOptions()
    options.add_initializer("step", ort.OrtValue.ortvalue_from_numpy(0 * STEP))
    options.add_free_dimension_override_by_name("N", 2)
    session = ort.InferenceSession(MODEL, options)
    assert session.get_inputs()[0].shape == [2, 3]
    assert np.array_equal(session.run(["y"], {"x": X})[0], X)


def test_a_result_is_the_callers_own():
    session = ort.InferenceSession(MODEL)
    session.run(["s"], {"x": X})[0][:] = 0
    assert session.run(["s"], {"x": X})[0].tolist() == [2, 3]


def test_only_our_providers_options_count():
    session = ort.InferenceSession(MODEL, providers=[("CUDAExecutionProvider", {"device_id": 99})])
    assert session.get_provider_options()["VulkanExecutionProvider"]["precision"] == "full"
    session.set_providers(["VulkanExecutionProvider"], [{"precision": "half"}])
    assert session.get_provider_options()["VulkanExecutionProvider"]["precision"] == "half"
    with pytest.raises(vkconv.NoDeviceError):
        ort.InferenceSession(MODEL, providers=[("VulkanExecutionProvider", {"device_id": 99})])


def test_bound_values_stay_on_the_device(device, monkeypatch):
    session, state = ort.InferenceSession(MODEL), ort.OrtValue.ortvalue_from_numpy(X, "cuda", 7)
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 7, np.float32, state.shape(), state.data_ptr())
    binding.bind_ortvalue_output("y", state)
    session.run_with_iobinding(binding)
    with monkeypatch.context() as patched:
        for name in ("upload", "download"):
            patched.setattr(device.runtime, name, None)
        session.run_with_iobinding(binding)
        (last,) = session.run_with_ort_values(["y"], {"x": state})
    assert_close(last.numpy(), X + 3 * STEP)
    assert_close(binding.copy_outputs_to_cpu()[0], X + 2 * STEP)
    assert (state.device_name(), last.data_type(), last.shape()) == (
        "cuda",
        "tensor(float)",
        [2, 3],
    )


def test_host_memory_is_bound_by_its_address():
    session, x, y = ort.InferenceSession(MODEL), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_output("s")
    x += 1
    session.run_with_iobinding(binding)
    assert_close(y, x + STEP)
    assert binding.get_outputs()[1].numpy().tolist() == [2, 3]
    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(ort.InvalidArgument, match=r"\[2, 3\] cannot take float32 \[1, 3\]"):
        session.run_with_iobinding(binding)
    with pytest.raises(ort.InvalidArgument, match="another library's device memory"):
        binding.bind_input("x", "cuda", 0, np.float32, x.shape, 4096)


def test_run_async():
    session, answers = ort.InferenceSession(MODEL), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *given: answers.put(given), "mine")
    (y,), *rest = answers.get(timeout=60)
    assert_close(y, X + STEP)
    assert rest == ["mine", ""]
    session.run_async(["y"], {}, lambda *given: answers.put(given), None)
    assert "takes the inputs" in answers.get(timeout=60)[2]


def test_the_files_that_options_ask_for(tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.optimized_model_filepath = str(tmp_path / "again.onnx")
    session = ort.InferenceSession(MODEL, options)
    results = session.run(None, {"x": X})
    assert [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())] == [
        "model_run"
    ]
    assert_same(ort.InferenceSession(tmp_path / "again.onnx").run(None, {"x": X}), results)


def test_an_exception_is_onnxruntimes_and_pythons(tmp_path):
    with pytest.raises(ort.NoSuchFile) as raised:
        ort.InferenceSession(tmp_path / "none.onnx")
    assert isinstance(raised.value, FileNotFoundError)
    with pytest.raises(ort.InvalidProtobuf):
        ort.InferenceSession(b"nonsense")
    with pytest.raises(ort.InvalidGraph, match="nothing makes the value 'z'"):
        ort.InferenceSession(parsed("g (float x) => (y) { y = Neg(z) }"))


def test_a_pointer_reaches_the_values_whatever_the_program_calls_their_device():
    session = ort.InferenceSession(parsed("g (float[2] a) => (float[2] y) { y = Add(a, a) }"))
    strided = ort.OrtValue.ortvalue_from_numpy(np.float32([1, 9, 2, 9])[::2])
    (result,) = session.run_with_ort_values(None, {"a": strided})
    for value, expected in ((strided, [2, 4]), (result, [4, 8])):
        binding = session.io_binding()
        binding.bind_input("a", "cpu", 0, np.float32, [2], value.data_ptr())
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == expected
