"""A table of spectra, with the samples in rows or in columns."""

import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface.io.dataset import Dataset
from hsface.io.layouts.columns import GROUP, LABEL, checked_names, left_out
from hsface.io.layouts.numbers import read_body
from hsface.io.text import NUMBER, Row, Table, decimal_mark, find_column, heading, number
from hsface.io.wavelengths import AXIS, to_nm, wavelength_column

# A prefix, a number and perhaps a unit: 400, X400, band_7, 400.5 (nm).
_BAND = re.compile(
    r"([^\W\d]*[ _.-]?)(\d+(?:[.,' \u2019]\d+)*(?:e[-+]?\d+)?)[ _]?[(\[]?([nuµμ]m)?[)\]]?",
    re.IGNORECASE,
)
_NOT_A_SAMPLE = re.compile(
    rf"average|avg|mean|median|std|stdev|sd|fwhm(\W.*)?|{AXIS.pattern}", re.I
)
_UNIT = re.compile(r"[(\[]?([nuµμ]m|cm-1|%?[RTA]?%?|a\.?u\.?|counts|reflectance|-)[)\]]?", re.I)
_GLANCE = 3  # the rows below a header that show what its columns hold


class Header(NamedTuple):
    row: Row
    above: Row | None
    below: list[Row]
    axis: int | None  # the column of wavelengths, if samples are in columns
    bands: dict[int, re.Match[str]]  # by column, if samples are in rows

    @property
    def in_nm(self) -> bool:
        return self.axis is not None or _rising_nm(self.bands)

    def has_numbers(self, column: int | None) -> bool:
        return any(NUMBER.fullmatch(row.cell(column)) for row in self.below)


def spectra_header(table: Table) -> Header | None:
    """The first row that names the bands or their column, and has numbers below it."""
    above = None
    for row in table.head():
        axis, bands = wavelength_column(row), _band_columns(row.cells)
        if len(row.cells) > 1 and (axis is not None or len(bands) > 1):
            header = Header(row, above, list(islice(table.rows(row.line), _GLANCE)), axis, bands)
            if found := _confirmed(header):
                return found
        above = row
    return None


def read_spectra(table: Table, header: Header) -> Dataset:
    if header.axis is None:
        return _in_rows(table, header)
    return _in_columns(table, header, header.axis)


def _confirmed(header: Header) -> Header | None:
    """The header, as that of rows or of columns, unless it is a line of the title."""
    labelled = any(heading(cell) in LABEL for cell in header.row.cells)
    # A title such as `Wavelengths,400,720` has the real header below it.
    below = (row for row in header.below if row.cells != header.row.cells)
    if not header.below or (not labelled and any(map(_heads, below))):
        return None
    first, rising = header.below[0], _rising_nm(header.bands)
    in_rows = header._replace(axis=None)
    if header.has_numbers(header.axis):
        # Under `wavelength,400,410`, a small whole number is a label.
        return in_rows if rising and re.fullmatch(r"\d\d?", first.cell(header.axis)) else header
    if len(header.bands) < 2 or not any(NUMBER.fullmatch(first.cell(n)) for n in header.bands):
        return None
    named = any(match[1] or match[3] for match in header.bands.values())
    return in_rows if named or rising or labelled else None


def _heads(row: Row) -> bool:
    """Whether the row has a heading such as `label` or `wavelength`."""
    words = (cell for cell in row.cells if not cell[:1].isdigit())
    return not _is_units(row) and any(
        heading(cell) in LABEL or AXIS.fullmatch(cell) for cell in words
    )


def _is_units(row: Row) -> bool:
    return all(_UNIT.fullmatch(cell) for cell in row.cells)


def _band_columns(cells: list[str]) -> dict[int, re.Match[str]]:
    """The columns named by the commonest prefix and a number, so that `session2` is no band."""
    matches = {n: match for n, cell in enumerate(cells) if (match := _BAND.fullmatch(cell))}
    if len(matches) < 2:
        return matches
    prefixes = Counter(match[1].lower() for match in matches.values()).most_common(1)
    return {n: match for n, match in matches.items() if match[1].lower() == prefixes[0][0]}


def _rising_nm(bands: dict[int, re.Match[str]]) -> bool:
    values = [float(re.split(r"\D", match[2])[0]) for match in islice(bands.values(), 5)]
    return len(values) > 1 and values[0] >= 100 and values == sorted(values)


def _in_rows(table: Table, header: Header) -> Dataset:
    row, columns = header.row, list(header.bands)
    label, group = find_column(row, LABEL), find_column(row, GROUP)
    others = [n for n in range(len(row.cells)) if n not in header.bands and n not in (label, group)]
    for n in others:
        unnamed = not row.cells[n] and n > columns[0] and header.has_numbers(n)
        if unnamed or row.cells[n][:1].isdigit():
            raise ValueError(f"column {n + 1} is headed {row.cells[n]!r}, which is no wavelength")
    body = read_body(table, row, columns)
    if label is None and len(others) == 1:
        cells = body.texts[others[0]]
        # A column that counts the rows is the index that pandas and R write.
        if len(set(cells)) < len(cells) or not "".join(cells).isdigit():
            label = others.pop()
            if row.cells[label] and row.cells[label] in cells:
                raise ValueError(f"line {row.line} is a sample: add a header such as label,400,410")
    numbers, first = [match[2] for match in header.bands.values()], header.bands[columns[0]]
    decimal, units = decimal_mark(numbers, table.delimiter), first[3] or first[1].replace("_", " ")
    wavelengths, notes = to_nm([number(cell, decimal) for cell in numbers], units)
    if label is not None:
        notes += (f"Each row is a sample, labelled by the column {row.cells[label]!r}.",)
    groups = body.names(group, "group")
    return Dataset(
        body.values.astype(np.float32),
        np.array(body.names(label, "label")),
        wavelengths,
        groups=np.array(groups) if any(groups) else None,
        notes=notes + left_out([row.cells[n] for n in others]),
    )


def _in_columns(table: Table, header: Header, axis: int) -> Dataset:
    row, units = header.row, header.row.cells[axis]
    if _is_units(header.below[0]):
        units += " " + header.below[0].cell(axis)
        row = row._replace(line=header.below[0].line)
    headings = {n: cell for n, cell in enumerate(row.cells) if cell}
    unread = {n for n, cell in headings.items() if _NOT_A_SAMPLE.fullmatch(cell)}
    columns = [n for n in headings if n not in unread and header.has_numbers(n)]
    # Instruments may give each spectrum its own column of wavelengths.
    axes = [axis, *(n for n in unread if n != axis and row.cells[n] == row.cells[axis])]
    body = read_body(table, row, [*axes, *columns], unread)
    _check_axes(body.values[:, : len(axes)], row.cells[axis])
    for n, cells in body.texts.items():
        if n not in unread and (n > axis or row.cell(n)) and any(map(NUMBER.fullmatch, cells)):
            raise ValueError(f"column {n + 1} holds numbers, but lacks a name or its first values")
    wavelengths, notes = to_nm(body.values[:, 0], units.replace("_", " "))
    spectra = body.values[:, len(axes) :].T
    if columns and columns[0] < axis and (np.diff(spectra[0]) == 1).all():
        spectra, columns = spectra[1:], columns[1:]  # it counts the rows
    if not columns:
        raise ValueError(f"it has no samples beside its column {row.cells[axis]!r}")
    names = _column_names(header, axis)
    labels = checked_names([names[n] for n in columns], [row.line] * len(columns), "label")
    read = {axis, *columns}
    notes += ("Each column is a sample, labelled by its heading.",)
    notes += left_out([cell for n, cell in enumerate(row.cells) if n not in read])
    return Dataset(
        np.ascontiguousarray(spectra, np.float32), np.array(labels), wavelengths, notes=notes
    )


def _check_axes(values: NDArray[np.float64], name: str) -> None:
    if (values != values[:, :1]).any():
        raise ValueError(f"its columns named {name!r} differ: the spectra need the same bands")
    if len(np.unique(values)) <= len(values) / 2:
        raise ValueError(
            f"its column {name!r} repeats itself, as if each row held one value: "
            "give each spectrum a row or a column of its own"
        )


def _column_names(header: Header, axis: int) -> list[str]:
    """The headings, or the row above them if it names each person once, over their repeats."""
    above, cells = header.above, header.row.cells
    named = above and above.cell(axis + 1) and len(above.cells) >= axis + 3
    if not (above and named and heading(above.cell(axis)) in ("", *LABEL)):
        # pandas and R turn a repeated heading, Ann, into Ann.1 and Ann.2.
        stems, known = [re.sub(r"(?<=.)\.\d+$", "", cell) for cell in cells], set(cells)
        pairs = zip(cells, stems, strict=True)
        return [stem if {stem, f"{stem}.1"} <= known else cell for cell, stem in pairs]
    names = [""]
    for column in range(len(header.row.cells)):
        names.append(above.cell(column) or names[-1])
    return names[1:]
