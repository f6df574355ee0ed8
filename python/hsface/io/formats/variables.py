"""The named arrays of a MAT, NPZ or NPY file: listed first, and each read only when asked for."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface.io.formats.mat_tags import complex_variables
from hsface.io.limits import check_expansion
from hsface.io.storage import allocate

SUFFIXES = (".mat", ".npy", ".npz")
_MAT_CLASSES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
_READ_BYTES = 2**18


class Variable(NamedTuple):
    shape: tuple[int, ...]  # as MATLAB or NumPy would show it
    kind: str  # "numbers", "text", or what else it is
    load: Callable[[], NDArray[Any]]


Variables = dict[str, Variable]


def open_variables(path: Path) -> AbstractContextManager[Variables]:
    if path.suffix.lower() != ".mat":
        return _npz(path) if path.suffix.lower() == ".npz" else _npy(path)
    with open(path, "rb") as file:
        is_hdf5 = file.read(516)[512:] == b"\x89HDF"
    return _mat_73(path) if is_hdf5 else _mat_5(path)


@contextmanager
def _npy(path: Path) -> Iterator[Variables]:
    with open(path, "rb") as file:
        shape, fortran, dtype = _npy_header(file, path.stat().st_size)
        offset = file.tell()
    load = partial(np.memmap, str(path), dtype, "r", offset, shape, "F" if fortran else "C")
    yield {"array": Variable(shape, _kind(dtype), load)}


@contextmanager
def _npz(path: Path) -> Iterator[Variables]:
    def load(member: zipfile.ZipInfo) -> NDArray[Any]:
        with archive.open(member) as file:
            shape, fortran, dtype = _npy_header(file, member.file_size)
            check_expansion(shape, dtype.itemsize, path.stat().st_size)
            # np.load would hold all of it in memory.
            flat = allocate((math.prod(shape),), dtype)
            target = flat.view(np.uint8).data
            for start in range(0, len(target), _READ_BYTES):
                part = target[start : start + _READ_BYTES]
                part[:] = file.read(len(part))
        return flat.reshape(shape, order="F" if fortran else "C")

    with zipfile.ZipFile(path) as archive:
        variables = {}
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                # zipfile expands the other methods without a bound.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("it is not compressed as NumPy does it, with deflate")
                with archive.open(member) as file:
                    shape, _, dtype = _npy_header(file, member.file_size)
                variable = Variable(shape, _kind(dtype), partial(load, member))
                variables[member.filename.removesuffix(".npy")] = variable
        yield variables


def _npy_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    # Later versions differ only in allowing huge or non-Latin lists of fields.
    if np.lib.format.read_magic(file) != (1, 0):
        raise ValueError("it does not hold plain arrays of numbers or text")
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
    needed = file.tell() + math.prod(shape) * dtype.itemsize
    if size < needed and not dtype.hasobject:
        raise ValueError(f"it is cut off: it describes {needed:,} bytes, but has {size:,}")
    return shape, fortran, dtype


def _kind(dtype: np.dtype[Any]) -> str:
    return "numbers" if dtype.kind in "biuf" else "text" if dtype.kind in "SU" else dtype.name


@contextmanager
def _mat_5(path: Path) -> Iterator[Variables]:
    from scipy.io import loadmat, whosmat

    def load(name: str, shape: tuple[int, ...], kind: str) -> NDArray[Any]:
        check_expansion(shape, np.dtype(_MAT_CLASSES.get(kind, "U1")).itemsize, path.stat().st_size)
        array: NDArray[Any] = loadmat(file, variable_names=[name])[name]
        return array

    with open(path, "rb") as file:
        unread = dict.fromkeys(complex_variables(file, path.stat().st_size), "complex")
        yield {
            name: Variable(
                shape, unread.get(name, _mat_kind(kind)), partial(load, name, shape, kind)
            )
            for name, shape, kind in whosmat(file)
        }


def _mat_kind(name: str) -> str:
    return "numbers" if name in _MAT_CLASSES else "text" if name == "char" else name


@contextmanager
def _mat_73(path: Path) -> Iterator[Variables]:
    import h5py

    def load(item: Any) -> NDArray[Any]:
        if item.external or item.is_virtual:
            raise ValueError("its values lie in other files")
        for shape in (item.shape, item.chunks or ()):
            check_expansion(shape, item.dtype.itemsize, path.stat().st_size)
        # HDF5 holds MATLAB's axes in reverse.
        if (offset := item.id.get_offset()) is not None and item.id.get_storage_size():
            return np.memmap(str(path), item.dtype, "r", offset, item.shape).T
        array = allocate(item.shape, item.dtype)
        item.read_direct(array)
        return array.T

    with h5py.File(path, "r", locking=False) as file:
        variables = {}
        for name in file:
            if name[0] != "#" and isinstance(file.get(name, getlink=True), h5py.HardLink):
                item = file[name]
                kind = np.bytes_(item.attrs.get("MATLAB_class", "double")).decode()
                if not isinstance(item, h5py.Dataset):
                    variables[name] = Variable((1, 1), "struct", partial(load, item))
                elif not item.attrs.get("MATLAB_empty"):
                    kind = _kind(item.dtype) if kind in _MAT_CLASSES else kind
                    variables[name] = Variable(item.shape[::-1], kind, partial(load, item))
        yield variables
