"""Text files, the tables in them, and numbers as people write them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_HEAD_ROWS = 200  # a header is looked for this far down
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?")
    for mark, other in (".,", ",.")
}
NUMBER = re.compile(r"[-+\u2212]?[\d.,][\d.,' \u2019]*(e[-+]?\d+)? ?%?", re.IGNORECASE)
_SPELLING = str.maketrans({"\N{MINUS SIGN}": "-", " ": None, "'": None, "\u2019": None, "_": "?"})


class Row(NamedTuple):
    line: int  # the row's last line, counted from 1
    cells: list[str]  # stripped, without the empty ones at the end

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark."""
    from bs4.dammit import UnicodeDammit

    # Statistical detectors take short UTF-8 files for Windows ones; this tries them in order.
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])
    return decoded.unicode_markup or ""


class Table:
    """The rows of a delimited text file."""

    def __init__(self, path: Path) -> None:
        self.lines = read_text(path).splitlines(keepends=True)
        # Decimal commas split rows evenly too, so the comma comes late, and loses a tie.
        self.delimiter = max("\t;|,", key=self._even_rows)
        if not self._even_rows(self.delimiter):
            self.delimiter = " "

    def rows(self, after: int = 0) -> Iterator[Row]:
        """The rows below line `after` that hold something."""
        lines = islice(self.lines, after, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        for raw in reader:
            cells = [tidy(cell) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(after + reader.line_num, cells)

    def head(self) -> Iterator[Row]:
        return islice(self.rows(), _HEAD_ROWS)

    def _even_rows(self, delimiter: str) -> int:
        """How many rows near the ends have the commonest number of cells, if that is above 1."""
        sample = self.lines[:10] + self.lines[10:][-10:]
        widths = Counter(re.sub('"[^"]*"', "", line).count(delimiter) for line in sample)
        return max((count for width, count in widths.items() if width), default=0)


def tidy(text: str) -> str:
    """Without the differences that nobody can see."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", text))
        text = re.sub("[\xa0\u202f\u2009]", " ", text)
    return text.strip()


def check_width(row: Row, header: Row) -> None:
    if len(row.cells) > len(header.cells):
        raise ValueError(
            f"line {row.line} has {len(row.cells)} cells, and the header {len(header.cells)}: "
            "a cell that holds the separator needs quotes"
        )


def heading(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.casefold())


def find_column(header: Row, names: Sequence[str]) -> int | None:
    """The column with the earliest of `names`, whatever its case, spaces and punctuation."""
    keys = [heading(cell) for cell in header.cells]
    for name in names:
        if keys.count(name) > 1:
            raise ValueError(f"line {header.line} has two columns named {name}")
        if name in keys:
            return keys.index(name)
    return None


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """The point or the comma, whichever these numbers use. Raises ValueError if they don't tell."""
    unsure, whole = None, False
    for cell in cells:
        if "," in cell or "." in cell:
            mark = max(",.", key=cell.rfind)
            if not _GROUPED[mark].fullmatch(cell):
                return mark
            if mark == ("." if delimiter == ";" else ","):
                unsure = cell
        whole |= cell.isdigit() and cell != "0"
    if unsure and "," not in unsure and whole:
        raise ValueError(
            f"the point in {unsure} may mark decimals or thousands: "
            "save the numbers without thousands separators, and with commas between the cells"
        )
    if unsure and "," in unsure:
        raise ValueError(
            f"the comma in {unsure} may mark decimals or thousands: "
            "save the numbers with decimal points and no thousands separators"
        )
    return "," if delimiter == ";" and not unsure else "."


def number(cell: str, decimal: str = ".") -> float:
    """The value of 1234.5, 1 234,5 or 12%. Raises ValueError for anything else."""
    text, thousands = cell.translate(_SPELLING), "," if decimal == "." else "."
    scale = 100 if text.endswith("%") else 1
    text = text.removesuffix("%")
    if thousands in text:
        if not _GROUPED[thousands].fullmatch(text):
            raise ValueError(f"{cell!r} is not a number with the decimal mark {decimal!r}")
        text = text.replace(thousands, "")
    try:
        return float(text.replace(decimal, ".")) / scale
    except ValueError:
        raise ValueError(f"{cell!r} is not a number" if cell else "a value is missing") from None
