"""`hsface enroll`: add people to a gallery."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hsface.cli.options import Device, Json, MaxSide, Reader, reads_files
from hsface.cli.reading import reader_options, remarked
from hsface.cli.terminal import emit_json, note, progress, say, table
from hsface.report.text import counted

if TYPE_CHECKING:
    from hsface.people import Enrolment

EXAMPLES = """Examples:

hsface enroll people.gallery faces/
hsface enroll people.gallery anna1.jpg anna2.jpg --name "Anna Berg"
hsface enroll people.gallery cubes/ --model camera.safetensors"""

GalleryFile = Annotated[Path, typer.Argument(metavar="GALLERY", help="The gallery's file.")]
Model = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A model from `select`. The gallery remembers where it is."),
]

_LISTED = 20


@reads_files
def enroll(
    gallery: GalleryFile,
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA...",
            help="Labelled sets, such as a folder per person; with --name, any files.",
        ),
    ],
    name: Annotated[str | None, typer.Option(help="The one person whom all of DATA shows.")] = None,
    model: Model = None,
    max_side: MaxSide = None,
    device: Device = "cpu",
    json: Json = False,
    *,
    reader: Reader,
) -> None:
    """Add people to a gallery, or create it.

    A new gallery records its model and its image size, by default at most 64 pixels a side.
    """
    if name is not None and not name.strip():
        raise typer.BadParameter("a name cannot be empty.", param_hint="--name")
    options = reader_options(reader)
    from hsface.io import NoLabels
    from hsface.people import FaceGallery

    people = FaceGallery(gallery, model, max_side=max_side, device=device)
    try:
        with progress("Enrolling") as advance:
            done = people.enroll_files(data, name, progress=advance, **options)
    except NoLabels as error:
        raise ValueError(
            f"{str(error).rstrip('.')}. If it shows one person, pass --name"
        ) from error
    for found in done.read:
        remarked(found)
    result = _result(gallery, done)
    if json:
        emit_json(result)
    else:
        _show(result)


def _result(gallery: Path, done: "Enrolment") -> dict[str, Any]:
    return {
        "gallery": gallery,
        "added": Counter(entry.name for entry in done.added),
        "repeated": [
            {"name": entry.name, "source": entry.source, "same_as": first.source}
            for entry, first in done.repeated
        ],
        "people": {name: len(sources) for name, sources in done.people.items()},
    }


def _show(result: dict[str, Any]) -> None:
    added, repeated, people = result["added"], result["repeated"], result["people"]
    say(f"Enrolled {headcount(added)}." if added else "Enrolled nothing new.", "bold")
    if 0 < len(added) <= _LISTED:
        table(["Person", "New", "In all"], [(n, added[n], people[n]) for n in added])
    if repeated:
        say(f"Passed over {counted(len(repeated), 'image')} that the gallery has already.")
    for entry in [entry for entry in repeated if entry["source"] != entry["same_as"]][:_LISTED]:
        note(f"{entry['source']} is the same image as {entry['same_as']}")
    say(f"{result['gallery']} holds {headcount(people)}.")


def headcount(images: dict[str, int]) -> str:
    """As in "10 images of 2 people"."""
    return f"{counted(sum(images.values()), 'image')} of {counted(len(images), 'person', 'people')}"
