"""The pass that adds the splits, which convolutions and weight gradients share."""

import numpy as np
import pytest

import vkconv
from tests.support.values import assert_close, normal
from vkconv.core.dtypes import FLOAT32
from vkconv.core.view import View
from vkconv.ir.chain import call, steps_of
from vkconv.kernels.matmul import finish
from vkconv.kernels.matmul.fused import Fused
from vkconv.kernels.matmul.problem import ChannelSlice, Problem
from vkconv.kernels.schedule import Schedule

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("splits", "channels", "pixels"), [(0, 8, 4), (1, 3, 601), (37, 12, 20)])
def test_splits_are_added_into_a_slice_of_channels(open_device, last, splits, channels, pixels):
    """The small grid cuts the work, and the architecture gives each output a team."""
    device = open_device(guarded=True, architecture="rdna", max_workgroups=(2, 2, 2))
    epilogue = steps_of(call("relu", call("add", call("add", "y", "bias"), "residual")))
    by_channel = View.dense((channels, 1, 1, 1), FLOAT32)._replace(operand="bias")
    wide = View.dense((2, channels + 8, 1, 1, pixels), FLOAT32, (0, 2, 3, 4, 1) if last else None)
    sliced = wide.along(1, range(channels))._replace(operand="residual")
    problem = Problem(
        batch=2,
        c=1,
        k=channels,
        image=(1, 1, pixels),
        output=(1, 1, pixels),
        y_channels_last=last,
        fused=Fused((), epilogue, (), (by_channel.expanded(sliced.shape), sliced)),
        y_slice=ChannelSlice(channels + 4),
    )
    sums, bias = normal(2, splits * channels, pixels), normal(channels)
    y, residual = normal(2, channels + 4, pixels), normal(2, channels + 8, pixels)
    images = {finish.SUMS: sums, "y": y, "residual": residual}
    arrays = {name: each.mT if last else each for name, each in images.items()} | {"bias": bias}
    buffers = {name: device.runtime.upload(each, "f4") for name, each in arrays.items()}
    schedule = Schedule([*finish.dispatches(problem, splits, device.info)])
    schedule.prepared(device.runtime).run(buffers)

    total = sums.reshape(2, splits, channels, pixels).sum(1, float)
    y[:, :channels] = np.maximum(total + bias[:, None] + residual[:, :channels], 0)
    result = device.runtime.download(buffers["y"]).view("f4").reshape(arrays["y"].shape)
    assert_close(result, arrays["y"])


def test_a_convolution_and_a_gradient_split_alike_and_repeat_their_bits(open_device, debug_log):
    open_device(architecture="rdna", cores=48)
    x, w, dy = normal(1, 512, 3, 4), normal(8, 512, 1, 1), normal(1, 4, 32, 32)
    calls = (
        lambda: vkconv.conv2d(x, w),
        lambda: vkconv.grad.conv2d_weight(dy, (4, 4, 1, 1), dy),
    )
    for run in calls:
        debug_log.clear()
        first = run().numpy()
        assert "building finish" in debug_log.text
        np.testing.assert_array_equal(run().numpy(), first)
