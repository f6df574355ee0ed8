"""Which files of a folder are its bands, and in what order."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from files.writers import CUBE, band_folder, mat_5, picture
from hsface.io import load_dataset, read_cube

THREE, NM = CUBE[:3], [450, 550, 850]


@pytest.mark.parametrize(
    ("names", "wavelengths"),
    [
        ("blue_450nm.png nir_550nm.png nir_850nm.png", NM),
        ("blue_band1_450nm.png green_band2_550nm.png nir_band3_850nm.png", NM),
        ("450nm.png 550nm.png 850nm.tif", NM),
        ("shot1.450nm.png shot1.550nm.png shot1.850nm.png", NM),
        ("0.45um.png 0.55um.png 0.85um.png", NM),
        ("1205_band_1.png 1204_band_2.png 1203_band_10.png", None),
        ("red_band_1.png nir_band_2.png blue_band_3.png", None),
    ],
)
def test_each_file_that_names_a_band_is_one(tmp_path, names, wavelengths):
    cube = read_cube(band_folder(tmp_path / "ann", THREE, names.split()))
    data = load_dataset(tmp_path)
    assert_array_equal([cube.data, *data.images], [THREE] * 2)
    assert_array_equal([cube.wavelengths, data.wavelengths], [wavelengths] * 2)
    assert (cube.notes, data.skipped) == ((), ())


@pytest.mark.parametrize("stray", ["sad_450nm.png", "dark_000nm.png", "x_850nm_550nm_450nm.png"])
def test_an_image_that_is_left_out_is_named(tmp_path, stray):
    folder = band_folder(tmp_path / "ann", THREE, [f"smile_{nm}nm.png" for nm in NM])
    picture(folder / stray, CUBE[4])
    cube = read_cube(folder)
    assert_array_equal(cube.data, THREE)
    assert stray in cube.notes[0]
    assert load_dataset(tmp_path).skipped == (folder / stray,)


def test_numbers_beside_the_bands_do_not_make_them_photographs(tmp_path):
    extra = mat_5(band_folder(tmp_path / "ann") / "exposures.mat", seconds=np.ones(5))
    data = load_dataset(tmp_path)
    assert_array_equal([read_cube(extra.parent).data, *data.images], [CUBE] * 2)
    assert data.skipped == (extra,)


def test_arrays_named_as_bands_are_one_cube_unless_they_are_cubes(tmp_path):
    (folder := tmp_path / "ann").mkdir()
    for number, band in enumerate(CUBE):
        np.save(folder / f"band_{number}.npy", band)
    assert_array_equal([read_cube(folder).data, *load_dataset(tmp_path).images], [CUBE] * 2)
    for path in folder.iterdir():
        np.save(path, CUBE)
    assert_array_equal(load_dataset(tmp_path).images, [CUBE] * 5)


def test_the_folders_of_a_manifest_are_checked_as_any_others(tmp_path):
    for name in ("ann", "bob"):
        band_folder(tmp_path / name)
    preview = picture(tmp_path / "ann" / "preview.jpg")
    (path := tmp_path / "a.csv").write_text("path,label\nann,a\nbob,b\n")
    data = load_dataset(path)
    assert_array_equal(data.images, [CUBE] * 2)
    assert data.skipped == (preview,) and "one cube" in data.notes[0]
    (tmp_path / "bob" / "band_5.png").rename(tmp_path / "bob" / "band_6.png")
    with pytest.raises(ValueError, match=r"bob has numbers \[1, 2, 3, 4, 6\]"):
        load_dataset(path)


def test_a_manifest_with_a_row_for_each_band_is_explained(tmp_path):
    band_folder(tmp_path)
    rows = "path,label,wavelength\nband_1.png,a,450\nband_2.png,a,550\n"
    (path := tmp_path / "a.csv").write_text(rows)
    with pytest.raises(ValueError, match="one row for each cube"):
        load_dataset(path)
    assert_array_equal(load_dataset(path, layout="manifest").images, CUBE[:2])
