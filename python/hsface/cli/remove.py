"""`hsface remove`: erase people from a gallery."""

from typing import Annotated

import typer

from hsface.cli.enroll import GalleryFile, headcount
from hsface.cli.options import Json
from hsface.cli.terminal import emit_json, say
from hsface.report.text import counted

EXAMPLES = """Examples:

hsface remove people.gallery "Anna Berg"
hsface remove people.gallery s1 s2 --json"""


def remove(
    gallery: GalleryFile,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The people to erase.")],
    json: Json = False,
) -> None:
    """Erase people from a gallery: their names, vectors and file paths.

    If any name is not enrolled, nobody is removed.
    """
    from hsface.people.roll import remove_people

    removed, people = remove_people(gallery.expanduser(), names)
    if json:
        emit_json({"gallery": gallery, "removed": removed, "people": people})
        return
    for name, count in removed.items():
        say(f"Removed {name} ({counted(count, 'image')}).", "bold")
    say(f"{gallery} holds {headcount(people)}." if people else f"{gallery} is now empty.")
