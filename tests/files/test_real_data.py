"""Public files, each beside a reading that shares no code with ours."""

import csv
from collections import Counter

import numpy as np
import pytest
import scipy.io
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from hsface.io import load_dataset, read_cube


@pytest.mark.parametrize(
    ("name", "people", "each", "shape", "skipped"),
    [
        ("orl", [f"s{n}" for n in range(1, 41)], 10, (112, 92), ["README"]),
        ("yale", [f"subject{n:02}" for n in range(1, 16)], 11, (243, 320), []),
        ("yale_original_names", [f"subject0{n}" for n in "234"], 11, (243, 320), ["Readme.txt"]),
    ],
)
def test_folders_of_faces(data_folder, name, people, each, shape, skipped):
    data = load_dataset(data_folder / name)
    assert_array_equal(data.labels, np.repeat(people, each))
    assert data.images.shape == (len(people) * each, *shape)
    assert [path.name for path in data.skipped] == skipped
    for image, path in zip(data.images, data.paths, strict=True):
        with Image.open(path) as file:
            assert_array_equal(image, file.convert("L"))


def test_yale_as_a_matlab_stack(data_folder):
    data = load_dataset(data_folder / "yale_100x100.mat")
    stack = scipy.io.loadmat(data_folder / "yale_100x100.mat")["x"]
    assert_array_equal(data.images, [stack[:, :, n] for n in range(165)])
    assert Counter(data.labels.tolist()) == {str(n): 11 for n in range(1, 16)}


def test_yale_b_is_upright(data_folder):
    data = load_dataset(data_folder / "yale_b_32x32.mat")
    assert (data.images.shape, len(set(data.labels))) == ((2414, 32, 32), 38)
    face = data.images.mean(axis=0)
    assert np.abs(face - face[:, ::-1]).mean() < np.abs(face - face[::-1]).mean() / 2


def test_nist_spectra_without_their_averages(data_folder):
    path = data_folder / "nist_skin_reflectance.csv"
    data = load_dataset(path)
    rows = list(csv.reader(path.read_text(encoding="latin-1").splitlines()))[8:]
    table = np.array([row[1:401] for row in rows], np.float32).T.reshape(100, 4, 751)
    assert_array_equal(data.images, table[:, :3].reshape(300, 751))
    assert_array_equal(data.labels, np.repeat([f"Subject {n}" for n in range(1, 101)], 3))
    assert data.wavelengths.tolist() == list(range(250, 2501, 3))


@pytest.mark.parametrize("suffix", ["hdr", "raw"])
def test_envi_without_a_byte_order(data_folder, suffix):
    path = data_folder / "formats" / f"corn-kernel-hyperspectral.{suffix}"
    cube, lines = read_cube(path), np.fromfile(path.with_suffix(".raw"), "<u2")
    assert_array_equal(cube.data, lines.reshape(31, 580, 43).swapaxes(0, 1))
    assert cube.wavelengths[[0, -1]].tolist() == [366.551, 1048.421]
    # Read in the wrong order, neighbouring bands would not agree.
    assert np.corrcoef(cube.data[300].ravel(), cube.data[301].ravel())[0, 1] > 0.99


@pytest.mark.parametrize("suffix", ["hdr", "img"])
def test_envi_with_crlf(data_folder, suffix):
    path = data_folder / "formats" / f"small_world.{suffix}"
    cube = read_cube(path)
    assert_array_equal(cube.data, np.fromfile(path.with_suffix(".img"), "u1").reshape(3, 200, 400))
    assert cube.wavelengths is None


@pytest.mark.parametrize(("name", "bands"), [("L7_ETMs.tif", 6), ("shapes_hyper.tif", 7)])
def test_tiff_with_bands_last(data_folder, name, bands):
    stored = tifffile.imread(data_folder / "formats" / name)
    expected = [stored[..., band] for band in range(bands)]
    assert_array_equal(read_cube(data_folder / "formats" / name).data, expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("HySpexNIR.hdr", r"describes 5,537,792 bytes, but 0 were found.*HySpexNIR\.raw"),
        ("testfile14.mat", "3 x 1 x 4 x 2, but a cube has 3 axes"),
    ],
)
def test_files_that_hold_no_cube(data_folder, name, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_cube(data_folder / "formats" / name)
