"""Elementwise steps in one dispatch: the host's side of chain.comp and exact.comp."""

from collections.abc import Iterator, Mapping

from vkconv.core import varying
from vkconv.core.view import View
from vkconv.ir.chain import kept_types
from vkconv.ir.elementwise import Elementwise
from vkconv.kernels import chains, enums, split
from vkconv.kernels.policy import Target
from vkconv.kernels.schedule import BYTE_COST, can_store, ceil_div, shader, shader_storing
from vkconv.kernels.strided import Walk
from vkrt import Dispatch

_INVOCATIONS = 128


def walk_of(views: Mapping[str, View]) -> Walk:
    """A walk over all the operands, in the order of y's memory."""
    y = views["y"]
    return Walk.over({role: view.expanded(y.shape) for role, view in views.items()}, y.order[::-1])


def dispatches(op: Elementwise, walk: Walk, target: Target) -> Iterator[Dispatch]:
    views, info = walk.views, target.info
    results = {role: views[role] for role in ("y", *kept_types(op.steps, ()))}
    if exact := op.on_integers(view.dtype for view in views.values()):
        ((function, roles, _),) = op.steps
        operands = {name: views[str(role)] for name, role in zip("abc", roles, strict=False)}
        walk = walk_of(operands | results)
    floats = all(y.dtype.kind == "f" and can_store(y.dtype, info) for y in results.values())
    lanes = target.lanes if floats and not exact else 1
    walk = walk.with_first_axis_of(lanes)  # Lanes store one by one, so they may lie along any axis.
    usual_width = 1 if exact else walk.vector_width
    in_bytes = all(y.itemsize == 1 for y in results.values())
    in_words = in_bytes and usual_width == 4 and target.lanes > 1
    work = BYTE_COST * sum([view.itemsize for view in views.values()])
    # With lanes, steps that overlap can double the invocations.
    each = usual_width if lanes == 1 and not in_words else 1
    limit = each * split.most(
        info, _INVOCATIONS // min(target.lanes if in_words else lanes, 2), each * work
    )
    for box in split.boxes(walk.sizes, limit, usual_width, walk.too_wide):
        encoding, reads, count = walk.encode(box), walk.spans(box), split.count(box)
        writes = {role: reads.pop(role) for role in results}
        step, words = walk.step(box, usual_width, lanes), encoding.words
        path = shader_storing("exact" if exact else "chain", info, *results.values())
        if exact:
            constants = encoding.constants("abcy") | {"FUNCTION": enums.FUNCTION[function]}
        else:
            if in_words and varying.len(box[0]) >= 4 * target.lanes:
                step, path = walk.step_in_words(box, target.lanes), shader("chain", words=True)
            constants, words = chains.encoded(words, encoding.forms, epilogue=op.steps)
            constants |= encoding.constants("y") | {"LANES": step.lanes}
        constants |= {"AXES": len(box), "VECTOR_WIDTH": step.vector_width}
        yield Dispatch(
            shader=path,
            constants=constants,
            invocations=_INVOCATIONS,
            arguments={"words": words},
            reads=reads,
            writes=writes,
            grid=(ceil_div(step.invocations, _INVOCATIONS), 1, 1),
            work=work * count,
            subgroup_size=step.subgroup_size,
        )
