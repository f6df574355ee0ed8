"""ENVI headers and their raw files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from files.writers import CUBE, NM, envi, tiff
from hsface.io import read_cube

HEADERS = {
    "no byte order": lambda text: text.replace("byte order = 0\n", "").encode(),
    "Bil": lambda text: text.replace("bil", "Bil").encode(),
    "comments": lambda text: text.replace("\n", "\n  ; lines = 3 {\n").encode(),
    "comment after a value": lambda text: text.replace("= bil", "= bil ; by line").encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "capitals": lambda text: text.upper().encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "empty lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "tabs": lambda text: text.replace(" = ", "\t=\t").encode(),
    "words after a brace": lambda text: text.replace("}", "} by the camera").encode(),
    "brace on the next line": lambda text: text.replace("= {", "=\n{").encode(),
    "a description that ends like a comment": lambda text: text.replace(
        "ENVI\n", "ENVI\ndescription = {Scan\n#2 of 3}\n"
    ).encode(),
    "last comma": lambda text: text.replace("0.65}", "0.65,\n}").encode(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("saved", HEADERS)
def test_an_envi_header_as_people_save_it(tmp_path, saved):
    fields = {"description": ["Zoë at 20 °C"], "wavelength_units": "µm", "wavelength": NM / 1000}
    path = envi(tmp_path / "a.hdr", interleave="bil", **fields)
    path.write_bytes(HEADERS[saved](path.read_text(encoding="utf-8")))
    cube = read_cube(path)
    assert_array_equal(cube.data, CUBE)
    assert_array_equal(cube.wavelengths, NM)
    assert bool(cube.notes) == (saved == "no byte order")


@pytest.mark.parametrize(
    ("units", "values"),
    [
        ("Nanometers", NM),
        ("Micrometers", NM / 1000),
        ("Wavenumber", 1e7 / NM),
        ("Unknown", NM),
        (None, NM),
        (None, NM / 1000),
    ],
)
def test_wavelengths_are_nm_whatever_the_units(tmp_path, units, values):
    path = envi(tmp_path / "a.hdr", wavelength=values, wavelength_units=units)
    assert_allclose(read_cube(path).wavelengths, NM, rtol=1e-12)


@pytest.mark.parametrize(("units", "first"), [(None, 0), (None, 1), ("Index", 200)])
def test_band_numbers_are_not_wavelengths(tmp_path, units, first):
    path = envi(tmp_path / "a.hdr", wavelength=first + np.arange(5), wavelength_units=units)
    assert read_cube(path).wavelengths is None


def test_wavelengths_that_step_backwards_stay_with_their_bands(tmp_path):
    cube = read_cube(envi(tmp_path / "a.hdr", wavelength=[657.8, 667.6, 655.3, 665.1, 674.9]))
    assert cube.wavelengths.tolist() == [657.8, 667.6, 655.3, 665.1, 674.9]
    assert_array_equal(cube.data, CUBE)


def test_an_envi_header_for_a_tiff(tmp_path):
    envi(tmp_path / "a.hdr", file_type="TIFF", wavelength=NM).with_suffix(".raw").unlink()
    tiff(tmp_path / "a.tif", planes="contig")
    for name in ("a.hdr", "a.tif"):
        cube = read_cube(tmp_path / name)
        assert_array_equal(cube.data, CUBE)
        assert_array_equal(cube.wavelengths, NM)


@pytest.mark.parametrize(("dtype", "hole"), [("i2", -9999), ("f4", -3.4028235e38), ("f4", np.nan)])
def test_bad_bands_and_ignored_pixels(tmp_path, dtype, hole):
    data = (CUBE // 2).astype(dtype)
    data[0, 1, 2] = data[1, 3, 3] = data[4] = hole
    cube = read_cube(envi(tmp_path / "a.hdr", data, bbl=[1, 0, 1.0, 1, 1], data_ignore_value=hole))
    assert cube.good_bands.tolist() == [True, False, True, True, True]
    assert np.argwhere(cube.ignored).tolist() == [[1, 2]]
    assert read_cube(envi(tmp_path / "b.hdr", data_ignore_value=-1)).ignored is None


def test_the_scale_factor_gives_reflectance(tmp_path):
    cube = read_cube(envi(tmp_path / "a.hdr", reflectance_scale_factor=10000))
    assert_allclose(cube.data, CUBE / 10000, rtol=1e-6)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lines": 13}, r"describes 1,170 bytes, but .*a\.raw has 1,080"),
        ({"data_type": 1}, r"describes 540 bytes, but .*a\.raw has 1,080"),
        ({"lines": None}, "does not give `lines`"),
        ({"lines": -1}, "`lines` must be a whole number"),
        ({"bands": "five"}, "`bands` must hold numbers"),
        ({"bands": 0}, "holds no values"),
        ({"data_type": 6}, "data type, 6"),
        ({"byte_order": 2}, "byte order is 2"),
        ({"wavelength": [400, 500]}, "`wavelength` has 2 values, where 5"),
        ({"wavelength": "{400, 500"}, "never closed"),
        ({"file_compression": 1}, "file compression"),
        ({"file_type": "ENVI Spectral Library"}, "spectral library"),
    ],
)
def test_a_wrong_header_is_explained(tmp_path, fields, message):
    with pytest.raises(ValueError, match=rf"a\.hdr: .*{message}"):
        read_cube(envi(tmp_path / "a.hdr", **fields))


def test_half_of_an_envi_pair_is_explained(tmp_path):
    envi(tmp_path / "a.hdr").with_suffix(".raw").rename(tmp_path / "b.raw")
    with pytest.raises(ValueError, match=r"a\.hdr: it describes 1,080 bytes, but 0 were found"):
        read_cube(tmp_path / "a.hdr")
    with pytest.raises(ValueError, match=r"b\.raw: raw data needs its ENVI header, b\.hdr"):
        read_cube(tmp_path / "b.raw")


def test_a_trailer_after_the_data_is_noted(tmp_path):
    cube = read_cube(envi(tmp_path / "a.hdr", interleave="bil", lines=11))
    assert_array_equal(cube.data, CUBE[:, :11])
    assert "90 bytes longer" in cube.notes[0]


@pytest.mark.parametrize("names", [("B.HDR", "b.raw"), ("a.hDr", "a.Img"), ("a.BIL.hdr", "a.bil")])
def test_an_envi_pair_in_any_letter_case(tmp_path, names):
    envi(tmp_path / "x.hdr").rename(tmp_path / names[0])
    (tmp_path / "x.raw").rename(tmp_path / names[1])
    for name in names:
        assert_array_equal(read_cube(tmp_path / name).data, CUBE)


def test_a_header_beside_two_raw_files(tmp_path):
    path = envi(tmp_path / "a.hdr", suffix=".dat")
    (tmp_path / "a.raw").write_text("times")
    assert_array_equal(read_cube(path).data, CUBE)
    envi(path, CUBE + 1)
    with pytest.raises(ValueError, match=r"a\.raw or a\.dat"):
        read_cube(path)
    assert_array_equal(read_cube(tmp_path / "a.dat").data, CUBE)


@pytest.mark.parametrize(("units", "values"), [("Micrometers", NM), ("nm", NM / 1000)])
def test_units_that_cannot_be_right_are_ignored(tmp_path, units, values):
    cube = read_cube(envi(tmp_path / "a.hdr", wavelength=values, wavelength_units=units))
    assert_array_equal(cube.wavelengths, NM)
    assert "do not fit" in cube.notes[0]
