"""One layer on one card, for working on a kernel.

python -m perf.isa.show navi31 3x3 float16 NHWC coopmat --loop
"""

import functools
import sys
from typing import Annotated

import typer

from perf import shim
from perf.isa import faults, layers, tables
from perf.isa.survey import survey
from vkconv.kernels.conv.select import ALGORITHMS


def main(
    card: str,
    case: Annotated[str, typer.Argument(help="3x3, 1x1, 3x3/2, or a case of a suite.")] = "3x3",
    dtype: Annotated[str, typer.Argument()] = "float16",
    layout: Annotated[str, typer.Argument()] = "NHWC",
    algorithm: Annotated[str, typer.Argument()] = "auto",
    gradient: Annotated[bool, typer.Option(help="Take the gradient of the weights.")] = False,
    loop: Annotated[bool, typer.Option(help="Print the main loop (AMD, Intel, NVIDIA).")] = False,
    kernel: Annotated[bool, typer.Option(help="Print the whole kernel (all but Apple).")] = False,
) -> None:
    """Count the instructions of the kernel that does a layer's products."""
    layer = layers.ConvCall(case, dtype, layout, algorithm, gradient)
    choices = (shim.NAMES, layers.CASES, (*layers.DTYPES, "int8"), layers.LAYOUTS, ALGORITHMS)
    for given, known in zip((card, *layer[:4]), choices, strict=True):
        if given not in known:
            raise typer.BadParameter(f"{given!r} is none of {', '.join(known)}")
    found = shim.call(card, functools.partial(survey, card, [layer], everything=False))
    multiply = found.counted[layer]
    parts = [multiply.assembly * kernel, multiply.loop * loop]
    parts += [tables.main_loops({card: found}), tables.pipelines({card: found})]
    print(*filter(None, parts), sep="\n\n", flush=True)
    sys.exit("\n".join(faults.of_survey(card, found)) or None)


if __name__ == "__main__":
    typer.run(main)
