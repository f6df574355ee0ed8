"""A table of files: path, label, and perhaps a group and a face box."""

import math
import os
import re
import stat
from collections.abc import Callable
from functools import cache
from pathlib import Path

from hsface.io.bands import bands_in
from hsface.io.errors import Reading
from hsface.io.formats.envi import header_or_self
from hsface.io.layouts.columns import GROUP, LABEL, checked_names, left_out
from hsface.io.layouts.samples import Box, Found, Sample
from hsface.io.text import Row, Table, check_width, decimal_mark, find_column, heading, number, tidy

_PATH = ("path", "filepath", "imagepath", "file", "filename", "image", "cube", "photo")
_CORNER = (("left", "x", "x1", "xmin"), ("top", "y", "y1", "ymin"))
_FAR_CORNER = (("right", "x2", "xmax"), ("bottom", "y2", "ymax"))
_EXTENT = (("width", "w"), ("height", "h"))
_BOX_PREFIX = re.compile(r"^(face[\W_]?)?(b?box|face|roi|crop)[\W_]?(?=.)", re.IGNORECASE)


def lists_people(header: Row) -> bool:
    """Whether the row names a column of paths and one of labels."""
    keys = set(map(heading, header.cells))
    return bool(keys.intersection(_PATH) and keys.intersection(LABEL))


def manifest_header(table: Table) -> Row | None:
    """The first row that names a column of paths, and one of labels if any row does."""
    first = None
    for row in table.head():
        if lists_people(row):
            return row
        if any(heading(cell) in _PATH for cell in row.cells):
            first = first or row
    return first


def read_manifest(path: Path, table: Table, header: Row) -> Found:
    """The samples that the table lists. Its paths start from its own folder."""
    if len(header.cells) == 1:
        table.delimiter = "\t"  # spaces and commas are then part of the paths
    rows = [row for row in table.rows(header.line) if row.cells != header.cells]
    if not rows:
        raise ValueError("it lists no files below its header")
    for row in rows:
        check_width(row, header)
    labels, groups = _names(header, rows, LABEL), _names(header, rows, GROUP)
    column, spellings = find_column(header, _PATH), cache(_spellings)
    found, seen = Found("manifest"), dict[tuple[int, int, Box | None], tuple[int, str]]()
    boxes = _boxes(table, header, rows)
    for row, label, group, box in zip(rows, labels, groups, boxes, strict=True):
        file = _locate(path.parent, row, row.cell(column), spellings)
        status = header_or_self(file).stat()
        line, first_label = seen.setdefault((status.st_dev, status.st_ino, box), (row.line, label))
        if line == row.line:
            bands = None
            if stat.S_ISDIR(status.st_mode):
                with Reading(file):
                    bands = bands_in(file)
                found.skipped |= bands.skipped
            found.samples.append(Sample(file, label, group, box, bands))
        elif first_label == label:
            found.skipped[file] = f"listed again on line {row.line}, and read once"
        else:
            raise ValueError(f"lines {line} and {row.line} give {file.name} different labels")
    if any(sample.bands for sample in found.samples):
        found.notes.append("Each folder that it lists was read as the bands of one cube.")
    found.notes += _unread(header, any(boxes))
    return found


def _unread(header: Row, boxed: bool) -> tuple[str, ...]:
    """A note on the columns that were not understood, and so on which one gave the labels."""
    kinds = (_PATH, LABEL, GROUP, *((*_CORNER, *_FAR_CORNER, *_EXTENT) if boxed else ()))
    read = {find_column(_bare(header), names) for names in kinds}
    notes = left_out([cell for n, cell in enumerate(header.cells) if n not in read])
    if notes and (label := find_column(header, LABEL)) is not None:
        return (f"The labels are from the column {header.cells[label]!r}.", *notes)
    return notes


def _bare(header: Row) -> Row:
    """With `bbox_x` as `x`. Plain `width` and `height` beside such names are the image's."""
    names = {name for pair in (*_CORNER, *_FAR_CORNER, *_EXTENT) for name in pair}
    bare = [heading(_BOX_PREFIX.sub("", cell)) for cell in header.cells]
    boxed = {n for n, key in enumerate(bare) if key in names and key != heading(header.cells[n])}
    cells = (
        bare[n] if n in boxed else "" if boxed and bare[n] in names else cell
        for n, cell in enumerate(header.cells)
    )
    return header._replace(cells=list(cells))


def _names(header: Row, rows: list[Row], headings: tuple[str, ...]) -> list[str]:
    column = find_column(header, headings)
    return checked_names(
        [row.cell(column) for row in rows], [row.line for row in rows], headings[0]
    )


def _locate(
    folder: Path, row: Row, text: str, spellings: Callable[[Path], dict[str, list[str]]]
) -> Path:
    """The file that Windows would find: backslashes part folders, and case does not matter."""
    if not text:
        raise ValueError(f"line {row.line} has no path")
    written = folder / os.path.expanduser(text.replace("\\", "/"))
    if written.is_file() or written.is_dir():
        return written
    path = Path(written.anchor)
    for part in written.relative_to(path).parts:
        matches = [part] if (path / part).exists() else spellings(path).get(part.casefold(), [])
        if len(matches) != 1:
            break
        path /= matches[0]
    else:
        if path.is_file() or path.is_dir():
            return path
    raise ValueError(
        f"line {row.line} names {text}, but there is no file {written} "
        "(paths start from the manifest's folder)"
    )


def _spellings(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in os.listdir(folder) if folder.is_dir() else ():
        names.setdefault(tidy(name).casefold(), []).append(name)
    return names


def _boxes(table: Table, header: Row, rows: list[Row]) -> list[Box | None]:
    corner, far, extent = (
        [find_column(_bare(header), names) for names in pair]
        for pair in (_CORNER, _FAR_CORNER, _EXTENT)
    )
    # A width and a height alone are the image's.
    if corner == far == [None, None] and find_column(header, ("box", "bbox", "facebox")) is None:
        return [None] * len(rows)
    by_extent = None in far
    columns = corner + (extent if by_extent else far)
    if None in columns:
        raise ValueError(
            "a face box needs the columns x, y, width, height or left, top, right, bottom"
        )
    cells = [[row.cell(column) for column in columns] for row in rows]
    decimal = decimal_mark([cell for box in cells for cell in box], table.delimiter)
    boxes = []
    for row, box in zip(rows, cells, strict=True):
        try:
            values = [number(cell, decimal) for cell in box if any(box)]
            boxes.append(_box(values, by_extent) if values else None)
        except ValueError as error:
            raise ValueError(f"in the face box on line {row.line}, {error}") from error
    return boxes


def _box(values: list[float], by_extent: bool) -> Box:
    left, top, right, bottom = values
    if by_extent:
        right, bottom = left + right, top + bottom
    if not all(map(math.isfinite, values)):
        raise ValueError("a number is not finite")
    if right - left <= 1 or bottom - top <= 1:
        raise ValueError("the width and the height must be above 1: boxes are in pixels")
    return round(left), round(top), round(right), round(bottom)
