"""`hsface inspect`: what a path holds, before any long run."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hsface.cli.options import Json, MaxSide, Reader, as_typed, reads_files
from hsface.cli.reading import read_samples, read_set, reader_options
from hsface.cli.terminal import emit_json, progress, say

if TYPE_CHECKING:
    from hsface.cli.summaries import Summary

EXAMPLES = """Examples:

hsface inspect cubes/
hsface inspect face.hdr --white white.hdr --dark dark.hdr
hsface inspect scene.mat --label-map classes.mat --json
hsface inspect bands-5.safetensors"""


@reads_files
def inspect(
    path: Annotated[Path, typer.Argument(help="A set, one cube, a model or a gallery.")],
    max_side: MaxSide = 64,
    json: Json = False,
    *,
    reader: Reader,
) -> None:
    """Show what was found, how it was understood, and what was skipped.

    It reads every sample, so a file that would stop a long run stops this first.
    """
    summary = _summary(path.expanduser(), reader, max_side)
    if json:
        emit_json(summary.facts)
        return
    say(f"{path}: {summary.title}", "bold")
    width = max(map(len, summary.lines))
    for name, text in summary.lines.items():
        say(f"  {name:{width}}  {text}")
    for remark in summary.facts.get("notes", ()):
        say(as_typed(remark))
    for remark in summary.facts.get("warnings", ()):
        say(f"Warning: {as_typed(remark)}", "yellow")
    for entry in summary.facts.get("skipped", ()):
        say(f"Skipped {entry['path']}: {as_typed(entry['reason'])}", "dim")


def _summary(path: Path, reader: Reader, max_side: int | None) -> "Summary":
    from hsface.cli import summaries
    from hsface.io import NoLabels, is_one_cube, read_cube

    if path.is_file() and (kind := summaries.saved_kind(path)):
        return summaries.of_model(path) if kind == "model" else summaries.of_gallery(path)
    if reader.label_map is None and is_one_cube(path, reader.layout):
        with progress("Reading"):
            return summaries.of_cube(
                read_cube(path, **reader_options(replace(reader, layout=None)))
            )
    try:
        return summaries.of_set(read_set(path, reader, quiet=True, max_side=max_side))
    except NoLabels:
        return summaries.of_set(read_samples([path], reader, quiet=True, max_side=max_side))
