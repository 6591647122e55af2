"""PyTorch's private names are all in one module, and a failure here says which one has moved."""

import ast
from pathlib import Path

import pytest
import torch

from vkconv.torch import internals

ADD = torch.ops.aten.add.Tensor
PATHS = [*internals.NAMES.values(), *internals.PATCHED.values()]
FACTS = {
    "_schema": lambda: internals.schema_of(ADD).name == "aten::add",
    "_dispatch_has_kernel": lambda: internals.is_a_backends(ADD),
    "_op_dk": lambda: internals.kernel_of(ADD, torch.DispatchKey.CPU, *torch.ones(2)) == 2,
    "_dispatch_cache": lambda: internals.forget_dispatch(ADD) is None,
    "_version": lambda: internals.version_of(torch.ones(1).neg_()) == 1,
    "_current_level": lambda: not internals.is_in_forward_mode(),
}


@pytest.mark.parametrize("path", PATHS)
def test_the_name_is_in_its_place(path):
    assert internals.resolved(path) is not None


@pytest.mark.parametrize("name", FACTS)
def test_the_attribute_works(name):
    assert FACTS[name]()


def test_a_name_that_has_moved_is_named():
    with pytest.raises(ImportError, match=r"needs torch\._C:_gone, which torch 2\."):
        internals.resolved("torch._C:_gone")


def strays(source):
    """The names of ATen's ops are no secret, and `_replace` is a named tuple's."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{each.name}".strip(".") for each in node.names]
            names = [name for path in paths if "torch" in path for name in path.split(".")]
        elif isinstance(node, ast.Attribute) and node.attr != "_replace":
            owner = ast.unparse(node.value).rpartition(".")[2]
            names = [] if owner in ("self", "cls", "aten") else [node.attr]
        yield from (name for name in names if name.startswith("_") and not name.endswith("__"))


def test_no_other_module_has_a_private_name():
    sample = "import torch._a\nfrom torch.b import _c\nx._d, self._e, aten._f"
    assert [*strays(sample)] == ["_a", "_c", "_d"]
    own = Path(internals.__file__)
    others = [path for path in own.parent.rglob("*.py") if path != own]
    assert not [(path.name, name) for path in others for name in strays(path.read_text())]
