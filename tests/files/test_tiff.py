"""TIFF stacks and their metadata."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from files.writers import CUBE, LAST, NM, band_folder, picture, tiff
from hsface.io import is_one_cube, read_cube


@pytest.mark.parametrize("array", [CUBE, LAST])
def test_a_tiff_that_is_a_bare_array(tmp_path, array):
    tifffile.imwrite(tmp_path / "a.tif", array)
    assert_array_equal(read_cube(tmp_path / "a.tif").data, CUBE)


def test_a_tiff_thumbnail_is_no_band(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for image in (CUBE[0, ::2, ::2], *CUBE):
            file.write(image)
    assert_array_equal(read_cube(tmp_path / "a.tif").data, CUBE)


def test_a_colour_tiff_is_a_photograph_unless_it_has_wavelengths(tmp_path):
    colours = (LAST[..., :3] >> 8).astype(np.uint8)
    path = picture(tmp_path / "a.tif", colours)
    assert_array_equal(read_cube(path).data, [Image.fromarray(colours).convert("L")])
    assert_array_equal(read_cube(path, wavelengths=NM[:3]).data, CUBE[:3] >> 8)


def test_bands_come_in_numeric_order_without_the_preview(tmp_path):
    names = [f"band_{number}.png" for number in (1, 2, 9, 10, 11)]
    picture(band_folder(tmp_path, names=names) / "a_preview.jpg")
    assert_array_equal(read_cube(tmp_path).data, CUBE)
    assert is_one_cube(tmp_path)


def test_a_tiff_cut_between_its_pages_is_not_a_smaller_cube(tmp_path):
    path = tiff(tmp_path / "a.tif")
    with tifffile.TiffFile(path) as file:
        end = file.pages[3].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(ValueError, match=r"a\.tif: it is damaged"):
        read_cube(path)


def test_wavelengths_in_imagej_labels_and_gdal_imagery(tmp_path):
    labels = {"axes": "ZYX", "Labels": [f"{nm:g} nm" for nm in NM]}
    tifffile.imwrite(tmp_path / "a.tif", CUBE, imagej=True, metadata=labels)
    item = '<Item name="CENTRAL_WAVELENGTH_UM" sample="{}" domain="IMAGERY">{}</Item>'
    items = "".join(item.format(n, nm / 1000) for n, nm in enumerate(NM))
    tag = (42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True)
    tiff(tmp_path / "b.tif", planes="contig", extratags=[tag])
    for name in ("a.tif", "b.tif"):
        assert_array_equal(read_cube(tmp_path / name).wavelengths, NM)


@pytest.mark.parametrize("bands", [3, 4])
def test_an_array_of_few_bands_is_no_photograph(tmp_path, bands):
    tifffile.imwrite(tmp_path / "a.tif", LAST[..., :bands], photometric="rgb")
    assert_array_equal(read_cube(tmp_path / "a.tif").data, CUBE[:bands])


@pytest.mark.parametrize(
    "channels",
    [
        {"EmissionWavelength": NM.tolist()},
        {"EmissionWavelength": (NM / 1000).tolist(), "EmissionWavelengthUnit": ["µm"] * 5},
        {"EmissionWavelength": (NM * 10).tolist(), "EmissionWavelengthUnit": ["Å"] * 5},
        {"EmissionWavelength": NM.tolist(), "ExcitationWavelength": (NM - 50).tolist()},
        {"EmissionWavelength": [700] * 5, "ExcitationWavelength": NM.tolist()},
        {"Name": [f"{nm:g} nm" for nm in NM]},
    ],
)
def test_wavelengths_of_ome_channels(tmp_path, channels):
    tifffile.imwrite(tmp_path / "a.ome.tif", CUBE, metadata={"axes": "CYX", "Channel": channels})
    cube = read_cube(tmp_path / "a.ome.tif")
    assert_array_equal(cube.data, CUBE)
    assert_array_equal(cube.wavelengths, NM)


@pytest.mark.parametrize(
    "metadata", [{"axes": "CYX"}, {"axes": "ZYX", "Channel": {"EmissionWavelength": 500}}]
)
def test_an_ome_stack_without_a_wavelength_for_each_page_has_none(tmp_path, metadata):
    tifffile.imwrite(tmp_path / "a.ome.tif", CUBE, metadata=metadata)
    cube = read_cube(tmp_path / "a.ome.tif")
    assert_array_equal(cube.data, CUBE)
    assert cube.wavelengths is None


@pytest.mark.parametrize("saved", [{"metadata": None}, {"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("option", [{"band_axis": "last"}, {"wavelengths": NM}])
def test_the_options_find_bands_that_were_saved_last_as_pages(tmp_path, saved, option):
    tifffile.imwrite(tmp_path / "a.tif", LAST, **saved)
    assert_array_equal(read_cube(tmp_path / "a.tif", **option).data, CUBE)
