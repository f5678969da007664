"""The `relax-vulkan` command. Each subcommand has a file, and imports TVM only if it compiles."""

from __future__ import annotations

import sys
import warnings
from typing import Annotated

import typer

from targets.vulkan.errors import Error
from targets.vulkan.support import versions
from targets.vulkan.tools.cli.bench import bench
from targets.vulkan.tools.cli.check import check
from targets.vulkan.tools.cli.compile import compile
from targets.vulkan.tools.cli.devices import devices
from targets.vulkan.tools.cli.display import escaped, note
from targets.vulkan.tools.cli.explain import explain
from targets.vulkan.tools.cli.generate import generate
from targets.vulkan.tools.cli.interruption import ending_on_interrupt
from targets.vulkan.tools.cli.profile import profile
from targets.vulkan.tools.cli.run import run
from targets.vulkan.tools.cli.tune import tune

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for _command in (devices, compile, run, check, bench, profile, explain, tune, generate):
    app.command()(_command)


@app.callback()
def _describe(
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks. It may stand anywhere.")] = False,
) -> None:
    """Compile and run neural networks on Vulkan devices."""


def main() -> None:
    try:
        with ending_on_interrupt(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"warning: {message}")  # type: ignore[assignment]
            app([argument for argument in sys.argv[1:] if argument != "--debug"], prog_name="relax-vulkan")
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        sys.exit(f"error: {escaped(_explain(error))}")


def _explain(error: Exception) -> str:
    # Importing the passes would import TVM; if they are not loaded, they did not raise.
    passes = sys.modules.get("relax_passes")
    if isinstance(error, Error) or (passes and isinstance(error, passes.Error)):
        return str(error)
    if isinstance(error, MemoryError):
        return "The host is out of memory. Use smaller shapes."
    if "tvm" in sys.modules:
        try:
            versions.require_tvm()
        except Error as mismatch:
            return str(mismatch)
    cause = str(error).strip().partition("\n")[0]
    return f"Unexpected {type(error).__name__}: {cause}. Run again with --debug, and report the traceback."
