"""Wavelengths in nm, from a file's numbers, from names or from an option."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsface.io.errors import Reading
from hsface.io.limits import MAX_BANDS
from hsface.io.text import NUMBER, Row, Table, check_width, decimal_mark, number

Wavelengths = NDArray[np.float64]
_UNITS = (
    (re.compile(r"\b(nm|nanomet\w+)\b"), 1.0),
    (re.compile(r"\b([uµμ]m|micromet\w+|microns?)\b"), 1e3),
    (re.compile(r"\b(mm|millimet\w+)\b"), 1e6),
    (re.compile(r"\b(m|met(er|re)s?)\b"), 1e9),
    (re.compile(r"\b(angstroms?|å)\b"), 0.1),
)
_WAVENUMBER = re.compile(r"wavenumber|cm\^?-1|1/cm")
AXIS = re.compile(
    r"(wave[ _]?(lengths?|numbers?)?|lambda|λ|wl|wvl|[nuµμ]m|(?P<band>bands?)"
    r"|wellenl(ä|ae)nge|longueur d.onde|longitud de onda|lunghezza d.onda)(?![a-z\d])\D*(-1.?)?",
    re.IGNORECASE,
)
# In lower case. Nanometres have three digits or more, so shot1.450nm is not 1.45 nm.
IN_NAME = re.compile(
    r"(?<!\d)(?<!\d,)(?:(?P<nm>\d{3,}(?:[.,]\d+)?)[ _]?(?:nm|nanomet[a-z]+)"
    r"|(?P<um>\d+(?:[.,]\d+)?)[ _]?(?:[uµμ]m|micromet[a-z]+))(?![a-z])"
)


def to_nm(values: ArrayLike, units: str = "") -> tuple[Wavelengths | None, tuple[str, ...]]:
    """The wavelengths, or None if these are band numbers, and a note if units were assumed.

    `units` is any text that may name them, such as "Wavelength (µm)".
    """
    array, units = np.asarray(values, np.float64).ravel(), units.lower()
    if "index" in units:
        return None, ()
    scale = next((nm for word, nm in _UNITS if word.search(units)), None)
    low, high = float(array.min()), float(array.max())
    notes: tuple[str, ...] = ()
    if scale and not (high * scale >= 100 and low * scale < 1e5):
        scale, notes = None, ("The stated units do not fit the wavelengths, and were ignored.",)
    if scale is None and low < 100 and (array == array.round()).all():
        return None, ("Bands are numbered, and have no wavelengths.",)
    if not 0 < low <= high < math.inf:
        raise ValueError("wavelengths must be positive numbers")
    if _WAVENUMBER.search(units):
        return 1e7 / array, ()
    if scale is None and high < 100:
        return (array * 1e3).round(4), (*notes, "Wavelengths below 100 were taken as micrometres.")
    return (array if scale in (None, 1) else (array * scale).round(4)), notes


def from_names(names: Sequence[str]) -> Wavelengths | None:
    """The wavelengths in names such as `face_450nm`, if each has its own."""
    found = []
    for name in names:
        if not (match := IN_NAME.search(name.lower())):
            return None
        found.append(
            float((match["nm"] or match["um"]).replace(",", ".")) * (1 if match["nm"] else 1e3)
        )
    return np.round(found, 4) if found and len(set(found)) == len(found) else None


def wavelength_column(row: Row) -> int | None:
    """The column headed `wavelength` or the like, or failing that, `band`."""
    matches = {n: match for n, cell in enumerate(row.cells) if (match := AXIS.fullmatch(cell))}
    return min(matches, key=lambda n: bool(matches[n]["band"]), default=None)


def from_option(option: ArrayLike | os.PathLike[str]) -> Wavelengths:
    """Numbers, text such as "450,550" or "400:720:10", or a file that lists them."""
    units = ""
    if isinstance(option, str | os.PathLike):
        if os.path.isfile(path := Path(option).expanduser()):
            with Reading(path):
                option, units = _from_file(path)
        else:
            option = _from_text(str(option))
    values = np.asarray(option, np.float64).ravel()
    if not values.size or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError("the wavelengths option needs positive numbers, in nm")
    nm, _ = to_nm(values, units)
    return values if nm is None else nm


def same(first: Wavelengths | None, second: Wavelengths | None) -> bool:
    """Whether two lists agree, band by band, to half a nm or a quarter of their spacing."""
    if first is None or second is None or first.shape != second.shape:
        return first is second
    if first.tobytes() == second.tobytes():
        return True
    worst = np.abs(first - second).max()
    return bool(worst <= min(0.5, np.median(np.abs(np.diff(first, append=0))) / 4))


def _from_text(text: str) -> ArrayLike:
    bare = re.sub(r"nm|[\[\]{}()]", "", text.lower()).strip(" ,;")
    try:
        if ":" not in bare:
            if ";" in bare:
                bare = bare.replace(",", ".")
            return [float(part) for part in re.split(r"[,;\s]+", bare)]
        first, last, step = map(float, bare.split(":"))
        steps = (last - first) / step
        if 0 <= steps < MAX_BANDS and abs(steps - round(steps)) < 1e-6:
            return np.linspace(first, last, round(steps) + 1)
    except (ValueError, ZeroDivisionError):
        pass
    raise ValueError(
        f"the wavelengths option, {text!r}, is not a file, a list such as 450,550,650, "
        "or FIRST:LAST:STEP in whole steps such as 400:720:10"
    )


def _from_file(path: Path) -> tuple[ArrayLike, str]:
    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r"), ""
    table = Table(path)
    rows = list(table.rows())
    start = next((n for n, row in enumerate(rows) if NUMBER.fullmatch(row.cells[0])), 0)
    title = ""
    if headers := [row for row in rows[: start + 1] if wavelength_column(row) is not None]:
        header, column = headers[-1], wavelength_column(headers[-1]) or 0
        title, body = header.cells[column], rows[rows.index(header) + 1 :]
        for row in body if len(body) > 1 else ():
            check_width(row, header)
        across = body[0].cells if body else header.cells[1:]
        cells = [row.cell(column) for row in body] if len(body) > 1 else across
    elif len(rows) == start + 1 or all(len(row.cells) == 1 for row in rows[start:]):
        cells = [cell for row in rows[start:] for cell in row.cells]
    else:
        raise ValueError("it needs one row or one column of numbers, or a column named wavelength")
    decimal = decimal_mark(cells, table.delimiter)
    return [number(cell, decimal) for cell in cells], title
