"""The `hsface` command. Each subcommand imports its work when it runs, so that help is quick."""

import atexit
import gc
import io
import sys
from typing import Annotated, NoReturn

import typer

from hsface.cli import demo, enroll, evaluate, identify, inspect, paper, remove, select
from hsface.cli.options import as_typed
from hsface.cli.terminal import err, say

_EXAMPLES = """Examples:

hsface demo --write demo
hsface inspect demo/people
hsface select demo/people --bands 5

`hsface COMMAND --help` has more. Exit codes: 0 done, 1 bad input, 2 misused option, \
3 stranger, 130 interrupted."""
_INTERRUPTED = 130
# torch reports this as a RuntimeError, in words that depend on the device.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "bad_alloc")

app = typer.Typer(
    help="Choose wavelengths for a camera, and recognise people from a few pictures each.",
    epilog=_EXAMPLES,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(epilog=inspect.EXAMPLES)(inspect.inspect)
app.command(epilog=select.EXAMPLES)(select.select)
app.command(epilog=enroll.EXAMPLES)(enroll.enroll)
app.command(epilog=identify.EXAMPLES)(identify.identify)
app.command(epilog=remove.EXAMPLES)(remove.remove)
app.command(epilog=evaluate.EXAMPLES)(evaluate.evaluate)
app.command(epilog=paper.EXAMPLES)(paper.paper)
app.command(epilog=demo.EXAMPLES)(demo.demo)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"hsface {version('hsface-kernels')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Options that come before the subcommand."""


def main() -> None:
    """Run the command. Bad input exits with 1 and one message, a misused option with 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be outside the encoding
    # Collecting among torch's and SciPy's modules, as they load and at exit, costs about a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="hsface")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            say("Interrupted.", "red", err)
        raise
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, ImportError) as error:
        _fail(str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(s in str(error) for s in _OUT_OF_MEMORY):
            raise
        _fail("out of memory. Try smaller images (--max-side) or fewer of them.")


def _fail(message: str) -> NoReturn:
    say(f"Error: {as_typed(message)}", "red", err)
    try:
        sys.stdout.flush()
    except OSError:  # stdout itself failed, and Python would report that again as it exits
        sys.stdout = io.StringIO()
    raise SystemExit(1) from None
