"""The numbers below the header of a table, and the text beside them."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface.io.layouts.columns import checked_names
from hsface.io.text import NUMBER, Row, Table, check_width, decimal_mark, number, tidy

_LARGEST = float(np.finfo(np.float32).max)


class Body(NamedTuple):
    values: NDArray[np.float64]  # (rows, the columns asked for)
    lines: Sequence[int]
    texts: dict[int, list[str]]  # the cells of the other columns

    def names(self, column: int | None, what: str) -> list[str]:
        cells = [""] * len(self.lines) if column is None else self.texts[column]
        return checked_names(cells, self.lines, what)


def read_body(table: Table, header: Row, columns: list[int], unread: Iterable[int] = ()) -> Body:
    """Raises ValueError, naming line and column, unless `columns` hold finite numbers."""
    try:
        return _plain_body(table, header, columns, unread)
    except ValueError:
        return _written_body(table, header, columns)


def _plain_body(table: Table, header: Row, columns: list[int], unread: Iterable[int]) -> Body:
    """At NumPy's speed. Raises ValueError unless the lines are full rows of plain numbers."""
    blank, below = table.delimiter + " \r\n", range(header.line + 1, len(table.lines) + 1)
    numbers = [n for n in below if table.lines[n - 1].strip(blank)]
    lines, swap = [table.lines[n - 1] for n in numbers], {}
    marks = {",": "", ";": ",."}.get(table.delimiter, ",")  # those that may need a closer look
    marked = any(mark in line for mark in marks for line in lines)
    if marked and _decimal(table, table.rows(header.line), columns) == ",":
        swap = str.maketrans(",.", ".,")  # and back again in the text cells
        lines = [line.translate(swap) for line in lines]
    width = lines[0].count(table.delimiter) + 1
    texts: dict[int, list[str]] = {n: [] for n in set(range(width)).difference(columns, unread)}

    def keep(cells: list[str], cell: str) -> float:
        cells.append(tidy(cell.translate(swap)))
        return 0

    keepers: dict[Any, Any] = {n: partial(keep, cells) for n, cells in texts.items()}
    values = np.loadtxt(
        lines, delimiter=table.delimiter, comments=None, quotechar='"', converters=keepers, ndmin=2
    )
    if values.shape != (len(lines), width) or width < len(header.cells):
        raise ValueError("rows are not lines")
    spare = any(any(cells) for n, cells in texts.items() if n >= len(header.cells))
    repeated = any(header.cell(n) in cells for n, cells in texts.items() if header.cell(n))
    if spare or repeated or not -_LARGEST <= values.min() <= values.max() <= _LARGEST:
        raise ValueError("some cell needs a closer look")
    together = columns == list(range(columns[0], columns[-1] + 1))
    values = values[:, columns[0] : columns[-1] + 1] if together else values.take(columns, axis=1)
    return Body(values, numbers, texts)


def _decimal(table: Table, rows: Iterable[Row], columns: list[int]) -> str:
    cells = (cell for row in rows for n in columns if NUMBER.fullmatch(cell := row.cell(n)))
    return decimal_mark(cells, table.delimiter)


def _written_body(table: Table, header: Row, columns: list[int]) -> Body:
    """Cell by cell, which takes thousands separators and the like, and can name a bad cell."""
    rows = [row for row in table.rows(header.line) if row.cells != header.cells]
    decimal = _decimal(table, rows, columns)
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
    others = set(range(len(header.cells))).difference(columns)
    texts = {n: [row.cell(n) for row in rows] for n in others}
    return Body(values, [row.line for row in rows], texts)
