"""`hsface identify`: name probes from a gallery, or refuse them as strangers."""

import contextlib
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hsface.cli.enroll import GalleryFile, Model
from hsface.cli.options import Device, Json, Reader, reads_files
from hsface.cli.reading import read_samples
from hsface.cli.terminal import emit_json, note, progress, say, warn
from hsface.report.text import counted

if TYPE_CHECKING:
    from hsface.people import Answer

EXAMPLES = """Examples:

hsface identify people.gallery visitor.jpg
hsface identify people.gallery probes/ --false-accept-rate 0.05 --top 5
hsface identify people.gallery cube.hdr --json"""

_STRANGER = 3
_IMAGES_SHOWN = 3


@reads_files
def identify(
    gallery: GalleryFile,
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILES...", help="Photographs, cubes or folders of them."),
    ],
    false_accept_rate: Annotated[
        float,
        typer.Option(
            metavar="RATE", help="The share of strangers who may get a name; 1 names all."
        ),
    ] = 0.01,
    top: Annotated[int, typer.Option(min=1, help="Candidates to list for each probe.")] = 3,
    model: Model = None,
    device: Device = "cpu",
    json: Json = False,
    *,
    reader: Reader,
) -> None:
    """Name each probe, or say that it is a stranger.

    The exit code is 0 if every probe got a name, and 3 if any is a stranger.
    """
    if not 0 < false_accept_rate <= 1:
        raise typer.BadParameter(
            "it must be above 0 and at most 1, as in 0.05 for 5%.", param_hint="--false-accept-rate"
        )
    from hsface.ksrvs import GalleryTooSmall
    from hsface.people import FaceGallery

    people = FaceGallery(gallery, model, device=device)
    # Probes that do not fit the gallery are reported first, since no rate would help them.
    with progress("Calibrating"), contextlib.suppress(GalleryTooSmall):
        people.threshold(false_accept_rate)
    probes = read_samples(files, reader, **people.sizing)
    try:
        with progress("Identifying") as advance:
            found = people.identify(probes, false_accept_rate, top, progress=advance)
    except GalleryTooSmall as error:
        raise ValueError(f"{error}. To go on, pass --false-accept-rate {error.lowest:g}") from error
    if false_accept_rate == 1:
        warn("a false-accept rate of 1 gives every probe a name, strangers included.")
    if json:
        emit_json({"gallery": gallery, "false_accept_rate": false_accept_rate, "probes": found})
    else:
        _show_all(found)
    if not all(answer.known for answer in found):
        raise typer.Exit(_STRANGER)


def _show_all(found: list["Answer"]) -> None:
    for answer in found:
        _show(answer)
    if len(found) > 1:
        known = sum(answer.known for answer in found)
        note(f"Named {known:,} of {counted(len(found), 'probe')}.")


def _show(answer: "Answer") -> None:
    """Only the first line is the answer, and no name can make it read as the other kind."""
    verdict = f"known: {answer.name}" if answer.known else "stranger"
    say(f"{_short(answer.source)}: {verdict}", "bold")
    if math.isfinite(answer.threshold):
        side = "above" if answer.known else "not above"
        say(f"  match {answer.match:.3f}, {side} the threshold of {answer.threshold:.3f}")
    for place, (name, residual, images) in enumerate(answer.candidates, 1):
        line = f"  {'candidate' if answer.known else 'refused'} {place}: {name}"
        if residual is not None:
            rest = len(images) - _IMAGES_SHOWN
            shown = ", ".join(map(_short, images[:_IMAGES_SHOWN])) + f" and {rest} more" * (
                rest > 0
            )
            line += f", residual {residual:.3g}, from {shown}"
        say(line)


def _short(source: str) -> str:
    return source.removeprefix(os.path.join(os.getcwd(), ""))
