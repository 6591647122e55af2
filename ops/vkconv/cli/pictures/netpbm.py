"""Reading PBM, PGM, PPM, PAM and PFM. Pillow would keep only 8 bits of colour, and one picture."""

import functools
import math
import re

import numpy as np

from vkconv.cli.pictures.picture import Metadata, Page, Samples, from_bands, full_range

SIGNATURE = rb"P[1-7Ff][\s#]"

_FIELD = rb"(?:\s|#[^\r\n]*+)++([^\s#]++)"
_HEADER = re.compile(
    rb"\s*(?:P([14])%b|P([2356Ff])%b|P(7)\s(.*?)ENDHDR)\s" % (2 * _FIELD, 3 * _FIELD), re.DOTALL
)


def pages(data: bytes) -> list[Page]:
    """Pictures can follow each other in one file."""
    found, end = [], 0
    while header := _HEADER.match(data, end):
        samples, end = _samples(data, header)
        load = functools.partial(from_bands, samples, Metadata())
        found.append(Page((samples.shape[0], samples.shape[1]), load))
    return found


def _samples(data: bytes, header: re.Match[bytes]) -> tuple[Samples, int]:
    """The picture after this header, and the offset of its end."""
    kind, *fields = (group.decode("latin-1") for group in header.groups() if group is not None)
    bands, start = 3 if kind in "36F" else 1, header.end()
    if kind == "7":
        named = dict(re.findall(r"^(\w+) +(\d+)", fields[0], re.MULTILINE))
        fields, bands = [named["WIDTH"], named["HEIGHT"], named["MAXVAL"]], int(named["DEPTH"])
    height, width = int(fields[1]), int(fields[0])
    shape = height, width, bands

    def binary(dtype: str, shape: tuple[int, ...]) -> tuple[Samples, int]:
        values = np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape)
        return values, start + values.nbytes

    if kind in "Ff":  # The sign of its scale gives the byte order, and its rows go upward.
        values, end = binary("<f4" if float(fields[2]) < 0 else ">f4", shape)
        return values[::-1], end
    white = 1 if kind in "14" else int(fields[2])
    if kind in "123":
        text = re.sub(rb"#[^\r\n]*", b"", data[start:])
        words = re.findall(rb"\S", text) if kind == "1" else text.split()
        values, end = np.array(words).astype(np.uint16).reshape(shape), len(data)
    elif kind == "4":
        values, end = binary("u1", (height, -(-width // 8), 1))
        values = np.unpackbits(values, axis=1, count=width)
    else:
        values, end = binary("u1" if white < 256 else ">u2", shape)
    if not values.max(initial=1) <= white < 65536:
        raise ValueError(f"its samples do not suit its maximum of {white}")
    return full_range(1 - values if kind in "14" else values, white), end
