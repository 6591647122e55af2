import shutil
import subprocess

import numpy as np
import pytest

import vkrt
from tools.rdna3.layer import is_on_shim

HEAD = """#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_integer_dot_product : enable
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_clustered : require
#extension GL_KHR_shader_subgroup_quad : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
layout(local_size_x_id = 0) in;
layout(buffer_reference, buffer_reference_align = 4) readonly restrict buffer In { uint v[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Out { uint v[]; };
layout(push_constant) uniform Arguments { uvec2 x, y; };
#define X In(x).v
#define Y Out(y).v
#define I gl_GlobalInvocationID.x
#define LOCAL gl_LocalInvocationID.x
#define F uintBitsToFloat
#define BITS floatBitsToUint
"""


def pytest_collection_modifyitems():
    if not is_on_shim():
        raise pytest.UsageError("run tests/machine_code with `python -m tools.rdna3 -m pytest`")


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.kernels)


@pytest.fixture
def run_glsl(device, tmp_path):
    """Runs the body of a shader that reads the words X and writes the words Y, and returns Y."""
    assert shutil.which("glslang"), "run this under `tools/drivers.sh with glslang`"
    built = []

    def run(body, x=(0,), *, outputs=None, invocations=64, workgroups=1, lanes=32, before=""):
        built.append(shader := tmp_path / f"test{len(built)}.spv")
        command = ["glslang", "--stdin", "-S", "comp", "--target-env", "vulkan1.2", "-o", shader]
        source = f"{HEAD}{before}\nvoid main() {{ {body} }}"
        subprocess.run(command, input=source, text=True, check=True)
        runtime = device.runtime
        words = x.view("u4") if isinstance(x, np.ndarray) else np.uint32(x)
        zeros = np.zeros(outputs or invocations * workgroups, "u4")
        buffers = {"x": runtime.upload(words, "u4"), "y": runtime.upload(zeros, "u4")}
        dispatch = vkrt.Dispatch(
            shader=shader,
            constants={},
            invocations=invocations,
            arguments={},
            reads={"x": vkrt.Span("x", 0, words.nbytes)},
            writes={"y": vkrt.Span("y", 0, zeros.nbytes)},
            grid=(workgroups, 1, 1),
            work=1,
            subgroup_size=lanes,
        )
        runtime.run([runtime.prepare(dispatch)], buffers)
        return runtime.download(buffers["y"]).view("u4")

    return run
