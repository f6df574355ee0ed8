"""Structs, cells and objects, and which axis of a stored set holds the bands."""

import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from files.writers import CUBE, LAST, NM, mat_5, mat_73
from hsface.io import load_dataset, load_samples, read_cube

SAVED_BY_MATLAB = Path(scipy.io.__file__).parent / "matlab" / "tests" / "data"
either = pytest.mark.parametrize("write", [mat_5, mat_73])


def element(kind, *parts):
    body = b"".join(parts)
    return struct.pack("<2I", kind, len(body)) + body + bytes(-len(body) % 8)


@either
@pytest.mark.parametrize("compressed", [False, True])
def test_a_cube_in_a_struct(tmp_path, write, compressed):
    scan = {"cube": LAST, "who": "ann", "camera": {"Wavelength": NM}}
    cube = read_cube(write(tmp_path / "a.mat", compressed, scan=scan))
    assert_array_equal(cube.data, CUBE)
    assert_array_equal(cube.wavelengths, NM)


@either
def test_each_struct_keeps_its_own_wavelengths(tmp_path, write):
    path = write(tmp_path / "a.mat", a={"x": LAST, "wl": NM}, b={"x": LAST + 1, "wl": NM * 2})
    with pytest.raises(ValueError, match=r"a\.x \(12 x 9 x 5.*variable option"):
        read_cube(path)
    cube = read_cube(path, variable="b.x")
    assert_array_equal(cube.data, CUBE + 1)
    assert_array_equal(cube.wavelengths, NM * 2)


@either
@pytest.mark.parametrize("kind", [object, str])
def test_names_in_cells_or_a_text_matrix(tmp_path, write, kind):
    names = ["Zoë", "NA", "007"]
    arrays = {"X": np.stack([LAST] * 3, -1), "labels": np.array(names, kind)}
    for path in (write(tmp_path / "a.mat", **arrays), write(tmp_path / "b.mat", db=arrays)):
        data = load_samples(path)
        assert_array_equal(data.images, [CUBE] * 3)
        assert data.labels.tolist() == names


def test_a_gap_among_the_labels_is_named(tmp_path):
    path = mat_5(tmp_path / "a.mat", X=np.eye(2), labels=np.array(["ann", ""], object))
    with pytest.raises(ValueError, match="each cell of labels"):
        load_dataset(path)
    np.savez(tmp_path / "a.npz", images=np.eye(2), labels=["ann", ""])
    with pytest.raises(ValueError, match="labels is empty for sample 2"):
        load_dataset(tmp_path / "a.npz")


def test_a_string_object_does_not_hide_the_cube(tmp_path):
    path = mat_5(tmp_path / "a.mat", cube=LAST)
    names = (element(1, name) for name in (b"who", b"MCOS", b"string"))
    string = element(14, element(6, struct.pack("<2I", 17, 0)), *names, element(14))
    path.write_bytes(path.read_bytes() + string)
    assert_array_equal(read_cube(path).data, CUBE)


def test_a_struct_that_matlab_itself_saved():
    cube = read_cube(SAVED_BY_MATLAB / "teststruct_7.4_GLNX86.mat")
    assert cube.data.ravel().tolist() == pytest.approx([2**0.5, np.e, np.pi])


def test_a_set_with_its_bands_last_is_never_transposed(tmp_path):
    arrays = {"images": np.stack([LAST] * 3), "labels": [1, 1, 2]}
    np.savez(tmp_path / "a.npz", **arrays)
    for path in (tmp_path / "a.npz", mat_5(tmp_path / "a.mat", **arrays)):
        with pytest.raises(ValueError, match=r"12 x 9 x 5.*band_axis option"):
            load_dataset(path)
        assert_array_equal(load_dataset(path, band_axis="last").images, [CUBE] * 3)
        assert_array_equal(load_dataset(path, wavelengths=NM).images, [CUBE] * 3)
        assert load_dataset(path, band_axis="first").images.shape == (3, 12, 9, 5)
