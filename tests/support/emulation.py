"""Running on lavapipe what a GPU would run.

The shaders are built again, with the includes in tests/shaders/ in place of their namesakes. These
do in plain GLSL what subgroups, cooperative matrices and packed dot products do.
"""

import shutil
from pathlib import Path

from tests.support.guarded import GuardedRuntime
from tools import build_shaders
from vkrt import spirv

TWINS = Path(__file__).parents[1] / "shaders"


def build(folder):
    """Builds the shaders with the twins, and returns their new root."""
    root = shutil.copytree(build_shaders.SHADERS, folder / "shaders")
    shutil.copytree(TWINS, root / "lib", dirs_exist_ok=True)
    build_shaders.build(root)
    return root


def edited(folder, *edits, source=build_shaders.SHADERS):
    """Each edit is a file, a text in it and its replacement. Returns the shaders' new root."""
    root = shutil.copytree(source, folder / "shaders")
    for name, old, new in edits:
        text = (root / name).read_text("utf-8")
        assert text.count(old) == 1, f"{name} no longer has {old!r} once"
        (root / name).write_text(text.replace(old, new), "utf-8")
    build_shaders.build(root)
    return root


def runtime(root):
    """A guarded runtime that runs this build, at the subgroup size of the card that it poses as."""

    class EmulatedRuntime(GuardedRuntime):
        def prepare(self, dispatch):
            shader, constants = root / "spv" / dispatch.shader.name, dict(dispatch.constants)
            if "EMULATED_LANES" in spirv.load(shader).constants:
                constants["EMULATED_LANES"] = dispatch.subgroup_size or self.info.subgroup_size
            changes = {"shader": shader, "constants": constants, "subgroup_size": 0}
            return super().prepare(dispatch._replace(**changes))

    return EmulatedRuntime
