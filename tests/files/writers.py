"""Cubes written in each format, without the code under test."""

import h5py
import numpy as np
import scipy.io
import tifffile
from PIL import Image

CUBE = np.random.default_rng(0).integers(1, 60000, (5, 12, 9), dtype=np.uint16)
LAST = np.moveaxis(CUBE, 0, 2)
NM = np.array([450.0, 500.5, 550.0, 600.0, 650.0])
ENVI_TYPES = {"u1": 1, "i2": 2, "i4": 3, "f4": 4, "f8": 5, "u2": 12, "u4": 13, "i8": 14, "u8": 15}
_AXES = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}


def envi(path, cube=CUBE, interleave="bsq", order=0, offset=0, suffix=".raw", **fields):
    """Keys have _ for a space. Lists get braces, and None leaves a key out."""
    bands, lines, samples = cube.shape
    header = {"samples": samples, "lines": lines, "bands": bands, "header_offset": offset}
    header |= {"data_type": ENVI_TYPES[cube.dtype.str[1:]], "interleave": interleave}
    header |= {"byte_order": order} | fields
    text = "ENVI\n"
    for key, value in header.items():
        if isinstance(value, list | np.ndarray):
            value = "{\n " + ",\n ".join(map(str, value)) + "}"
        text += "" if value is None else f"{key.replace('_', ' ')} = {value}\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    stored = cube.transpose(_AXES[interleave.lower()]).astype(cube.dtype.newbyteorder("<>"[order]))
    path.with_suffix(suffix).write_bytes(b"\x07" * offset + stored.tobytes())
    return path


def mat_5(path, compressed=False, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(path, arrays, do_compression=compressed)
    return path


def mat_73(path, compressed=False, **arrays):
    """As MATLAB's -v7.3 does: HDF5 behind a block of text, with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in arrays.items():
            _store(file, name, value, "gzip" if compressed else None)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def _store(group, name, value, compression):
    """A dict as a struct, an array of objects as a cell, and text as a matrix of characters."""
    array = np.atleast_2d(value)
    kind = {"float32": "single", "float64": "double"}.get(array.dtype.name, array.dtype.name)
    if isinstance(value, dict):
        item, kind = group.create_group(name), "struct"
        for key, field in value.items():
            _store(item, key, field, compression)
    else:
        if array.dtype == object:
            cells = group.file.require_group("#refs#")
            links = [_store(cells, str(len(cells)), cell, None).ref for cell in array.flat]
            array, kind = np.array([links], h5py.ref_dtype), "cell"
        elif array.dtype.kind == "U":
            rows = np.strings.ljust(array.ravel(), array.itemsize // 4)
            array, kind = np.array([[*map(ord, row)] for row in rows], np.uint16), "char"
        item = group.create_dataset(name, data=array.T, compression=compression)
    item.attrs["MATLAB_class"] = np.bytes_(kind)
    return item


def tiff(path, cube=CUBE, planes="pages", **options):
    options = {"photometric": "minisblack", "metadata": None} | options
    if planes == "pages" or len(cube) == 1:
        with tifffile.TiffWriter(path, byteorder=options.pop("byteorder", None)) as file:
            for band in cube:
                file.write(band, **options)
    else:
        stored = np.moveaxis(cube, 0, 2) if planes == "contig" else cube
        tifffile.imwrite(path, stored, planarconfig=planes, **options)
    return path


def band_folder(path, cube=CUBE, names=None):
    path.mkdir(parents=True, exist_ok=True)
    for name, band in zip(
        names or [f"band_{n + 1}.png" for n in range(len(cube))], cube, strict=True
    ):
        Image.fromarray(band).save(path / name)
    return path


def picture(path, image=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((CUBE[0] >> 8).astype(np.uint8) if image is None else image).save(path)
    return path
