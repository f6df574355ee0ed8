"""The named arrays of a MAT, NPZ or NPY file: listed first, and each read only when asked for."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface.io.formats.mat_tags import check_nested, stored_variables
from hsface.io.limits import check_complete, check_expansion
from hsface.io.storage import allocate

SUFFIXES = (".mat", ".npy", ".npz")
_MAT_NUMBERS = re.compile(r"double|single|logical|u?int\d+")
_READ_BYTES = 2**18
_CELL_BYTES = 8  # each cell of MAT v7.3 is an array of its own, which takes far more


class Variable(NamedTuple):
    shape: tuple[int, ...]  # as MATLAB or NumPy would show it
    kind: str  # "numbers", "text", or what else it is
    load: Callable[[], NDArray[Any]]
    fields: Callable[[], "Variables"] = dict  # of a MATLAB struct


Variables = dict[str, Variable]


def short_name(name: str) -> str:
    """`cube`, for the field `scan.Cube`."""
    return name.rpartition(".")[2].lower()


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
    if not dtype.hasobject:
        check_complete(file.tell() + math.prod(shape) * dtype.itemsize, size)
    return shape, fortran, dtype


def _kind(dtype: np.dtype[Any]) -> str:
    return "numbers" if dtype.kind in "biuf" else "text" if dtype.kind in "SU" else dtype.name


@contextmanager
def _mat_5(path: Path) -> Iterator[Variables]:
    from scipy.io import loadmat

    def load(name: str) -> Any:
        check_expansion(stored[name].shape, stored[name].itemsize, size)
        if stored[name].kind in ("cell", "struct"):
            check_nested(file, stored[name], size)
        return loadmat(file, variable_names=[name])[name]

    def fields(name: str) -> Variables:
        one_struct = stored[name].kind == "struct" and stored[name].shape == (1, 1)
        return _loaded(load(name)).fields() if one_struct else {}

    with open(path, "rb") as file:
        stored = stored_variables(file, size := path.stat().st_size)
        yield _with_fields(
            {
                name: Variable(found.shape, found.kind, partial(load, name), partial(fields, name))
                for name, found in stored.items()
            }
        )


def _loaded(value: Any) -> Variable:
    """A value that SciPy has read."""
    array = np.asarray(value)
    if array.dtype.names and array.size == 1:
        fields = {name: _loaded(array[name].item()) for name in array.dtype.names}
        return Variable((1, 1), "struct", lambda: array, lambda: fields)
    kind = (
        "struct" if array.dtype.names else "cell" if array.dtype == object else _kind(array.dtype)
    )
    return Variable(array.shape, kind, lambda: array)


def _with_fields(variables: Variables) -> Variables:
    """With the fields of its structs too, unless it has a cube of its own."""
    has_cube = any(len(variable.shape) > 2 for variable in variables.values())
    return variables if has_cube else dict(_flattened(variables))


def _flattened(variables: Variables, prefix: str = "") -> Iterator[tuple[str, Variable]]:
    for name, variable in variables.items():
        if fields := variable.fields():
            yield from _flattened(fields, f"{prefix}{name}.")
        else:
            yield prefix + name, variable


@contextmanager
def _mat_73(path: Path) -> Iterator[Variables]:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        yield _with_fields(_members(path, file))


def _members(path: Path, group: Any) -> Variables:
    import h5py

    variables = {}
    for name in group:
        if name[0] != "#" and isinstance(group.get(name, getlink=True), h5py.HardLink):
            item = group[name]
            kind, load = _mat_73_class(item), partial(_mat_73_values, path, item)
            if not isinstance(item, h5py.Dataset):
                if h5py.h5o.get_info(item.id).rc == 1:  # or else it may contain itself
                    variables[name] = Variable((1, 1), kind, load, partial(_members, path, item))
            elif kind == "char" and not item.attrs.get("MATLAB_empty"):
                variables[name] = Variable(item.shape[1:], "text", load)
            elif not item.attrs.get("MATLAB_empty"):
                kind = _kind(item.dtype) if _MAT_NUMBERS.fullmatch(kind) else kind
                variables[name] = Variable(item.shape[::-1], kind, load)
    return variables


def _mat_73_class(item: Any) -> str:
    return np.bytes_(item.attrs.get("MATLAB_class", "double")).decode()


def _mat_73_values(path: Path, item: Any, in_cell: bool = False) -> NDArray[Any]:
    if item.external or item.is_virtual:
        raise ValueError("its values lie in other files")
    for shape in (item.shape, item.chunks or ()):
        check_expansion(shape, item.dtype.itemsize, path.stat().st_size)
    kind = _mat_73_class(item)
    if item.attrs.get("MATLAB_empty") or (in_cell and (kind == "cell" or item.size > 2**10)):
        return np.empty(0)  # cells are read only as names
    # HDF5 holds MATLAB's axes in reverse.
    if kind == "char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in item[()].T])
    if kind == "cell":
        if item.size * _CELL_BYTES > path.stat().st_size:
            raise ValueError(f"it is too small for the {item.size:,} cells that it claims")
        read = np.frompyfunc(lambda link: _mat_73_values(path, item.file[link], True), 1, 1)
        return np.asarray(read(item[()].T))
    if (offset := item.id.get_offset()) is not None and item.id.get_storage_size():
        return np.memmap(str(path), item.dtype, "r", offset, item.shape).T
    array = allocate(item.shape, item.dtype)
    item.read_direct(array)
    return array.T
