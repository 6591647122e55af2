"""How a transform's length is cut into passes, and a pass into stages."""

import functools
import math

from vkrt import DeviceInfo

MOST_STAGES = 4
_RADICES = range(16, 1, -1)
_PRIMES = (2, 3, 5, 7, 11, 13)
_SHARED_BYTES = 34 << 10  # Room for a line of 4,096 points, with its padding.
_LEAST_LINES = 4  # A long row's pass reads across its lines, and these fill a sector of a cache.


def is_smooth(length: int) -> bool:
    """Whether it is a product of radices."""
    return pow(math.prod(_PRIMES), length.bit_length(), length) == 0


def quick_lengths(least: int, most: int) -> list[int]:
    """The lengths in a range that have at most one odd factor of 3, 5 or 9, in their order."""
    found = (odd << shift for odd in (1, 3, 5, 9) for shift in range(most.bit_length()))
    return sorted(length for length in found if least <= length <= most)


@functools.cache
def radices(length: int) -> tuple[int, ...]:
    """The fewest stages for a smooth length, and of those the most even, the largest first."""
    if length <= _RADICES[0]:
        return (length,)
    ways = ((radix, *radices(length // radix)) for radix in _RADICES if length % radix == 0)
    return tuple(sorted(min(ways, key=lambda way: (len(way), sum(way))), reverse=True))


def most_lines(length: int, info: DeviceInfo) -> int:
    """The lines of this length that a workgroup has room for."""
    if len(radices(length)) > MOST_STAGES:
        return 0
    return min(_SHARED_BYTES, info.max_shared_memory) // (8 * line_pitch(length))


def line_pitch(length: int) -> int:
    """The points that a line takes in shared memory, as fft.comp pads it."""
    first = radices(length)[0]
    return first * (length // first | 1) | 1


@functools.lru_cache(4096)
def passes(length: int, info: DeviceInfo) -> tuple[int, ...]:
    """The lengths of the lines in each pass, for a smooth length."""
    if most_lines(length, info):
        return (length,)
    divisors = (n for n in range(2, _SHARED_BYTES // 8) if length % n == 0)
    fitting = [n for n in divisors if most_lines(n, info) >= _LEAST_LINES]

    @functools.cache
    def best(rest: int) -> tuple[int, ...]:
        if rest in fitting:
            return (rest,)
        ways = ((n, *best(rest // n)) for n in fitting if rest % n == 0)
        return min(ways, key=lambda way: (len(way), stages(way), sum(way)))

    return best(length)


def stages(lengths: tuple[int, ...]) -> int:
    return sum([len(radices(length)) for length in lengths])
