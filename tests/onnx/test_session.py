"""The session's interface, bad models, and pickling."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import vkconv
import vkconv.onnx as ort
from perf import networks
from perf.networks import Builder
from tests.onnx.test_conformance import assert_as_onnxruntime
from tests.support.foreign import FOREIGN
from tests.support.values import assert_close, normal, run_python

X = normal(1, 3, 8, 8)


def small():
    b = Builder()
    return b.model({"x": ["N", 3, None, 8]}, y := b.conv("x", 3, 4), b.Relu(y))


def test_a_script_for_onnxruntime_runs(tmp_path):
    onnx.save(small(), path := tmp_path / "model.json", "protobuf")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = ort.InferenceSession(str(path), options, providers=["CUDAExecutionProvider"])
    (given,), names = session.get_inputs(), [output.name for output in session.get_outputs()]
    assert (given.name, given.shape, given.type) == ("x", ["N", 3, None, 8], "tensor(float)")
    y, rectified = session.run(None, {"x": X})
    assert np.array_equal(rectified, np.maximum(y, 0))
    assert np.array_equal(session.run(names[::-1], {"x": X.tolist()})[1], y)
    assert session.run(names[1:], {"x": X[:0]})[0].shape == (0, 4, 8, 8)


@pytest.mark.parametrize("wrap", FOREIGN)
def test_any_array_is_fed_anew_on_each_run(wrap):
    b, values = Builder(), np.ones((1, 2), np.float32)
    model, x = b.model({"x": [1, 2]}, b.Neg("x")), wrap(values)
    session, prepared = ort.InferenceSession(model), ort.backend.prepare(model)
    for expected in (-1, -2):
        (fed,), (alone,) = session.run(None, {"x": x}), prepared.run(x)
        assert fed.tolist() == alone.tolist() == [[expected] * 2]
        values += 1


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"input": X}, r"takes the inputs \['x'\], and got \['input'\]"),
        (None, {"x": X[0]}, r"must have shape \['N', 3, None, 8\], got \[3, 8, 8\]"),
        (None, {"x": X[..., :7]}, "must have shape"),
        (None, {"x": X.astype(float)}, "must be float32, got float64"),
        (None, [X], "must be a dict"),
        (["y"], {"x": X}, r"and not \['y'\]"),
    ],
)
def test_a_wrong_input(names, feed, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ort.InferenceSession(small()).run(names, feed)


def test_all_that_is_unsupported_is_reported_at_once():
    b, x = Builder(), "x"
    for _ in range(300):
        x = b.StringSplit(x)
    x = b.Relu(b.Resize(x, "", [1.0, 1, 2, 2], mode="lanczos"), sharpness=2)
    x = b.Cast(b.SimplifiedLayerNormalization(x, x, outputs=2)[1], to=TensorProto.BFLOAT16)
    with pytest.raises(vkconv.UnsupportedError) as raised:
        ort.InferenceSession(
            b.model({"x": X.shape}, b.Conv(b.Tokenizer(x, domain="com.microsoft")))
        )
    assert [line.strip() for line in str(raised.value).splitlines()[1:-1]] == [
        "StringSplit: 'StringSplit_0' and 299 more",
        "Resize with mode='lanczos': 'Resize_300'",
        "Relu with the attribute 'sharpness': 'Relu_301'",
        "SimplifiedLayerNormalization with output 2 in use: 'SimplifiedLayerNormalization_302'",
        "Cast with to=BFLOAT16: 'Cast_303'",
        "com.microsoft.Tokenizer: 'Tokenizer_304'",
    ]
    assert "Conv that is not valid" in str(raised.value)


@pytest.mark.parametrize(
    ("start", "as_model", "as_weights"),
    [
        (b"PK\3\4", "PyTorch checkpoint .* torch.onnx.export", "PyTorch checkpoint .*save_file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull", "git lfs pull"),
        (
            b'A\0\0\0\0\0\0\0{"w":{"dtype":"F8_E4M3","shape":[100],"data_offsets":[0,100]}}   ',
            "safetensors .*load_weights",
            "F8_E4M3 .* float16",
        ),
    ],
)
def test_the_wrong_kind_of_file(tmp_path, start, as_model, as_weights):
    (path := tmp_path / "file").write_bytes(start + bytes(100))
    with pytest.raises(ValueError, match=as_model):
        ort.InferenceSession(path)
    with pytest.raises((ValueError, vkconv.UnsupportedError), match=as_weights):
        vkconv.load_weights(path)


@pytest.mark.parametrize("cut", [0, 1, 100, -3])
def test_a_truncated_file(tmp_path, cut):
    (path := tmp_path / "m.onnx").write_bytes(small().SerializeToString()[:cut])
    with pytest.raises(ValueError, match=r"m\.onnx' cannot be read as ONNX"):
        ort.InferenceSession(path)


def test_an_old_opset_runs_if_its_operators_have_not_changed():
    b = Builder(opset=6)
    session = ort.InferenceSession(b.model({"x": [2]}, b.Relu("x")))
    assert session.run(None, {"x": np.float32([-1, 2])})[0].tolist() == [0, 2]
    b = Builder(opset=6)
    with pytest.raises(vkconv.UnsupportedError, match=r"opset 6 .*version_converter"):
        ort.InferenceSession(b.model({"x": [1]}, b.Add("x", "x")))


def test_external_data_stays_in_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path = folder / "m.onnx"
    onnx.save(small(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    outside, inside = (ort.InferenceSession(m).run(None, {"x": X})[0] for m in (path, small()))
    assert np.array_equal(outside, inside)
    with pytest.raises(ValueError, match="give the model by its path"):
        ort.InferenceSession(path.read_bytes())
    (folder / "w.bin").rename(tmp_path / "w.bin")
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    for location in ("../w.bin", str(tmp_path / "w.bin"), "link.bin", "w.bin"):
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ValueError, match="cannot be read as ONNX"):
            ort.InferenceSession(path)


def test_a_model_in_the_hugging_face_cache(tmp_path):
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    path = tmp_path / "snapshot/m.onnx"
    onnx.save(small(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    for at, file in enumerate([*path.parent.iterdir()]):
        file.rename(tmp_path / f"blobs/{at}")
        file.symlink_to(f"../blobs/{at}")
    assert np.array_equal(
        *(ort.InferenceSession(m).run(None, {"x": X})[0] for m in (path, small()))
    )


@pytest.mark.parametrize(
    "huge",
    [
        lambda b: b.ConstantOfShape([10**6, 10**6]),
        lambda b: b.Range(0.0, 1e12, 1.0),
        lambda b: b.Expand(1.0, [2**40]),
        lambda b: b.Tile([1.0], [2**40]),
        lambda b: b.Add(b.ConstantOfShape([10**6, 1]), b.ConstantOfShape([10**6])),
    ],
)
def test_a_constant_too_large_to_fold(huge):
    b = Builder()
    with pytest.raises(vkconv.UnsupportedError, match=r"node '\w+': .* too large to fold"):
        ort.InferenceSession(b.model({"x": [1]}, b.Add("x", huge(b))))


def test_an_error_while_planning_names_the_node():
    b = Builder()
    session = ort.InferenceSession(b.model({"x": None}, b.conv("x", 5, 4)))
    with pytest.raises(ValueError, match=r"Conv node 'Conv_0': .* expects 5 input channels"):
        session.run(None, {"x": X})


def test_pixels_may_be_bytes():
    b = Builder()
    floats = b.Cast(b.Transpose("x", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    model = b.model({"x": [1, 5, 6, 3]}, b.Div(floats, 255.0))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    assert_as_onnxruntime(model, np.arange(90, dtype=np.uint8).reshape(1, 5, 6, 3))


@pytest.mark.parametrize(
    ("opset", "make"),
    [
        (7, lambda b: b.Upsample("x", scales=[1.0, 1, 2, 2])),
        (8, lambda b: b.TopK(b.Dropout("x", ratio=0.3), k=3, outputs=2)[0]),
        (10, lambda b: b.ThresholdedRelu("x", alpha=0.5)),
        (9, lambda b: b.Upsample("x", [1, 1, 1.5, 3], mode="linear")),
        (10, lambda b: b.Resize("x", [1, 1, 0.6, 1.7])),
        (10, lambda b: b.Pad(b.Clip("x", min=-0.5), pads=[0, 0, 1, -2, 0, 1, 0, 3], value=2.0)),
        (9, lambda b: b.Slice(b.Softmax("x", axis=2), starts=[1], ends=[-1], axes=[3])),
        (11, lambda b: b.Split(b.ReduceMax("x", axes=[2]), split=[1, 2], axis=1, outputs=2)[1]),
        (18, lambda b: b.GroupNormalization("x", [2.0], [1.0], num_groups=1)),
        (13, lambda b: b.Reshape("x", b.Pad(b.Shape("x"), [1, 0], 1))),
        (13, lambda b: b.Resize("x", "", [1, 1, 1.1, 1.1])),
        (13, lambda b: b.Slice("x", [-100], [-200], [3], [-1])),
        (13, lambda b: b.Resize("x", "", "", [1, 3, 14, 3], nearest_mode="round_prefer_ceil")),
        (13, lambda b: b.Conv("x", b.normal(2, 3, 2, 3), auto_pad="SAME_LOWER", strides=[1, 2])),
        (
            13,
            lambda b: b.ConvTranspose(
                "x", b.normal(3, 2, 3, 3), strides=[2, 2], output_shape=[16, 15]
            ),
        ),
    ],
)
def test_older_and_rarer_forms(guarded, opset, make):
    b = Builder(opset)
    assert_as_onnxruntime(b.model({"x": X.shape}, make(b)), X)


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
def test_ties_of_a_nearest_resize(rounding, coordinates):
    modes = {"nearest_mode": rounding, "coordinate_transformation_mode": coordinates}
    for size, outputs in [(14, 19), (20, 26), (20, 6), (7, 2), (224, 16)]:
        b = Builder()
        model = b.model({"x": [1, size]}, b.Resize("x", "", "", [1, outputs], **modes))
        assert_as_onnxruntime(model, normal(1, size))


@pytest.mark.parametrize("axis", [1, -1])
def test_a_norm_in_pieces_does_not_overflow_at_half_precision(axis):
    b = Builder()
    centred = b.Sub("x", b.ReduceMean("x", axes=[axis]))
    variance = b.Add(b.ReduceMean(b.Pow(centred, 2.0), axes=[axis]), 1e-8)
    model, x = b.model({"x": X.shape}, b.Div(centred, b.Sqrt(variance))), X * 300
    x[0, :, 0] = 0
    assert_as_onnxruntime(model, x, tolerance=5e-3, precision="half")
    plan = ort.InferenceSession(model, precision="half").explain({"x": x})
    assert "layer_norm" in plan


def test_half_precision_leaves_a_models_own_casts():
    b = Builder()
    wide = b.Cast(b.Cast("x", to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    assert_as_onnxruntime(
        b.model({"x": X.shape}, b.Mul(wide, 1e6)), X, tolerance=1e-3, precision="half"
    )


def test_a_scale_may_come_from_an_input():
    b = Builder()
    resized = b.Resize("x", "", b.Concat([1.0, 1], "scales", axis=0))
    session = ort.InferenceSession(b.model({"x": X.shape, "scales": [2]}, resized))
    assert [session.run(None, {"x": X, "scales": [n, 1]})[0].shape[2] for n in (2, 3)] == [16, 24]


def test_exported_pieces_fuse():
    plan = ort.InferenceSession(networks.vae_decoder()).explain({"x": normal(1, 4, 8, 8)})
    assert plan.count("group_norm + mul + add + silu") == 3
    assert "sigmoid" not in plan


def test_plans_share_their_weights(device):
    session = ort.InferenceSession(small())
    levels = []
    for height in (8, 9, 10):
        session.run(None, {"x": normal(1, 3, height, 8)})
        levels.append(device.stats().bytes_in_use)
    assert len(set(levels)) == 1


def test_a_session_pickles_after_use():
    session = ort.InferenceSession(small(), device=vkconv.device())
    expected = session.run(None, {"x": X})
    assert np.array_equal(pickle.loads(pickle.dumps(session)).run(None, {"x": X}), expected)


def test_run_node():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert ort.backend.run_node(node, [X, X]).c.shape == X.shape


@pytest.mark.slow
def test_dask_has_a_worker_on_each_device(tmp_path):
    environment = {"PYTHONPATH": str(Path(__file__).parents[2])}
    if manifest := os.environ.get("VK_ICD_FILENAMES"):  # The same driver twice is two devices.
        described = json.loads(Path(manifest.split(os.pathsep)[0]).read_text())
        (tmp_path / "second.json").write_text(json.dumps(described))
        environment["VK_ICD_FILENAMES"] = f"{manifest}{os.pathsep}{tmp_path / 'second.json'}"
    onnx.save(small(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", items := normal(12, 3, 8, 8))
    ran = run_python(
        f"""
        import os
        from examples.dask_batch import *
        os.chdir({str(tmp_path)!r})
        with local_cluster() as cluster, Client(cluster) as client:
            client.wait_for_workers(len(cluster.worker_spec))
            session = vkconv.onnx.InferenceSession("m.onnx")
            np.save("y.npy", infer(client, session, np.load("x.npy")))
            opened = client.run(lambda: vkconv.device().info.index).values()
            print(len(set(opened)), len(cluster.worker_spec), len(vkconv.devices()))
        """,
        **environment,
    )
    assert ran.stdout, ran.stderr
    distinct, workers, devices = map(int, ran.stdout.split())
    assert 1 <= distinct == workers <= devices
    assert_close(
        np.load(tmp_path / "y.npy"), ort.InferenceSession(small()).run(None, {"x": items})[0]
    )
