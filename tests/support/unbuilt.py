"""Plans for any card, whose pipelines are never built and whose steps never run."""

import vkrt
from vkrt import pipelines


class UnbuiltRuntime(vkrt.Runtime):
    def prepare(self, dispatch):
        self.check_grid(dispatch.grid)
        fields, positions = pipelines.fields_of(dispatch)
        bindings = [
            (operand, start, start + size, written, positions[name])
            for spans, written in ((dispatch.reads, False), (dispatch.writes, True))
            for name, (operand, start, size, _) in spans.items()
        ]
        constants = frozenset(dispatch.constants.items())
        pipeline = dispatch.shader, constants, dispatch.invocations, dispatch.subgroup_size
        arguments = pipelines.packed(fields)
        return vkrt.PreparedDispatch(dispatch, pipeline, arguments, (*bindings,), dispatch.work)

    def record(self, steps, buffers):
        return []

    def run(self, steps, buffers):
        pass


def assert_same_work(first, second):
    """Two descriptions must give the device the same steps, on the same memory."""
    for one, other in zip(first.steps, second.steps, strict=True):
        assert one.bindings == other.bindings
        assert one.work == other.work
        if isinstance(one, vkrt.PreparedDispatch):
            assert dict(one.dispatch.constants) == dict(other.dispatch.constants)
            assert (one.dispatch.grid, *one[1:3]) == (other.dispatch.grid, *other[1:3])
    assert [each.name for each in first.constants] == [each.name for each in second.constants]
    for field in ("arguments", "results", "arena_bytes"):
        assert getattr(first, field) == getattr(second, field)
