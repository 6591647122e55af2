"""A session's model: from the store if an earlier process has read the same bytes, or else decoded.

Decoding needs the `onnx` package and all handlers, so those are imported only then.
"""

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import xxhash

from vkconv.compiler.stages import GraphStep
from vkconv.core import settings, store
from vkconv.core.storage import digest
from vkconv.onnx import options, registry
from vkconv.onnx.external import DataRange, ExternalData
from vkconv.onnx.model import Body, Model, ModelMetadata, NodeArg, OnnxNode
from vkconv.onnx.options import SessionOptions

if TYPE_CHECKING:
    from vkconv.onnx.files import Source

_Item = TypeVar("_Item")

_CLASSES: Sequence[type] = Model, ModelMetadata, NodeArg, OnnxNode, Body, DataRange, GraphStep


def load(source: "Source", given: SessionOptions) -> Model:
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    folder = given.config_entries.get(options.DATA_FOLDER)
    data = ExternalData(
        path or (Path(folder, "model.onnx") if folder else None), given.external_files
    )
    if _is_storing() and not given.optimized_model_filepath:
        found = _store().get(_key(_hash(source), given), _CLASSES)
        if found and data.still_has(found[1]):
            return found[0]  # type: ignore[no-any-return]
    return _decoded(source, given, data)


def overridden(model: Model, names: frozenset[str]) -> Model:
    """The model in which these initializers are inputs, with its other constants folded."""
    if not model.overridable:  # It was folded as it loaded.
        return model

    def folded() -> Model:
        from vkconv.onnx import lowering

        fed = [each for each in model.overridable if each.name in names]
        constants = {name: x for name, x in model.constants.items() if name not in names}
        return lowering.folded(replace(part, inputs=model.inputs + fed, constants=constants))

    part = model.derived("overridden", names)
    return remembered(part, folded)


def remembered(model: Model, make: Callable[[], _Item]) -> _Item:
    """What follows from the model alone. There is one such thing for each origin."""
    key = origin_of(model)
    return _store().remembered(key, _CLASSES, make) if key else make()


def origin_of(model: Model) -> str | None:
    return model.origin if _is_storing() else None


def _is_storing() -> bool:
    """No key covers what a user's own handler does."""
    return "plans" not in settings.switches().disabled and not registry.USERS_OWN


def _store() -> store.Store:
    return store.in_folder(settings.cache_dir())


def _key(content: str | None, given: SessionOptions) -> str | None:
    initializers = {name: repr(digest(array)) for name, array in given.initializers.items()}
    return content and store.key_of(_onnx_release(), content, given.dimensions, initializers)


@functools.cache
def _onnx_release() -> list[str]:
    """Its function bodies decide a model too. Asking it for its version would import it."""
    spec = find_spec("onnx")
    folder = Path(spec.origin if spec and spec.origin else "").parent.parent
    return sorted(each.name for each in folder.glob("onnx[-_]*-info"))


def _hash(source: Any) -> str | None:
    """None for what can be read only once, or not at all."""
    if isinstance(source, str | os.PathLike):
        if not Path(source).is_file():
            return None
        with Path(source).open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    return xxhash.xxh3_128_hexdigest(source) if isinstance(source, bytes | bytearray) else None


def _decoded(source: "Source", given: SessionOptions, data: ExternalData) -> Model:
    """The key is that of the very bytes which are decoded, in case the file has just changed."""
    from vkconv.onnx import angles, files, lowering, reading, support, wide_levels

    content = files.content(source)
    model = reading.read(content, files.InitializerSource(data, given.initializers), source)
    support.check(model)
    if given.optimized_model_filepath:  # A program may load it later. Plans are no ONNX graphs.
        files.copy(source, given.optimized_model_filepath)
    key = _key(_hash(content), given) if _is_storing() else None
    del content

    def fixed(args: list[NodeArg]) -> list[NodeArg]:
        return [replace(x, shape=[given.dimensions.get(str(n), n) for n in x.shape]) for x in args]

    model = replace(model, inputs=fixed(model.inputs), outputs=fixed(model.outputs))
    model = wide_levels.in_floats(model if model.overridable else lowering.folded(model))
    model = angles.defined_at_the_origin(model)
    origin = key and store.key_of(key, data.ranges)
    model = replace(model, loosest=support.loosest_precision(model), origin=origin)
    _store().put(key, (model, data.ranges))
    return model
