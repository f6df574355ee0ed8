"""TIFF: bands as pages, planes or samples, or else a photograph."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import fromstring

import numpy as np
from numpy.typing import NDArray

from hsface.io.cube import Cube
from hsface.io.errors import sides
from hsface.io.formats.axes import bands_first, end_by_count
from hsface.io.formats.photograph import read_photograph
from hsface.io.limits import check_complete, check_expansion
from hsface.io.options import Hints
from hsface.io.storage import allocate
from hsface.io.wavelengths import Wavelengths, from_names, to_nm

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPageSeries

SUFFIXES = (".tif", ".tiff", ".btf")
_GREY = 1  # the photometric tag's value for plain measurements
_MADE_GREY = "A colour TIFF was made grey; the band_axis option keeps its channels as bands."
_FULL_SCALE = {"uint8": 255, "uint16": 65535}


def read_tiff(path: Path, hints: Hints, colours_are_bands: bool = False) -> Cube:
    """The largest image or stack of the file, without its thumbnails."""
    with _opened(path) as file:
        stack = _largest(file)
        first, page = stack[0], stack[0].keyframe
        check_expansion((len(stack), *first.shape), first.dtype.itemsize, file.filehandle.size)
        check_expansion(page.chunks, first.dtype.itemsize, file.filehandle.size)
        told = hints.band_axis or (hints.wavelengths is not None and len(hints.wavelengths) > 1)
        given = hints.wavelengths is not None  # as they must be where the file's are wrong
        wavelengths, notes = (None, ()) if given else _wavelengths(file, stack)
        if _is_picture(stack) and not (told or colours_are_bands or wavelengths is not None):
            return replace(read_photograph(path), notes=(_MADE_GREY,) * (first.ndim > 2))
        data = _values(path, stack)
        if data.ndim == 3 and first.axes.startswith("YX") and len(stack) == 1:
            data = np.moveaxis(data, 2, 0)
        elif data.ndim != 3 or "Q" in first.axes:
            # Axes named Q are a bare array that was saved as it was.
            data, assumed = bands_first(data, hints, "first")
            notes += assumed
        elif wavelengths is None and "S" not in first.axes and _said_last(data.shape, hints):
            data = np.moveaxis(data, 2, 0)  # an H x W x bands array that was saved as H pages
        nodata = page.tags.valueof("GDAL_NODATA")
    ignore_value = None if nodata is None else float(nodata)
    full_scale = _FULL_SCALE.get(data.dtype.name) if len(data) == 1 else None
    return Cube(data, wavelengths, (), ignore_value, notes, full_scale)


def has_bands(path: Path) -> bool:
    with _opened(path) as file:
        stack = _largest(file)
        return not _is_picture(stack) and (len(stack) > 1 or stack[0].ndim > 2)


def is_picture(path: Path) -> bool:
    with _opened(path) as file:
        return _is_picture(_largest(file))


@contextmanager
def _opened(path: Path) -> Iterator["TiffFile"]:
    """tifffile logs lost pages and strips and carries on, which would give a wrong cube."""
    import tifffile

    faults, thread = [], threading.get_ident()

    def keep(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.thread == thread and record.levelno >= logging.ERROR and "TiffTag" not in message:
            faults.append(message.partition("> ")[2] or message)
        return record.thread != thread

    tifffile.logger().addFilter(keep)
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    finally:
        tifffile.logger().removeFilter(keep)
    if faults:
        raise ValueError(f"it is damaged ({faults[0]})")


def _largest(file: "TiffFile") -> list["TiffPageSeries"]:
    if not file.series:
        raise ValueError("it is damaged, and holds no image")
    shape = max(file.series, key=lambda series: series.size).shape
    stack = [series for series in file.series if series.shape == shape]
    if len(stack) > 1 and len(shape) > 2:
        raise ValueError(f"it holds {len(stack)} images of {sides(shape)}, not one cube")
    if len({series.dtype for series in stack}) > 1:
        raise ValueError("its pages hold different types of number")
    return stack


def _is_picture(stack: list["TiffPageSeries"]) -> bool:
    """Whether it is one image with colours, transparency or a rotation, which Pillow undoes."""
    series, page = stack[0], stack[0].keyframe
    if len(stack) > 1 or series.axes not in ("YX", "YXS") or page.samplesperpixel > 4:
        return False
    if series.ndim == 2:
        return bool(page.photometric != _GREY or page.tags.valueof("Orientation", 1) != 1)
    if series.kind == "shaped" and series.dtype.itemsize > 1:
        return False  # tifffile marks any array of 3 or 4 bands as RGB
    coloured = page.photometric != _GREY or (series.shape[2] == 2 and any(page.extrasamples))
    return bool(coloured and series.dtype.kind == "u" and all(page.extrasamples))


def _values(path: Path, stack: list["TiffPageSeries"]) -> NDArray[Any]:
    first = stack[0]
    if len(stack) == 1 and first.dataoffset is not None and first.keyframe.is_memmappable:
        check_complete(first.dataoffset + first.nbytes, path.stat().st_size)
        dtype = first.dtype.newbyteorder(first.keyframe.parent.byteorder)
        return np.memmap(str(path), dtype, "r", first.dataoffset, first.shape)
    data = allocate((len(stack), *first.shape), first.dtype)
    for series, slot in zip(stack, data, strict=True):
        series.asarray(out=slot)
    return data if len(stack) > 1 else data[0]


def _said_last(shape: tuple[int, ...], hints: Hints) -> bool:
    return (hints.band_axis or end_by_count(shape, hints)) == "last"


def _wavelengths(
    file: "TiffFile", stack: list["TiffPageSeries"]
) -> tuple[Wavelengths | None, tuple[str, ...]]:
    first, page = stack[0], stack[0].keyframe
    bands = len(stack) * first.size // (page.imagelength * page.imagewidth)
    if file.ome_metadata:
        return _ome_wavelengths(file.ome_metadata, bands)
    if file.is_imagej and len(labels := (file.imagej_metadata or {}).get("Labels", [])) == bands:
        return from_names(labels), ()
    xml = page.tags.valueof("GDAL_METADATA")
    return _gdal_wavelengths(xml) if xml else (None, ())


def _ome_wavelengths(xml: str, bands: int) -> tuple[Wavelengths | None, tuple[str, ...]]:
    images = (part.findall("{*}Channel") for part in fromstring(xml).iterfind(".//{*}Pixels"))
    channels = next((channels for channels in images if len(channels) == bands), [])
    # Where the light is tuned and not the camera, only the excitation differs.
    for key in ("EmissionWavelength", "ExcitationWavelength"):
        values = [float(channel.attrib[key]) for channel in channels if channel.get(key)]
        units = {channel.get(key + "Unit", "nm") for channel in channels}
        if len(set(values)) == bands and len(units) == 1:
            return to_nm(values, units.pop())
    return from_names([channel.get("Name", "") for channel in channels]), ()


def _gdal_wavelengths(xml: str) -> tuple[Wavelengths | None, tuple[str, ...]]:
    items: dict[str, list[str]] = {}
    for item in sorted(fromstring(xml), key=lambda item: int(item.get("sample", 0))):
        if "sample" in item.attrib or item.get("name", "").lower() == "wavelength_units":
            items.setdefault(item.get("name", "").lower(), []).append(item.text or "")
    if "wavelength" in items:
        units = items.get("wavelength_units", [""])[0]
        return to_nm([float(text) for text in items["wavelength"]], units)
    if "central_wavelength_um" in items:
        return to_nm([float(text) for text in items["central_wavelength_um"]], "um")
    return from_names(items.get("description", [])), ()
