import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from files import writers
from files.writers import CUBE, LAST, NM, band_folder, envi, mat_5, mat_73, picture, tiff
from hsface.io import read_cube


def every_layout(folder, cube, rng):
    """The cube in each format and layout: (path, the options that it needs)."""
    last, pick = np.moveaxis(cube, 0, 2), lambda *choices: choices[rng.integers(len(choices))]
    for interleave in ("bsq", "bil", "bip") if cube.dtype != np.int8 else ():
        suffix = pick("", ".img", ".RAW", "." + interleave)
        path = folder / f"{interleave}.hdr"
        yield envi(path, cube, interleave, pick(0, 1), pick(0, 3, 128), suffix), {}
        yield path.with_suffix(suffix), {}
    for packed in (False, True):
        yield mat_5(folder / f"5{packed}.mat", packed, cube=last), {}
        yield mat_73(folder / f"7{packed}.mat", packed, cube=last), {}
    for planes in ("pages", "contig", "separate"):
        options = {"compression": pick(None, "lzw", "zlib", "zstd"), "byteorder": pick("<", ">")}
        yield tiff(folder / f"{planes}.tif", cube, planes, tile=pick(None, (16, 16)), **options), {}
    for end, array in (("first", cube), ("last", last)):
        array = np.asarray(array, array.dtype.newbyteorder(pick("<", ">")), pick("C", "F"))
        np.save(folder / f"{end}.npy", array)
        pick(np.savez, np.savez_compressed)(folder / f"{end}.npz", cube=array)
        yield from ((folder / f"{end}.{kind}", {"band_axis": end}) for kind in ("npy", "npz"))
    (folder / "tiffs").mkdir()
    for number, band in enumerate(cube):
        tifffile.imwrite(folder / "tiffs" / f"{number}.tif", band)
    yield folder / "tiffs", {}
    if cube.dtype in (np.uint8, np.uint16):
        yield band_folder(folder / "pngs", cube), {}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", ["i1", *writers.ENVI_TYPES])
def test_every_layout_and_dtype_is_read_back_equal(tmp_path, dtype, seed):
    rng = np.random.default_rng([seed, *dtype.encode()])
    shape = rng.integers(1, (14, 20, 20)) if seed else np.full(3, rng.integers(2, 7))
    cube = np.frombuffer(rng.bytes(shape.prod() * int(dtype[1])), dtype).reshape(shape)
    for path, options in every_layout(tmp_path, cube, rng):
        data = read_cube(path, **options).data
        assert (data.shape, data.dtype.name) == (cube.shape, cube.dtype.name), path
        assert_array_equal(data, cube, err_msg=str(path))


def test_uncompressed_cubes_are_mapped(tmp_path):
    np.save(tmp_path / "a.npy", CUBE)
    mat, stack = mat_73(tmp_path / "a.mat", x=LAST), tiff(tmp_path / "a.tif", planes="contig")
    for path in (envi(tmp_path / "b.hdr"), tmp_path / "a.npy", mat, stack):
        data = read_cube(path).data
        assert isinstance(data, np.memmap) and not data.flags.writeable


def test_wavelengths_that_gdal_writes(tmp_path):
    named = envi(tmp_path / "a.hdr", band_names=[f"{nm} Nanometers" for nm in NM])
    items = [f'<Item name="wavelength" sample="{n}">{nm / 1000}</Item>' for n, nm in enumerate(NM)]
    xml = f"<GDALMetadata>{''.join(items[::-1])}</GDALMetadata>"
    tags = [(42112, "s", 0, xml, True), (42113, "s", 0, str(CUBE[1, 2, 3]), True)]
    tagged = read_cube(tiff(tmp_path / "b.tif", planes="contig", extratags=tags))
    assert_array_equal([read_cube(named).wavelengths, tagged.wavelengths], [NM, NM])
    assert np.argwhere(tagged.ignored).tolist() == [[2, 3]]


@pytest.mark.parametrize("write", [mat_5, mat_73])
def test_mat_variables(tmp_path, write):
    path = write(tmp_path / "a.mat", cube=LAST, wavelengths=NM, gt=CUBE[0], gain=2.0)
    assert_array_equal(read_cube(path).data, CUBE)
    assert_array_equal(read_cube(path).wavelengths, NM)
    path = write(tmp_path / "b.mat", raw=LAST, smooth=LAST // 2)
    assert_array_equal(read_cube(path, variable="smooth").data, CUBE // 2)
    with pytest.raises(ValueError, match=r"raw \(12 x 9 x 5 .*smooth \(12 x 9 x 5 .*variable"):
        read_cube(path)
    with pytest.raises(ValueError, match=r"named rough, only raw"):
        read_cube(path, variable="rough")


def test_a_cube_beside_structs_cells_and_text(tmp_path):
    others = {"camera": {"gain": 2}, "people": np.array(["a", 1], object), "who": "Zoë", "no": []}
    for packed in (False, True):
        assert_array_equal(
            read_cube(mat_5(tmp_path / "a.mat", packed, **others, x=LAST)).data, CUBE
        )


def test_the_band_axis_of_a_bare_array(tmp_path):
    path = tmp_path / "a.npy"
    for shape, bands in [((33, 220, 180), 33), ((220, 180, 33), 33), ((45, 45, 200), 200)]:
        np.save(path, np.zeros(shape, np.uint8))
        assert len(read_cube(path).data) == bands
    np.save(path, np.zeros((31, 43, 58), np.uint8))
    assert read_cube(path, wavelengths="400:700:10").data.shape == (31, 43, 58)
    assert read_cube(path, band_axis="last").data.shape == (58, 31, 43)
    with pytest.raises(ValueError, match=r"31 x 43 x 58 .* band_axis"):
        read_cube(path)


def test_wavelengths_in_the_names_of_bands(tmp_path):
    cube = read_cube(
        band_folder(tmp_path, names=[f"{9 - n}_{nm:g}nm.png" for n, nm in enumerate(NM)])
    )
    assert_array_equal(cube.data, CUBE)
    assert_array_equal(cube.wavelengths, NM)


@pytest.mark.parametrize("odd", [CUBE[0, :5], CUBE[0].astype(np.uint8)])
def test_a_band_unlike_the_others_is_named(tmp_path, odd):
    picture(band_folder(tmp_path) / "band_3.png", odd)
    with pytest.raises(ValueError, match=r"band_3\.png is"):
        read_cube(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "450\n500.5\n550\n600\n650\n",
        "450, 500.5, 550, 600, 650",
        "450 500.5 550 600 650",
        "wavelength,450,500.5,550,600,650",
        "Camera 2\n\nWavelength (µm)\r\n0.45\r\n0.5005\r\n0.55\r\n0.6\r\n0.65\r\n",
        "band;nm;fwhm\n1;450;5\n2;500,5;5\n3;550;5\n4;600;5\n5;650;5\n",
    ],
)
def test_wavelengths_from_a_file(tmp_path, text):
    (tmp_path / "nm.txt").write_text(text, encoding="cp1252")
    cube = read_cube(envi(tmp_path / "a.hdr"), wavelengths=tmp_path / "nm.txt")
    assert_array_equal(cube.wavelengths, NM)


def test_the_wavelengths_option(tmp_path):
    path = envi(tmp_path / "a.hdr", wavelength=NM)
    for option in ([400, 410, 420, 430, 440], "400,410, 420 430,440 nm", "400:440:10"):
        assert read_cube(path, wavelengths=option).wavelengths.tolist() == [400, 410, 420, 430, 440]
    with pytest.raises(ValueError, match=r"a\.hdr: it has 5 bands, but there are 2 wavelengths"):
        read_cube(path, wavelengths=[400, 410])
    for option in ("400:445:10", "400:440:0", "1:1e15:1", "gone.txt", [1, 2, 3, 4, np.nan], []):
        with pytest.raises(ValueError, match="wavelengths option"):
            read_cube(path, wavelengths=option)


@pytest.mark.parametrize("shape", [(5, 12, 9), (5, 1, 9), (5, 1, 1)])
def test_references_turn_counts_into_reflectance(tmp_path, rng, shape):
    dark, white = rng.uniform(50, 90, shape), rng.uniform(3000, 4000, shape)
    reflectance = rng.uniform(0, 1, CUBE.shape)
    path = envi(tmp_path / "a.hdr", dark + reflectance * (white - dark))
    frames = np.broadcast_to(white, np.where(np.array(shape) == 1, 4, shape))
    cube = read_cube(path, white=envi(tmp_path / "w.hdr", frames), dark=dark)
    assert_allclose(cube.data, reflectance, atol=1e-6)


def test_counts_below_the_dark_level_do_not_wrap_and_dead_pixels_are_ignored(tmp_path):
    white = np.full(CUBE.shape, 61000, np.uint16)
    white[2, 3, 4] = 30000
    cube = read_cube(envi(tmp_path / "a.hdr"), white=white, dark=np.full(5, 30000, np.uint16))
    assert_allclose(cube.data[0], (CUBE[0] - 30000.0) / 31000, rtol=1e-6)
    assert np.argwhere(cube.ignored).tolist() == [[3, 4]]


def test_a_wrong_reference_is_explained(tmp_path):
    path = envi(tmp_path / "a.hdr", wavelength=NM)
    with pytest.raises(ValueError, match="5 bands, but the white reference 4"):
        read_cube(path, white=np.ones(4))
    with pytest.raises(ValueError, match="no brighter than the dark"):
        read_cube(path, white=np.ones(5), dark=np.full(5, 9))
    with pytest.raises(ValueError, match="not those of the dark reference"):
        read_cube(path, dark=envi(tmp_path / "d.hdr", wavelength=NM + 20))


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9])
def test_a_cut_off_file_is_named(tmp_path, rng, share):
    cube = rng.integers(60000, size=(5, 40, 30), dtype=np.uint16)
    for path, options in list(every_layout(tmp_path, cube, rng)):
        if path.is_file() and path.suffix != ".hdr":
            path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
            with pytest.raises(ValueError, match=path.stem):
                read_cube(path, **options)


def test_what_is_no_cube_is_explained(tmp_path):
    np.save(tmp_path / "complex.npy", CUBE * 1j)
    np.save(tmp_path / "objects.npy", np.array([[{}, {}], [{}, {}]]))
    mat_5(tmp_path / "struct.mat", scans=np.array([(LAST,)] * 2, [("cube", object)]))
    mat_5(tmp_path / "complex.mat", cube=LAST * 1j)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=rf"{path.name}: .*{path.stem[:6]}"):
            read_cube(path)
    with pytest.raises(FileNotFoundError, match="nothing"):
        read_cube(tmp_path / "nothing")


def test_the_option_replaces_wavelengths_that_are_wrong(tmp_path):
    for path in (
        envi(tmp_path / "a.hdr", wavelength=NM[1:]),
        mat_5(tmp_path / "a.mat", x=LAST, wl=-NM),
    ):
        assert_array_equal(read_cube(path, wavelengths=NM).wavelengths, NM)


def test_band_numbers_and_settings_do_not_hide_the_wavelengths(tmp_path):
    np.savez(tmp_path / "a.npz", x=CUBE, bands=np.arange(5), wavelengths=NM)
    assert_array_equal(read_cube(tmp_path / "a.npz").wavelengths, NM)
    assert read_cube(mat_5(tmp_path / "a.mat", x=LAST, **{"lambda": 0.1})).wavelengths is None
