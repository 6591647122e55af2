"""Compile the shaders whose sources changed (`make shaders`).

A shader's `// variants:` line lists macros, and every subset of them is built. Macros that are
joined by `|` exclude each other. The SPIR-V is committed with a hash of its sources, so installing
vkconv needs no compiler.
"""

import hashlib
import itertools
import json
import re
import runpy
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SHADERS = Path(__file__).parents[1] / "shaders"
ENUMS = Path(__file__).parents[1] / "ops/vkconv/kernels/enums.py"
# The first release of glslang that builds an extension, or whose spirv-val knows it.
_NEEDS_GLSLANG = {
    "GL_KHR_cooperative_matrix": 13,
    "GL_EXT_integer_dot_product": 16,
    "SPV_VALVE_mixed_float_dot_product": 16,
}


class ShaderVariant(NamedTuple):
    name: str
    source: Path
    macros: tuple[str, ...]
    digest: str
    least_glslang: int


def targets(root: Path) -> Iterator[ShaderVariant]:
    for source in sorted(root.glob("*/*.comp")):
        text = _with_includes(source, root / "lib")
        listed = re.search(r"^// variants: (.*)", text, re.MULTILINE)
        choices = [["", *each.split("|")] for each in listed[1].split()] if listed else []
        digest = hashlib.sha256(text.encode()).hexdigest()
        least = max((at for name, at in _NEEDS_GLSLANG.items() if name in text), default=0)
        for choice in itertools.product(*choices):
            macros = tuple(filter(None, choice))
            name = "-".join([source.stem, *macros]).lower() + ".spv"
            yield ShaderVariant(name, source, macros, digest, least)


def enums() -> str:
    """The text of enums.glsl."""
    lines = ["// Written by `make shaders` from kernels/enums.py.", ""]
    for table, numbers in runpy.run_path(str(ENUMS)).items():
        if table.isupper():
            lines += [f"// {table}"]
            lines += [f"const uint {name.upper()} = {number};" for name, number in numbers.items()]
    return "\n".join(lines) + "\n"


def stale(root: Path) -> list[ShaderVariant]:
    built = _manifest(root)
    return [
        target
        for target in targets(root)
        if built.get(target.name) != target.digest or not (root / "spv" / target.name).exists()
    ]


def build(root: Path) -> None:
    compiler = shutil.which("glslang") or shutil.which("glslangValidator")
    if not compiler or not shutil.which("spirv-val"):
        sys.exit("glslang and spirv-val are needed: see docs/development.md")
    version = subprocess.check_output([compiler, "--version"], text=True)
    release = int(version.split(":")[2].split(".")[0])

    (root / "lib/enums.glsl").write_text(enums(), "utf-8")
    names = {target.name for target in targets(root)}
    built = {name: digest for name, digest in _manifest(root).items() if name in names}
    for orphan in {path.name for path in root.glob("spv/*.spv")} - names:
        (root / "spv" / orphan).unlink()
    try:
        for target in stale(root):
            if release < target.least_glslang:
                print(f"skipped {target.name}: it needs glslang {target.least_glslang} or later")
                continue
            output = root / "spv" / target.name
            flags = ["--quiet", "--target-env", "vulkan1.2", f"-I{root / 'lib'}", "-o", str(output)]
            defines = [f"-D{macro}" for macro in target.macros]
            subprocess.run([compiler, *flags, *defines, target.source], check=True)
            subprocess.run(["spirv-val", "--target-env", "vulkan1.2", output], check=True)
            built[target.name] = target.digest
            print(f"built {target.name}")
    except subprocess.CalledProcessError as error:
        sys.exit(f"{Path(error.cmd[0]).name} failed")
    finally:
        (root / "spv/sources.json").write_text(json.dumps(built, indent=2, sort_keys=True) + "\n")


def _manifest(root: Path) -> dict[str, str]:
    path = root / "spv/sources.json"
    return dict(json.loads(path.read_text())) if path.exists() else {}


def _with_includes(path: Path, library: Path) -> str:
    return re.sub(
        r'^#include "(.*)"',
        lambda match: _with_includes(library / match[1], library),
        path.read_text("utf-8"),
        flags=re.MULTILINE,
    )


if __name__ == "__main__":
    build(SHADERS)
