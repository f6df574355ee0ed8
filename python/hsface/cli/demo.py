"""`hsface demo`: a first run that needs no data."""

from pathlib import Path
from typing import Annotated

import typer

from hsface.cli.options import Device, Json, Seed

EXAMPLES = """Examples:

hsface demo
hsface demo --write demo
hsface demo --write camera --model bands-5.safetensors"""


def demo(
    write: Annotated[
        Path | None, typer.Option(help="Instead, fill this new folder with synthetic ENVI cubes.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="With --write: keep only this model's bands.")
    ] = None,
    json: Json = False,
    device: Device = "cpu",
    seed: Seed = 0,
) -> None:
    """Try it without data of your own, or write some synthetic cubes.

    Picks 5 wavelengths on Indian Pines, then enrols and identifies synthetic people.
    """
    if write:
        from hsface.cli.samples import write_samples

        write_samples(write, model, seed, json)
    elif model:
        raise typer.BadParameter("it needs --write.", param_hint="--model")
    else:
        from hsface.cli.tour import tour

        tour(device, seed, json)
