"""The part of EXIF that a result keeps. A thumbnail or a location is never passed on."""

import contextlib
import struct
from typing import TYPE_CHECKING

from vkconv.cli.pictures.picture import CAPTURE_TAGS, ORIENTATION, TEXT_TAGS, Metadata, Resolution

if TYPE_CHECKING:
    from PIL.Image import Exif

_X, _Y, _UNIT = 282, 283, 296
_CAPTURE, _INTEROPERABILITY = 34665, 40965
_PER_INCH = {2: 1, 3: 2.54, 4: 25.4, 5: 25_400}


def decoded(block: bytes) -> tuple[Metadata, int | None]:
    """The metadata and the orientation. As in viewers, damage here is passed over."""
    from PIL.Image import Exif

    exif, metadata, orientation = Exif(), Metadata(), None
    with contextlib.suppress(SyntaxError, struct.error, TypeError, ValueError):
        exif.load(block)
        orientation = exif.get(ORIENTATION)
        metadata = _metadata(exif)
    return metadata, orientation


def _metadata(exif: "Exif") -> Metadata:
    capture = exif.get_ifd(_CAPTURE)
    found = {tag: exif.get(tag) for tag in TEXT_TAGS} | {t: capture.get(t) for t in CAPTURE_TAGS}
    # Pillow decodes text as Latin-1, and programs write UTF-8.
    text = {
        tag: value.encode("latin-1", "replace").decode(errors="replace")
        for tag, value in found.items()
        if isinstance(value, str)
    }
    profile = None
    if _INTEROPERABILITY in capture and exif.get_ifd(_INTEROPERABILITY).get(1) == "R03":
        import imagecodecs

        profile = imagecodecs.cms_profile("adobergb")  # Cameras name it in this way.
    dots = resolution(float(exif.get(_X, 0)), float(exif.get(_Y, 0)), exif.get(_UNIT, 2))
    return Metadata(profile, resolution=dots, text=text)


def resolution(x: float, y: float, unit: int) -> Resolution | None:
    """The unit has the codes of TIFF and EXIF, in which 1 is none."""
    if not (x > 0 and y > 0):
        return None
    return Resolution(x * _PER_INCH.get(unit, 1), y * _PER_INCH.get(unit, 1), unit in _PER_INCH)


def encoded(metadata: Metadata) -> bytes:
    """The block as JPEG holds it, or nothing if there is nothing to say."""
    from PIL.Image import Exif

    exif, text = Exif(), {tag: value.encode() for tag, value in metadata.text.items()}
    exif.update({tag: text[tag] for tag in TEXT_TAGS if tag in text})
    if capture := {tag: text[tag] for tag in CAPTURE_TAGS if tag in text}:
        exif[_CAPTURE] = capture
    if (dots := metadata.resolution) and (dots.is_per_inch or dots.x != dots.y):
        exif.update({_X: dots.x, _Y: dots.y, _UNIT: 2 if dots.is_per_inch else 1})
    return exif.tobytes() if exif else b""
