"""The names that a function's code uses, and what it takes from each."""

import dis
import functools
import itertools
import types
from collections.abc import Iterable
from typing import NamedTuple

ANY = ""
GLOBALS = "globals()"


class NameUse(NamedTuple):
    """`self.w` is ("self", "w"), and `cfg["a"].b` is both ("cfg", "a") and ("a", "b")."""

    owner: str
    """A name, or `GLOBALS`, or `ANY` for each word in the code that may name a member."""
    member: str
    """An attribute or a key, or `ANY` if the code does something else with the owner."""


@functools.lru_cache(1024)
def uses_of(code: types.CodeType) -> frozenset[NameUse]:
    """Inner functions count too. A method's first parameter is always called "self"."""
    words = [*code.co_names, *(each for each in code.co_consts if isinstance(each, str))]
    uses = {NameUse(ANY, word) for word in words}
    steps = _instructions(code)
    for step, following in itertools.pairwise(steps):
        if step.opname == "LOAD_GLOBAL":
            uses.add(NameUse(GLOBALS, step.argval))
        if "LOAD" in step.opname and step.opname != "LOAD_CLOSURE":
            *others, last = _names(step) or [ANY]
            takes_member = following.opname.endswith(("_ATTR", "_METHOD"))
            uses |= {NameUse(name, ANY) for name in others}
            uses.add(NameUse(last, following.argval if takes_member else ANY))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            uses |= uses_of(inner)
    scope = code.co_qualname.rpartition(".")[0]
    if code.co_argcount and scope and not scope.endswith(">"):
        uses |= {NameUse("self", member) for owner, member in uses if owner == code.co_varnames[0]}
    return frozenset(uses - {NameUse(ANY, ANY)})


def members(uses: Iterable[NameUse], name: str | None) -> set[str]:
    return {member for owner, member in uses if owner == name}


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    """A subscript with a literal string becomes the load of an attribute."""
    steps: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        is_subscript = step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"
        if is_subscript and steps[-1].opname == "LOAD_CONST" and isinstance(steps[-1].argval, str):
            steps[-1] = steps[-1]._replace(opname="LOAD_ATTR")
        elif step.opname != "EXTENDED_ARG":
            steps.append(step)
    return steps


def _names(step: dis.Instruction) -> list[str]:
    """From Python 3.13 on, one instruction may load two variables."""
    values = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return [] if step.opname == "LOAD_CONST" else [v for v in values if isinstance(v, str)]
