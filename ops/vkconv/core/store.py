"""What one process keeps for the next, in the cache folder. docs/plans.md describes the files.

All in it can be made again. So whatever is missing, damaged or cannot be written is only a miss.
"""

import contextlib
import functools
import hashlib
import hmac
import itertools
import logging
import math
import mmap
import os
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

import vkrt
from vkconv.core import coding, settings
from vkconv.core.coding import NotPlainError
from vkconv.core.dtypes import Array
from vkconv.core.storage import Snapshot
from vkrt.files import replacing

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")

_SECRET_BYTES, _SIGNATURE_BYTES = 32, 32
_MOST_INLINE = 1 << 12  # If the constants that no pack has take no more bytes, the entry has them.
_LEAST_MAPPED = 1 << 20  # Smaller packs are read, since each mapping holds a file open.
_ALIGNMENT = 64
_MOST_FILES = 8192
_SHARE_OF_DISK = 1 / 4  # One entry may take so much of the free space.


def key_of(*parts: object) -> str | None:
    """It covers these and our own code. None if they are not plain data, or the code is unknown."""
    try:
        code = _code()
        return code and xxhash.xxh3_128_hexdigest(coding.encoded([code, parts], lambda x: x.digest))
    except NotPlainError as error:
        log.debug("nothing is stored for a key that holds a %s", error)
        return None


@functools.cache
def _code() -> str | None:
    """None if our files may not be the code that is running, as after an upgrade."""
    total = xxhash.xxh3_128(np.__version__.encode())
    try:
        for path in _own_files():
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib doubles the time)
                total.update(file.read())
                if os.fstat(file.fileno()).st_ctime > settings.IMPORTED_AT:
                    raise OSError(f"{path} has changed since vkconv was imported")
    except OSError as error:
        log.debug("this process does without the store: %s", error)
        return None
    return total.hexdigest()


def _own_files() -> Iterator[str]:
    yield __file__  # A frozen program has no such file.
    for root in dict.fromkeys(
        [Path(__file__).parents[1], Path(vkrt.__file__).parent, settings.SPIRV]
    ):
        for folder, _, names in sorted(os.walk(root)):
            for name in sorted(names):
                if name.endswith((".py", ".spv")) and not name.startswith("."):
                    yield f"{folder}{os.sep}{name}"


class _Reference(NamedTuple):
    digest: str
    name: str
    quantization: str | None
    dtype: str
    shape: Sequence[int]
    repeats: bool
    """Whether one element stands for all."""
    place: str
    """The name of a pack, or the bytes themselves in hexadecimal."""
    offset: int | None


class Store:
    """An *entry* is signed JSON. Its large constants are in *packs*, which entries share."""

    def __init__(self, cache_dir: Path) -> None:
        self._folder = cache_dir / "plans"
        self._packed: dict[str, _Reference] = {}
        """By their digests, the constants that are known to be in a pack."""
        self._packs = weakref.WeakValueDictionary[str, Array]()
        self._room = 0
        """The bytes that may be added before the folder's size is looked at again."""

    def remembered(
        self, key: str | None, classes: Sequence[type], make: Callable[[], _Item]
    ) -> _Item:
        item: _Item | None = self.get(key, classes)
        if item is None:
            self.put(key, item := make())
        return item

    def get(
        self, key: str | None, classes: Iterable[type], known: Mapping[str, Snapshot] = {}
    ) -> Any:
        """The item, or None. `known` has constants by their digests, as it had for `put`."""
        if key is None:
            return None
        path, snapshots = self._folder / f"{key}.entry", dict(known)

        def resolve(reference: list[Any]) -> Snapshot:
            if reference[0] not in snapshots:
                snapshots[reference[0]] = self._snapshot(_Reference(*reference))
            return snapshots[reference[0]]

        try:
            content = path.read_bytes()
            signature, data = content[:_SIGNATURE_BYTES], content[_SIGNATURE_BYTES:]
            if not hmac.compare_digest(signature, self._signature(key, data)):
                raise ValueError("its signature is wrong")
            item = coding.decoded(data, classes, resolve)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError, LookupError, AttributeError, ImportError) as error:
            log.debug("the stored entry %s is made again: %s", key, error)
            return None
        _touch(path)
        return item

    def put(self, key: str | None, item: object, known: Mapping[str, Snapshot] = {}) -> None:
        if key is None:
            return
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._signature(key, b"", may_create=True)
            data = self._encoded(item, known)
            self._write(f"{key}.entry", [self._signature(key, data), data])
        except (OSError, NotPlainError) as error:
            log.debug("the entry %s was not stored: %s", key, error)

    def _encoded(self, item: object, known: Mapping[str, Snapshot]) -> bytes:
        """Constants that no pack has yet go into a new one."""
        missing: dict[str, tuple[_Reference, Array]] = {}
        is_there = functools.cache(lambda pack: _touch(self._folder / f"{pack}.pack"))

        def reference(x: Snapshot) -> Sequence[object]:
            if x.digest in known:
                return [x.digest]
            if (packed := self._packed.get(x.digest)) and is_there(packed.place):
                return packed
            if (array := x.array()).dtype.hasobject:
                raise NotPlainError("objects")
            repeats = array.size > 1 and not any(array.strides)
            values = np.ascontiguousarray(array.flat[0] if repeats else array, x.plain.dtype)
            data = values.tobytes().hex() if values.nbytes <= _MOST_INLINE else ""
            about = x.name, x.quantization, values.dtype.name, array.shape, repeats
            missing[x.digest] = _Reference(x.digest, *about, data, None), values
            return missing[x.digest][0]

        data = coding.encoded(item, reference)
        if sum([values.nbytes for _, values in missing.values()]) <= _MOST_INLINE:
            return data
        packed = self._write_pack([*missing.values()])
        self._packed |= packed
        return coding.encoded(item, lambda x: packed.get(x.digest) or reference(x))

    def _write_pack(self, constants: Sequence[tuple[_Reference, Array]]) -> dict[str, _Reference]:
        parts: list[Any] = []
        for _, values in constants:
            parts += values.reshape(-1).view(np.uint8).data, bytes(-values.nbytes % _ALIGNMENT)
        *offsets, size = itertools.accumulate(map(len, parts), initial=0)
        free = shutil.disk_usage(self._folder).free
        if size > min(settings.cache_bytes() / 2, _SHARE_OF_DISK * free):
            raise OSError(f"its constants take {size:,} bytes, for which there is no room")
        total = xxhash.xxh3_128()
        for part in parts:
            total.update(part)
        if not _touch(self._folder / f"{(name := total.hexdigest())}.pack"):
            self._write(f"{name}.pack", parts)
        pairs = zip(constants, offsets[::2], strict=True)
        return {own.digest: own._replace(place=name, offset=at) for (own, _), at in pairs}

    def _snapshot(self, own: _Reference) -> Snapshot:
        dtype, count = coding.dtype_named(own.dtype), 1 if own.repeats else math.prod(own.shape)
        if own.offset is None:
            values = np.frombuffer(bytes.fromhex(own.place), dtype)
        else:
            values = np.frombuffer(self._pack(own.place), dtype, count, own.offset)
            self._packed[own.digest] = own
        array = np.broadcast_to(values[0], own.shape) if own.repeats else values.reshape(own.shape)
        snapshot = Snapshot.of(array, own.name)
        snapshot.quantization, snapshot.digest = own.quantization, own.digest
        return snapshot

    def _pack(self, name: str) -> Array:
        """Its name is the hash of its content."""
        if (known := self._packs.get(name)) is not None:
            return known
        path = self._folder / f"{name}.pack"
        with path.open("rb") as file:
            is_small = os.fstat(file.fileno()).st_size < _LEAST_MAPPED
            data = file.read() if is_small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if xxhash.xxh3_128_hexdigest(data) == name:
            _touch(path)
            return self._packs.setdefault(name, np.frombuffer(data, np.uint8))
        del data  # Windows removes no file that is mapped.
        path.unlink()
        raise ValueError(f"its pack {name} is damaged")

    def _signature(self, key: str, data: bytes, may_create: bool = False) -> bytes:
        """Shaders trust a plan's numbers. So only an entry that this user has written is read."""
        path, secret = self._folder / "secret", b""
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
                raise PermissionError(f"{path} is another user's")
            secret = file.read(2 * _SECRET_BYTES)
        if len(secret) != _SECRET_BYTES:
            if not may_create:
                raise FileNotFoundError(path)
            self._write(path.name, [secret := os.urandom(_SECRET_BYTES)])
        return hashlib.blake2b(
            key.encode() + data, digest_size=_SIGNATURE_BYTES, key=secret
        ).digest()

    def _write(self, name: str, parts: Sequence[Any]) -> None:
        size, most = sum(map(len, parts)), settings.cache_bytes()
        self._room -= max(size, most // _MOST_FILES)
        if self._room < 0:
            self._room = most // 64
            self._shrink(most - size - self._room, most // _MOST_FILES)
        with (
            replacing(self._folder / name) as scratch,
            open(scratch, "xb", opener=functools.partial(os.open, mode=0o600)) as file,
        ):
            file.writelines(parts)

    def _shrink(self, most: int, least_size: int) -> None:
        """The files that were used longest ago go first."""
        files = []
        for each in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):  # Another process has removed it.
                if each.name.endswith((".entry", ".pack")):
                    files.append(
                        (each.stat().st_mtime_ns, max(each.stat().st_size, least_size), each.name)
                    )
        for _, size, name in sorted(files, reverse=True):
            if (most := most - size) < 0:
                with contextlib.suppress(OSError):
                    (self._folder / name).unlink()


def _touch(path: Path) -> bool:
    """Mark a file as used, and say whether it is there."""
    try:
        os.utime(path)
    except OSError:
        return path.exists()
    return True


@functools.cache
def in_folder(cache_dir: Path) -> Store:
    return Store(cache_dir)
