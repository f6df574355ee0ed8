"""A table of spectra, with the samples in rows or in columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface.io.dataset import Dataset
from hsface.io.layouts.columns import GROUP, LABEL, check_width, checked_names
from hsface.io.text import Row, Table, decimal_mark, find_column, number, tidy
from hsface.io.wavelengths import to_nm

_AXIS = re.compile(
    r"(wave[ _]?(lengths?|numbers?)|lambda|λ|wl|wvl|[nuµμ]m|bands?)(?![a-z\d])\D*(-1\)?)?"
)
_BAND = re.compile(r"([^\W\d]*[ _.-]?)(\d+(?:[.,]\d+)*(?:e[-+]?\d+)?)[ _]?[(\[]?([nuµμ]m)?[)\]]?")
_SUMMARY = re.compile(r"average|avg|mean|median|std|stdev|sd", re.IGNORECASE)
_NUMBER = re.compile(r"[-+\u2212]?[\d.,][\d.,' ]*(e[-+]?\d+)?%?", re.IGNORECASE)
_LARGEST = float(np.finfo(np.float32).max)


class Texts(NamedTuple):
    """The cells of the columns that hold no spectra."""

    lines: Sequence[int]
    columns: dict[int, list[str]]

    def names(self, column: int | None, what: str) -> list[str]:
        cells = [""] * len(self.lines) if column is None else self.columns[column]
        return checked_names(cells, self.lines, what)


class Header(NamedTuple):
    row: Row
    above: Row | None
    axis: int | None  # the column of wavelengths, if samples are in columns
    bands: dict[int, re.Match[str]]  # by column, if samples are in rows

    @property
    def in_nm(self) -> bool:
        return self.axis is not None or _rising_nm(self.bands)


def spectra_header(table: Table) -> Header | None:
    """The first row that names the bands or their column, and has numbers below it."""
    above = None
    for row, below in pairwise(table.head()):
        cells = [cell.casefold() for cell in row.cells]
        axis = next((n for n, cell in enumerate(cells[:3]) if _AXIS.fullmatch(cell)), None)
        bands = _band_columns(cells)
        # Under `wavelength,400,410`, a small whole number is a label.
        labelled = _rising_nm(bands) and re.fullmatch(r"\d\d?", below.cell(axis))
        if _NUMBER.fullmatch(below.cell(axis)) and axis != len(cells) - 1 and not labelled:
            return Header(row, above, axis, {})
        if len(bands) > 1 and any(_NUMBER.fullmatch(below.cell(column)) for column in bands):
            named = any(match[1] or match[3] for match in bands.values())
            if named or _rising_nm(bands) or find_column(row, LABEL) is not None:
                return Header(row, above, None, bands)
        above = row
    return None


def read_spectra(table: Table, header: Header) -> Dataset:
    if header.axis is None:
        return _in_rows(table, header)
    return _in_columns(table, header, header.axis)


def _band_columns(cells: list[str]) -> dict[int, re.Match[str]]:
    """The columns named by the commonest prefix and a number, so that `session2` is no band."""
    matches = {n: match for n, cell in enumerate(cells) if (match := _BAND.fullmatch(cell))}
    prefixes = Counter(match[1] for match in matches.values()).most_common(1)
    return {n: match for n, match in matches.items() if match[1] == prefixes[0][0]}


def _rising_nm(bands: dict[int, re.Match[str]]) -> bool:
    values = [float(re.split("[.,]", match[2])[0]) for match in bands.values()]
    return len(values) > 1 and values[0] >= 100 and values == sorted(values)


def _in_rows(table: Table, header: Header) -> Dataset:
    row, columns = header.row, list(header.bands)
    values, texts = _body(table, row, columns)
    label, group = find_column(row, LABEL), find_column(row, GROUP)
    others = [n for n in range(len(row.cells)) if n not in header.bands and n != group]
    # An unnamed column that counts the rows is the index that pandas and R write.
    if label is None and len(others) == 1:
        counts = texts.columns[others[0]]
        label = None if len(set(counts)) == len(counts) and "".join(counts).isdigit() else others[0]
    cells = [match[2] for match in header.bands.values()]
    decimal, first = decimal_mark(cells, table.delimiter), header.bands[columns[0]]
    units = first[3] or first[1].replace("_", " ")
    wavelengths, notes = to_nm([number(cell, decimal) for cell in cells], units)
    groups = texts.names(group, "group")
    if label is not None:
        notes += (f"Each row is a sample, labelled by the column {row.cells[label]!r}.",)
    return Dataset(
        values.astype(np.float32),
        np.array(texts.names(label, "label")),
        wavelengths,
        groups=np.array(groups) if any(groups) else None,
        notes=notes,
    )


def _in_columns(table: Table, header: Header, axis: int) -> Dataset:
    row, above = header.row, header.above
    named = range(axis + 1, len(row.cells))
    columns = [n for n in named if row.cells[n] and not _SUMMARY.fullmatch(row.cells[n])]
    if not columns:
        raise ValueError(f"line {row.line} names no samples")
    summaries = [n for n in named if _SUMMARY.fullmatch(row.cells[n])]
    values, texts = _body(table, row, [axis, *columns], unread=summaries)
    for n in named:
        if not row.cells[n] and any(texts.columns[n]):
            raise ValueError(f"column {n + 1} has values, but no name on line {row.line}")
    wavelengths, notes = to_nm(values[:, 0], row.cells[axis].replace("_", " "))
    names = row.cells
    # Two header rows: each person's name once, above that person's repeats.
    if above and above.cell(axis + 1) and len(above.cells) > axis + 2 and not above.cell(axis):
        names = list(accumulate(map(above.cell, range(len(names))), lambda last, new: new or last))
    notes += ("Each column is a sample, labelled by its heading.",)
    if summaries:
        notes += (f"{len(summaries)} columns of averages or spreads were dropped.",)
    labels = checked_names([names[n] for n in columns], [row.line] * len(columns), "label")
    spectra = np.ascontiguousarray(values[:, 1:].T, np.float32)
    return Dataset(spectra, np.array(labels), wavelengths, notes=notes)


def _body(
    table: Table, header: Row, columns: list[int], unread: list[int] | None = None
) -> tuple[NDArray[np.float64], Texts]:
    """The numbers in `columns` below the header, and the other cells."""
    try:
        return _plain_body(table, header, columns, unread or [])
    except ValueError:
        pass  # read cell by cell, which accepts more and can name the line
    rows = [row for row in table.rows(header.line) if row.cells != header.cells]
    decimal = decimal_mark(
        [cell for row in rows for n in columns if _NUMBER.fullmatch(cell := row.cell(n))],
        table.delimiter,
    )
    values = np.empty((len(rows), len(columns)))
    for row, slot in zip(rows, values, strict=True):
        check_width(row, header)
        for place, column in enumerate(columns):
            try:
                slot[place] = value = number(row.cell(column), decimal)
                if not abs(value) <= _LARGEST:
                    raise ValueError(f"{row.cell(column)!r} is not a finite number")
            except ValueError as error:
                where = f"line {row.line}, column {column + 1} ({header.cells[column]})"
                raise ValueError(f"on {where}, {error}") from error
    others = set(range(len(header.cells))) - set(columns)
    texts = {n: [row.cell(n) for row in rows] for n in others}
    return values, Texts([row.line for row in rows], texts)


def _plain_body(
    table: Table, header: Row, columns: list[int], unread: list[int]
) -> tuple[NDArray[np.float64], Texts]:
    """`_body` at NumPy's speed. Raises ValueError unless lines are full rows of plain numbers."""
    lines = table.lines[header.line :]
    width = lines[0].count(table.delimiter) + 1
    others = sorted(set(range(width)) - set(columns) - set(unread))
    texts: dict[int, list[str]] = {n: [] for n in others}
    keepers = {n: lambda cell, kept=kept: kept.append(tidy(cell)) or 0 for n, kept in texts.items()}
    values = np.loadtxt(
        lines, delimiter=table.delimiter, comments=None, quotechar='"', converters=keepers, ndmin=2
    )
    if values.shape != (len(lines), width) or width < len(header.cells):
        raise ValueError("rows are not lines")
    values = values[:, columns]
    spare = any(any(texts[n]) for n in others if n >= len(header.cells))
    repeated = any(header.cell(n) in texts[n] for n in others if header.cell(n))
    if spare or repeated or not (np.abs(values) <= _LARGEST).all():
        raise ValueError("some cell needs a closer look")
    return values, Texts(range(header.line + 1, len(table.lines) + 1), texts)
