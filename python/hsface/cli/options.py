"""Options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

READING = "Reading the files"
_LAYOUTS = (
    "people, sessions, bands, uwa, polyu, yale, manifest, spectra, arrays or scene. "
    "Found if not given."
)

Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds every random choice.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace output files that exist.")]
MaxSide = Annotated[
    int | None,
    typer.Option(min=1, help="Shrink images to fit this many pixels.", rich_help_panel=READING),
]


def _reading(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=READING)


@dataclass(frozen=True)
class Reader:
    """How to read the files: the options of `load_dataset`, as they were typed."""

    layout: Annotated[str | None, _reading(_LAYOUTS, "NAME")] = None
    wavelengths: Annotated[
        str | None, _reading("400:720:10, or 450,550,650, or a file that lists them.", "NM")
    ] = None
    white: Annotated[Path | None, _reading("A white reference, for reflectance.", "FILE")] = None
    dark: Annotated[Path | None, _reading("A dark reference.", "FILE")] = None
    variable: Annotated[str | None, _reading("The array in a MAT or NPZ file.", "NAME")] = None
    band_axis: Annotated[
        str | None, _reading("Where a bare array has its bands.", "first|last")
    ] = None
    label_map: Annotated[Path | None, _reading("The classes of a scene's pixels.", "FILE")] = None


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each field of `Reader`, in place of its parameter `reader`."""
    fields = inspect.signature(Reader).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reader"]
    parameters = [*own, *(field.replace(kind=field.KEYWORD_ONLY) for field in fields.values())]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        reader = Reader(**{name: options.pop(name) for name in fields})
        command(**options, reader=reader)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def as_typed(message: str) -> str:
    """A message of `hsface.io`, with its options named as the command takes them."""
    for name in (*vars(Reader()), "max_side"):
        message = message.replace(f"the {name} option", "--" + name.replace("_", "-"))
    return message
