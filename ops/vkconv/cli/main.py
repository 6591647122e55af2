"""The entry point. A user's mistake or a device's fault gets one line, and the exit code 1."""

import io
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import vkconv
from vkconv.cli import common, conv, devices, run, speed
from vkconv.compiler.explain import printable


class _EscapingGroup(TyperGroup):
    """typer's own errors quote arguments, among which a wildcard can put any file's name."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:  # typer does not export their common class.
            if isinstance(message := vars(error).get("message"), str):
                vars(error)["message"] = printable(message)
            raise


app = typer.Typer(
    cls=_EscapingGroup,
    help="Fast, correct convolution on any Vulkan device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # The other kind of help shows a switch as if it took a value.
    pretty_exceptions_enable=False,
)
for command in (devices.info, devices.check, speed.bench, speed.tune, conv.conv, run.run):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"vkconv {vkconv.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot take every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: common.complain(f"warning: {message}")
            app(arguments, prog_name="vkconv")
    except (vkconv.Error, ValueError, TypeError, MemoryError, OSError, ImportError) as error:
        common.complain(str(error) or type(error).__name__)
        sys.exit(1)
