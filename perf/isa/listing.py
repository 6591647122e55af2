"""Finding the main loop in a driver's assembly listing, and counting its instructions."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import networkx

MULTIPLIES = ("matrix", "dot", "fma")


class Syntax(NamedTuple):
    """How one compiler writes its listing. All but `comment` are regular expressions."""

    comment: str
    label: str
    jump: str
    dead_end: str
    """An instruction after which the next line does not run."""
    kinds: Mapping[str, str]
    """The first pattern that is found in an instruction gives its kind."""


AMD = Syntax(
    comment=";",
    label=r"(BB\d+):",
    jump=r"s_c?branch\w* (BB\d+)",
    dead_end=r"s_branch |s_endpgm",
    kinds={
        "matrix": r"^v_wmma_",
        "dot": r"^v_(dual_)?dot(2(c|acc)?_f32_f16|4c?_i32_iu?8)",
        "fma": r"^v_(dual_)?(fma|fmac|mac|mad|fma_mix|mad_mix)(_legacy)?_f32",
        "other": r"^v_|^\(invalid",  # LLVM cannot print some uses of a register's high half.
        "shared reads": r"^ds_(read|load)",
        "loads": r"^(global|flat|buffer)_load",
    },
)
NVIDIA = Syntax(
    comment="//",
    label=r"block\S* \d+ (L\d+) ",
    jump=r".*\bbra \S+ (L\d+)",
    dead_end=r"bra pT |exit",
    kinds={
        "matrix": r"= [hi]mma\b",
        "dot": r"= idp4\b",
        "fma": r"= ffma\b",
        "shared reads": r"= (ldsm|ld\.shared)\b",
        "loads": r"= (ld\.global|ldg)\b",
        "other": r"^(@\S+ +)?[rp]\d.*= ",  # Uniform registers are called ur and up.
    },
)
# Intel's control flow is structured, so the jump at the end of each loop is enough to find it. A
# message's kind is on the line after its `send`. Scalar instructions take the vector unit's time.
INTEL = Syntax(
    comment="{",
    label=r"(LABEL\d+):",
    jump=r".*\bwhile\(\d+\) +JIP: +(LABEL\d+)",
    dead_end=r"(?!)",
    kinds={
        "matrix": r"^dpas\b",
        "dot": r"^dp4a\b",
        "fma": r"^mad\(\d+\) +\S+>F ",
        "shared reads": r"^slm MsgDesc: \( load|MsgDesc: .* read, (Surface =|bti) 254",
        "loads": r"^ugm MsgDesc: \( load|MsgDesc: .*A64 .* read",
        "other": r"^(\(\S+\) )?(?!send|sync|nop|if|else|endif|while|break|cont)[a-z]\S*\(\d+\)",
    },
)


class Loop(NamedTuple):
    lines: Sequence[str]
    counts: Counter[str]
    """Operations by kind.

    RDNA3 can issue two operations as one instruction, written `a :: b`. Each counts under its own
    kind, and "pairs" counts the instructions that are two operations of the kind "other".
    "inner loops" counts the loops within this one whose turns are not known, and so count once.
    """


def main_loop(assembly: str, syntax: Syntax, inner_turns: int = 1) -> Loop:
    """The loop that multiplies the most. It is empty if no loop multiplies.

    If its products are in one inner loop of `inner_turns`, that loop is counted so many times.
    """
    lines = [line.split(syntax.comment)[0].strip() for line in assembly.splitlines()]
    found, loops = list(_loops(_control_flow(lines, syntax))), []
    for numbers in found:
        body = [lines[at] for at in sorted(numbers)]
        counts = _count(body, syntax)
        inner = [_count([lines[at] for at in other], syntax) for other in found if other < numbers]
        if inner_turns > 1 and len(inner) == 1 and inner[0]["fma"]:
            counts += Counter({kind: n * (inner_turns - 1) for kind, n in inner.pop().items()})
        counts["inner loops"] = len(inner)
        loops.append(Loop(body, counts))
    for kind in MULTIPLIES:
        if most := max((loop.counts[kind] for loop in loops), default=0):
            # If nested loops have the same products, take the innermost that loads operands.
            fitting = [loop for loop in loops if loop.counts[kind] == most]
            return min(fitting, key=lambda loop: (not loop.counts["loads"], len(loop.lines)))
    return Loop([], Counter())


def nvidia_kernel(assembly: str) -> Counter[str]:
    """The transposes, and the loads that bypass the first cache, in the whole of a kernel."""
    return Counter(
        {
            "movm": len(re.findall(r"= movm\b", assembly)),
            # NAK marks every access to shared memory as strong, so only global memory tells.
            "strong loads": len(re.findall(r"= (ld\.global|ldg)\S*\.strong\b", assembly)),
        }
    )


def _control_flow(lines: Sequence[str], syntax: Syntax) -> networkx.DiGraph:
    """From each line's number to those that can follow it."""
    labels = {m[1]: at for at, line in enumerate(lines) if (m := re.match(syntax.label, line))}
    flow = networkx.DiGraph()
    for at, line in enumerate(lines):
        if jump := re.match(syntax.jump, line):
            flow.add_edge(at, labels[jump[1]])
        if not re.match(syntax.dead_end, line):
            flow.add_edge(at, at + 1)
    return flow


def _loops(flow: networkx.DiGraph) -> Iterator[set[int]]:
    """The lines of each loop. They need not be adjacent: NAK can put the epilogue among them."""
    for lines in networkx.strongly_connected_components(flow):
        if len(lines) > 1:
            yield lines
            header = min(lines, key=lambda at: (set(flow.pred[at]) <= lines, at))
            yield from _loops(flow.subgraph(lines - {header}).copy())


def _count(lines: Sequence[str], syntax: Syntax) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in lines:
        kinds = [_kind(operation.strip(), syntax) for operation in line.split("::")]
        counts.update(filter(None, kinds))
        counts["pairs"] += kinds == ["other", "other"]
    return counts


def _kind(operation: str, syntax: Syntax) -> str | None:
    return next((kind for kind, name in syntax.kinds.items() if re.search(name, operation)), None)
