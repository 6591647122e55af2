"""A driver gets no call that a pipeline's constants rule out."""

import shutil
import subprocess

import pytest

from vkconv.kernels import enums
from vkconv.kernels.schedule import SPIRV
from vkrt import pruning, spirv

NAME, FUNCTION, CALL = 5, 54, 57


def called_by(caller, code):
    names, found = {}, set()
    for opcode, operands, end in spirv.instructions(code):
        if opcode == NAME:
            text = code[end - 4 * len(operands) + 4 : end].rstrip(b"\0").decode()
            names[operands[0]] = text.partition("(")[0]
        elif opcode == FUNCTION:
            current = names[operands[1]]
        elif opcode == CALL and current == caller:
            found.add(names[operands[2]])
    return found


def test_a_chain_calls_only_the_functions_that_it_uses():
    module = spirv.load(SPIRV / "chain.spv")
    uses = {module.constants["OPTIONAL_USES_0"][0]: 1 << enums.FUNCTION["div"]}
    assert {"divide", "power", "activate"} <= called_by("apply", module.code)
    assert called_by("apply", pruning.pruned(module.code, uses)) == {"divide"}


@pytest.mark.skipif(not shutil.which("spirv-val"), reason="SPIRV-Tools is not installed")
@pytest.mark.parametrize("stem", ["chain", "norm-shuffle", "gemm"])
def test_what_is_left_is_valid(stem):
    code = spirv.load(SPIRV / f"{stem}.spv").code
    left = pruning.pruned(code, {})
    assert len(left) < len(code)
    subprocess.run(["spirv-val", "--target-env", "vulkan1.2", "-"], input=left, check=True)
