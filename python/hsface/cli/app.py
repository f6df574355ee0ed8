"""The commands' options. Each imports its work when it runs, so that help is quick."""

import importlib.util
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hsface.cli.options import Device, Seed
from hsface.cli.paper import paper
from hsface.cli.terminal import err, say

app = typer.Typer(
    help="Choose wavelengths for a camera, and recognise people from a few pictures each.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class Virtual(StrEnum):
    """KSRVS's kinds of virtual sample."""

    noise = "noise"
    none = "none"


@app.command(epilog="Example: hsface demo --seed 1")
def demo(device: Device = "cpu", seed: Seed = 0) -> None:
    """Pick 5 wavelengths on Indian Pines, then enrol and identify synthetic people."""
    from hsface.cli import demo

    demo.choose_wavelengths(device, seed)
    demo.identify_people(device, seed)


@app.command(epilog="Example: hsface evaluate faces/ --train 5 --virtual none")
def evaluate(
    folder: Annotated[Path, typer.Argument(help="Holds one folder of photographs per person.")],
    train: Annotated[
        int | None,
        typer.Option(min=1, help="Photographs to enrol per person.", show_default="half"),
    ] = None,
    neighbors: Annotated[int, typer.Option(min=1, help="Samples that represent a probe.")] = 35,
    mu: Annotated[float, typer.Option(min=0, help="The ridge penalty.")] = 0.01,
    virtual: Annotated[Virtual, typer.Option(help="Virtual samples.")] = Virtual.noise,
    max_side: Annotated[int, typer.Option(min=1, help="Shrink images to fit this.")] = 64,
    device: Device = "cpu",
    seed: Seed = 0,
) -> None:
    """Enrol each person's first photographs, identify the rest with KSRVS, and count the errors."""
    from hsface import KSRVS, load_dataset
    from hsface.cli.evaluate import evaluate_dataset

    model = KSRVS(neighbors, mu=mu, virtual=virtual.value, random_state=seed, device=device)
    evaluate_dataset(load_dataset(folder, max_side=max_side), model, train)


for _name in ("evaluate", "enroll", "identify", "remove"):
    if (_spec := importlib.util.find_spec(f"hsface.cli.{_name}")) and "EXAMPLES" in Path(
        str(_spec.origin)
    ).read_text():
        _module = importlib.import_module(f"hsface.cli.{_name}")
        if hasattr(_module, "EXAMPLES"):
            app.command(epilog=_module.EXAMPLES)(getattr(_module, _name))

app.command(epilog="Example: hsface paper ssl cubes.npz --gallery 2 --out cmc.csv")(paper)


def main() -> None:
    """Run the command. Bad input exits with 1 and one message, a misused option with 2."""
    try:
        app(prog_name="hsface")
    except (ValueError, OSError, ImportError) as error:
        say(f"Error: {error}", "red", err)
        raise SystemExit(1) from None
