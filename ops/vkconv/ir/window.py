"""Which inputs a convolution's outputs read, along one axis."""

from typing import NamedTuple


class Window(NamedTuple):
    size: int
    outputs: int
    reach: int
    """The inputs that the filter spans, from its first tap to its last."""
    stride: int
    before: int
    after: int
    transposed: bool
    reflects: bool

    def part(self, wanted: range) -> tuple[range, range]:
        """The least outputs around these that make a convolution of their own, and their inputs.

        That can be more than is wanted. Outputs may read only padding, a reflection needs inputs
        to reflect, and a transposed filter that is shorter than its stride leaves gaps.
        """
        made = wanted
        while len(made) < self.outputs:
            if self._is_whole(made, read := self._inputs(made)):
                return made, read
            growth = 1 + len(made) - len(wanted)
            made = range(max(made.start - growth, 0), min(made.stop + growth, self.outputs))
        return made, range(self.size)

    def padding(self, made: range, read: range) -> tuple[int, int]:
        """The padding with which these inputs give these outputs. It is negative after inputs that
        no output reads, and after a transposed convolution's last tap.
        """
        near, far = (read, made) if self.transposed else (made, read)
        first = near.start * self.stride - self.before
        end = first + (len(near) - 1) * self.stride + self.reach
        return far.start - first, end - far.stop

    def _inputs(self, made: range) -> range:
        if self.transposed:
            first = -(-(made.start + self.before - self.reach + 1) // self.stride)
            last = (made[-1] + self.before) // self.stride
        else:
            first = made.start * self.stride - self.before
            last = made[-1] * self.stride - self.before + self.reach - 1
        return range(max(first, 0), min(last + 1, self.size))

    def _is_whole(self, made: range, read: range) -> bool:
        before, after = self.padding(made, read)
        reflectable = not self.reflects or max(before, after) < len(read)
        return bool(read) and before >= 0 and after > -self.stride and reflectable
