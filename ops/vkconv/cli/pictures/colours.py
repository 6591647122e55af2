"""Conversions between colour spaces."""

import struct
from dataclasses import replace

import numpy as np

from vkconv.cli.pictures.picture import Metadata, Picture, Samples

_SRGB_CHROMATICITIES = (31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
_SRGB_GAMMA = 45455
_PNG_UNIT = 100_000


def to_srgb(picture: Picture) -> Picture:
    """Convert by the picture's profile. CMYK without a profile gets a standard one."""
    import pyvips

    depth = 8 if picture.samples.dtype == np.uint8 else 16
    spaces = {1: ("b-w", "grey16"), 3: ("srgb", "rgb16"), 4: ("cmyk", "cmyk")}[picture.bands]
    image = pyvips.Image.new_from_array(picture.samples, interpretation=spaces[depth == 16])
    if picture.metadata.profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", picture.metadata.profile)
    fallback = {1: "sgrey", 3: "srgb", 4: "cmyk"}[picture.bands]
    image = image.icc_transform("srgb", embedded=True, input_profile=fallback, depth=depth)
    samples = image.numpy().reshape(*picture.size, 3)
    return Picture(samples, picture.alpha, picture.metadata.without_colour_space())


def lab_to_srgb(picture: Picture, is_signed: bool) -> Picture:
    """Convert TIFF's Lab, whose white is D50. Its a and b are signed, or else have 128 added."""
    import imagecodecs

    stored = picture.samples
    lab = np.zeros((*picture.size, 3))
    lab[..., : picture.bands] = stored
    if stored.dtype.kind != "f":
        lab[..., 0] *= 100 / np.iinfo(stored.dtype).max
        ab = stored[..., 1:].astype(f"i{stored.itemsize}") if is_signed else stored[..., 1:]
        lab[..., 1 : picture.bands] = ab / 256 ** (stored.itemsize - 1) - (0 if is_signed else 128)
    dtype = np.uint8 if stored.itemsize == 1 else np.uint16
    profiles = imagecodecs.cms_profile("lab4"), imagecodecs.cms_profile("srgb")
    samples: Samples = imagecodecs.cms_transform(
        lab, *profiles, colorspace="lab", outcolorspace="rgb", outdtype=dtype
    )
    return Picture(samples, picture.alpha, picture.metadata.without_colour_space())


def with_profile(picture: Picture) -> Picture:
    """State PNG's gamma and chromaticities as an ICC profile, which other formats can hold."""
    chunks = picture.metadata.colour_chunks
    if picture.metadata.profile or b"sRGB" in chunks or not chunks.keys() & {b"gAMA", b"cHRM"}:
        return picture
    import imagecodecs

    gamma = _PNG_UNIT / (int.from_bytes(chunks.get(b"gAMA", b"")) or _SRGB_GAMMA)
    stored = struct.unpack(">8I", chunks[b"cHRM"]) if b"cHRM" in chunks else _SRGB_CHROMATICITIES
    white, *primaries = ([x, y, 1.0] for x, y in np.reshape(stored, (4, 2)) / _PNG_UNIT)
    profile = imagecodecs.cms_profile(
        "gray" if picture.bands == 1 else "rgb",
        whitepoint=white,
        primaries=np.ravel(primaries).tolist(),
        gamma=gamma,
    )
    return replace(picture, metadata=replace(picture.metadata, profile=profile))


def needs_png(metadata: Metadata) -> bool:
    """Whether only a cICP chunk says what the colours are, as for HDR."""
    code_points = metadata.colour_chunks.get(b"cICP")
    return not metadata.profile and code_points is not None and not is_srgb(code_points)


def is_srgb(code_points: bytes) -> bool:
    """For the code points of ITU-T H.273, in which 2 means that none was given."""
    primaries, transfer, *_ = code_points
    return primaries in (1, 2) and transfer in (1, 2, 6, 13)
