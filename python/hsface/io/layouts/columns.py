"""The columns that manifests and tables of spectra share."""

from collections.abc import Sequence

from hsface._labels import folded
from hsface.io.errors import listed

LABEL = (
    "label", "labels", "person", "personid", "personname", "subject", "subjectid", "identity",
    "class", "classname", "name", "target", "id",
)  # fmt: skip
GROUP = ("group", "groups", "groupid", "session", "sessionid")


def left_out(headings: list[str]) -> tuple[str, ...]:
    names = list(dict.fromkeys(filter(None, headings)))
    return (f"These columns were left out: {listed(names)}.",) if names else ()


def checked_names(names: list[str], lines: Sequence[int], what: str) -> list[str]:
    """Refuse a gap, and one name in two spellings."""
    if any(names) and not all(names):
        raise ValueError(f"line {lines[names.index('')]} has no {what}")
    check_spelling(names, what)
    return names


def check_spelling(names: list[str], what: str) -> None:
    """Refuse names that differ by case or spaces alone: one person, or two?"""
    seen: dict[str, str] = {}
    for name in dict.fromkeys(names):
        other = seen.setdefault(folded(name), name)
        if other != name:
            raise ValueError(
                f"the {what}s {other!r} and {name!r} differ only in case or spaces: "
                "spell them alike if they are one, or further apart if they are two"
            )
