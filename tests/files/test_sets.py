import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from files.writers import CUBE, NM, band_folder, envi, mat_5, mat_73, picture, tiff
from hsface.io import NoLabels, is_one_cube, load_dataset, load_samples, read_cube

UWA = np.random.default_rng(1).integers(256, size=(33, 6, 5), dtype=np.uint8)
UWA_NAMES = [f"F_{number:02}.png" for number in range(1, 34)]


@pytest.fixture
def cubes(tmp_path):
    """s2 and s10, with two ENVI cubes each: CUBE + 0, 1, 2 and 3."""
    for n, name in enumerate(["s2/a2", "s2/a10", "s10/a", "s10/b"]):
        envi(tmp_path / "set" / f"{name}.hdr", CUBE + n, "bip", wavelength=NM)
    return tmp_path / "set"


def test_a_folder_of_cubes_for_each_person(cubes):
    steps = []
    data = load_dataset(cubes, progress=lambda *step: steps.append(step))
    assert_array_equal(data.images, [CUBE + n for n in range(4)])
    assert_array_equal(data.wavelengths, NM)
    assert (data.labels.tolist(), data.layout) == (["s2", "s2", "s10", "s10"], "people")
    assert (data.skipped, data.notes, data.groups, data.positions) == ((), (), None, None)
    assert steps == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert not is_one_cube(cubes) and is_one_cube(data.paths[0])


def test_strays_previews_and_references_are_skipped_with_a_reason(cubes):
    strays = {".DS_Store": "hidden", "s2/._a2.hdr": "hidden", "s2/Thumbs.db": "not an image"}
    strays |= {"README": "not an image", "s2/lost.raw": "no ENVI header", "s2/a.HEIC": "export"}
    for name in strays:
        (cubes / name).write_text("nothing")
    for name in ("s2/a2.jpg", "s10/a.tif"):
        strays[str(picture(cubes / name))] = "preview"
    strays[str(envi(cubes / "s2" / "WHITEREF_a2.hdr"))] = "reference"
    panel = envi(cubes / "s10" / "panel.hdr", np.ones_like(CUBE))
    data = load_dataset(cubes, white=panel.with_suffix(".raw"))
    assert_array_equal(data.images, [CUBE + n for n in range(4)])
    reasons = dict(zip(data.skipped, data.reasons, strict=True))
    assert "reference" in reasons.pop(panel)
    assert all(reason in reasons.pop(cubes / name) for name, reason in strays.items())
    assert not reasons


def test_formats_mix(tmp_path):
    envi(tmp_path / "ann" / "1.hdr")
    mat_5(tmp_path / "ann" / "2.mat", cube=np.moveaxis(CUBE, 0, 2))
    tiff(tmp_path / "ann" / "3.tif")
    band_folder(tmp_path / "bob" / "monday")
    assert_array_equal(load_dataset(tmp_path).images, [CUBE] * 4)


def test_mixed_sizes_take_the_commonest_and_shrink_by_block_means(cubes):
    envi(cubes / "s2" / "a2.hdr", CUBE.repeat(2, 1).repeat(2, 2), wavelength=NM)
    data = load_dataset(cubes)
    assert_array_equal(data.images[0], CUBE)
    assert data.notes == ("1 of 4 were resized to 12 x 9.",)
    assert data.sizes == {(12, 9): 3, (24, 18): 1}
    small = load_dataset(cubes, max_side=4).images
    assert_allclose(small[0], CUBE.reshape(5, 4, 3, 3, 3).mean((2, 4)), rtol=1e-6)
    assert load_dataset(cubes, size=(7, 20)).images.shape == (4, 5, 7, 20)


def test_the_commonest_size_wins_wherever_it_lies(tmp_path):
    for n in range(9):
        picture(tmp_path / "ann" / f"{n}.png", CUBE[0, :5] if n % 4 == 0 else CUBE[0])
    assert_array_equal(load_dataset(tmp_path).images[1], CUBE[0])


@pytest.mark.parametrize("max_side", [1, 9, 20, 33, 64])
def test_size_repeats_what_max_side_did(folder, max_side):
    gallery = load_dataset(folder, max_side=max_side)
    probes = load_samples(gallery.paths[3], size=gallery.images.shape[1:])
    assert_array_equal(probes.images[0], gallery.images[3])


def test_a_cube_unlike_the_others_is_named(cubes):
    envi(cubes / "s10" / "b.hdr", CUBE[:4])
    with pytest.raises(ValueError, match=r"bands differs: .*s10/b\.hdr has 4, and .*a2\.hdr has 5"):
        load_dataset(cubes)
    envi(cubes / "s10" / "b.hdr", wavelength=NM + 10)
    with pytest.raises(ValueError, match=r"s10/b\.hdr has 460, 510\.5, .* has 450, 500\.5, "):
        load_dataset(cubes)
    envi(cubes / "s10" / "b.hdr", wavelength=NM + 0.004)
    assert_array_equal(load_dataset(cubes).wavelengths, NM)


def test_ignored_values_leave_the_statistics_alone_and_bad_bands_add_up(cubes):
    holed = CUBE.copy()
    holed[:, :4] = holed[3] = 65535
    envi(cubes / "s2" / "a2.hdr", holed, wavelength=NM, data_ignore_value=65535)
    envi(cubes / "s10" / "b.hdr", wavelength=NM, bbl=[0, 1, 1, 1, 1])
    data = load_dataset(cubes)
    assert data.good_bands.tolist() == [False, True, True, False, True]
    assert_allclose(data.images[0, :3].mean((1, 2)), CUBE[:3, 4:].mean((1, 2)), rtol=1e-6)
    assert load_dataset(cubes, max_side=3).images[0].max() < CUBE.max()


def test_uwa_is_one_cube_for_each_folder(tmp_path):
    for n, name in enumerate(["1/0001", "1/0002", "2/0001"]):
        band_folder(tmp_path / f"HyperSpec_Face_Session{name}", UWA // (n + 1), UWA_NAMES)
    session = tmp_path / "HyperSpec_Face_Session1"
    data = load_dataset(tmp_path)
    assert_array_equal(data.images, [UWA, UWA // 2, UWA // 3])
    assert data.wavelengths.tolist() == list(range(400, 721, 10))
    assert (data.labels.tolist(), data.layout) == (["0001", "0002", "0001"], "uwa")
    assert load_dataset(session).labels.tolist() == ["0001", "0002"]
    assert_array_equal(load_samples([session / "0001"]).images, [UWA])
    assert_array_equal(load_samples(sorted(session.glob("0001/*"))).images, [UWA])
    assert_array_equal(read_cube(session / "0001").wavelengths, data.wavelengths)
    (session / "0002" / "F_07.png").unlink()
    with pytest.raises(ValueError, match="0002 has 32"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("inner", ["", "Hyperspectral_face_F"])
def test_polyu_is_labelled_by_its_file_names(tmp_path, rng, inner):
    cube = rng.integers(4096, size=(220, 180, 33)).astype(np.uint16)
    for name in ("10_1", "2_1", "2_12"):
        mat_5(tmp_path / inner / f"HyperFaceCube_F_{name}.mat", SpecCube_F=cube)
    data = load_dataset(tmp_path)
    assert (data.labels.tolist(), data.layout, data.skipped) == (["2", "2", "10"], "polyu", ())
    assert_array_equal(data.images[2], np.moveaxis(cube, 2, 0))
    assert data.wavelengths.tolist() == list(range(400, 721, 10))


def test_yale_is_labelled_by_its_file_names(tmp_path):
    for name in ("subject02.happy", "subject02.glasses.gif", "subject10sad.gif", "subject01.gif"):
        picture(tmp_path / "a.gif").rename(tmp_path / name)
    (tmp_path / "Readme.txt").write_text("Yale")
    data = load_dataset(tmp_path)
    assert data.labels.tolist() == ["subject01", "subject02", "subject02", "subject10"]
    assert_array_equal(data.images[1], CUBE[0] >> 8)
    assert (data.layout, data.skipped) == ("yale", (tmp_path / "Readme.txt",))


def test_one_yale_name_does_not_hide_the_folders(folder):
    picture(folder / "subject01.png")
    assert len(load_dataset(folder).images) == 12


def test_images_are_photographs_unless_their_names_or_the_layout_say_bands(tmp_path):
    band_folder(tmp_path / "plain" / "ann", names=[f"F_0{n}.png" for n in range(1, 6)])
    band_folder(tmp_path / "named" / "ann")
    band_folder(tmp_path / "deep" / "ann" / "monday", names=[f"{n}.png" for n in range(5)])
    assert_array_equal(load_dataset(tmp_path / "plain").images, CUBE)
    assert_array_equal(load_dataset(tmp_path / "named").images, [CUBE])
    assert_array_equal(load_dataset(tmp_path / "named", layout="people").images, CUBE)
    for name in ("plain", "deep"):
        assert_array_equal(load_dataset(tmp_path / name, layout="bands").images, [CUBE])
    with pytest.raises(ValueError, match="layout option `bands`"):
        load_dataset(tmp_path / "deep")


def test_several_cubes_in_one_folder_of_bands_are_not_merged(tmp_path):
    names = [f"shot{shot}_band{band}.png" for shot in (1, 2) for band in (1, 2)]
    band_folder(tmp_path / "ann", CUBE[:4], names)
    with pytest.raises(ValueError, match="one folder for each cube"):
        load_dataset(tmp_path)


def test_names_stay_as_they_are(folder):
    names = ["<b>Zoë<b>", "=1+1", "[red]x"]
    for old, name in zip(sorted(folder.iterdir()), names, strict=True):
        old.rename(folder / name.replace("ë", "e\u0308"))
    assert sorted(set(load_dataset(folder).labels)) == names


def test_loose_samples(cubes, tmp_path):
    bands = band_folder(tmp_path / "shot", names=[f"{nm:g}nm.png" for nm in NM])
    given = [cubes / "s10" / "b.hdr", bands, cubes / "s2", cubes]
    data = load_samples(given)
    assert_array_equal(data.images, [CUBE + n for n in (3, 0, 0, 1, 0, 1, 2, 3)])
    assert data.labels.tolist() == [""] * 4 + ["s2", "s2", "s10", "s10"]
    assert len(load_samples(sorted((cubes / "s2").iterdir())).images) == 2
    with pytest.raises(ValueError, match="no photographs or cubes"):
        load_samples([])


def test_a_shell_pattern_may_bring_strays_along(cubes):
    picture(cubes / "s2" / "a2.jpg")
    for name in ("notes.txt", "Thumbs.db"):
        (cubes / "s2" / name).write_text("taken on Monday")
    data = load_samples(sorted((cubes / "s2").iterdir()))
    assert len(data.images) == 2
    assert {path.name for path in data.skipped} == {"a2.jpg", "notes.txt", "Thumbs.db"}
    with pytest.raises(ValueError, match=r"Thumbs\.db"):
        load_samples(cubes / "s2" / "Thumbs.db")


def label_maps(folder, classes):
    palette = Image.fromarray(classes)
    palette.putpalette([200, 200, 200, 9, 0, 0, 0, 0, 0, 0, 0, 90])
    for name in ("map.png", "palette.tif"):
        palette.save(folder / name)
        yield folder / name
    np.save(folder / "map.npy", classes)
    yield from (classes, folder / "map.npy", envi(folder / "map.hdr", classes[None]))
    yield mat_73(folder / "map.mat", gt=classes.astype(float))
    yield picture(folder / "map.tif", classes)


def test_a_scene_gives_a_patch_for_each_labelled_pixel(tmp_path, rng):
    classes = rng.integers(4, size=CUBE.shape[1:], dtype=np.uint8)
    padded = np.pad(CUBE, ((0, 0), (2, 2), (2, 2)), mode="reflect")
    scene = envi(tmp_path / "scene.hdr", wavelength=NM, bbl=[1, 1, 0, 1, 1])
    for label_map in label_maps(tmp_path, classes):
        data = load_dataset(scene, label_map=label_map, max_side=64)
        assert_array_equal(data.positions, np.argwhere(classes))
        assert_array_equal(data.labels.astype(int), classes[classes > 0])
        assert_array_equal(
            data.images, [padded[:, y : y + 5, x : x + 5] for y, x in data.positions]
        )
        assert (data.layout, data.good_bands.sum()) == ("scene", 4)
    with pytest.raises(ValueError, match="label map is 9 x 12, and the scene 12 x 9"):
        load_dataset(scene, label_map=classes.T)
    with pytest.raises(NoLabels, match="label_map option"):
        load_dataset(scene)


def test_a_scene_and_its_map_in_one_file_with_an_ignored_pixel(tmp_path):
    scene = np.moveaxis(CUBE, 0, 2).astype(np.float32)
    scene[0, 1] = np.nan
    path = mat_5(tmp_path / "a.mat", scene=scene, gt=np.ones(CUBE.shape[1:]), wavelengths=NM)
    data = load_dataset(path, label_map=path)
    assert data.positions[:2].tolist() == [[0, 0], [0, 2]]
    assert np.isfinite(data.images).all()


@pytest.mark.parametrize("write", [mat_5, mat_73])
def test_matlab_stacks_samples_last(tmp_path, write):
    images = np.stack([CUBE, CUBE + 1, CUBE + 2])
    labels = np.array([1.0, 1, 20])
    data = load_dataset(write(tmp_path / "a.mat", X=images.transpose(2, 3, 1, 0), y=labels, wl=NM))
    assert_array_equal(data.images, images)
    assert_array_equal(data.wavelengths, NM)
    assert data.labels.tolist() == ["1", "1", "20"]


def test_an_archive_takes_the_options_too(tmp_path):
    images, path = np.stack([CUBE, CUBE + 1]), tmp_path / "a.npz"
    np.savez_compressed(path, images=images, labels=["Zoë", "Bob"], groups=[1, 2])
    data = load_samples(path, max_side=4, wavelengths=NM, white=np.full(5, 10))
    assert_allclose(data.images, images.reshape(2, 5, 4, 3, 3, 3).mean((3, 5)) / 10, rtol=1e-6)
    assert (data.labels.tolist(), data.groups.tolist()) == (["Zoë", "Bob"], ["1", "2"])
    assert_array_equal(data.wavelengths, NM)
    np.savez(path, images=[[1, 2], [3, np.nan]])
    with pytest.raises(ValueError, match=r"a\.npz: sample 2 .*holds NaN"):
        load_samples(path)


def test_a_folder_copied_from_windows_in_capitals(cubes):
    for path in list(cubes.glob("*/*")):
        shutil.move(path, path.with_name(path.name.upper()))
    assert_array_equal(load_dataset(cubes).images, [CUBE + n for n in range(4)])


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "cmu"},
        {"layout": "scene"},
        {"layout": "spectra"},
        {"band_axis": "2"},
        {"max_side": 0},
        {"size": (0, 4)},
    ],
)
def test_a_wrong_option_is_named(cubes, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        load_dataset(cubes, **options)


@pytest.mark.parametrize("suffix", [".hdr", ".npy", ".tif"])
@pytest.mark.parametrize("array", [NM, CUBE[0] > 9])
def test_numbers_beside_cubes_are_no_samples(tmp_path, suffix, array):
    (folder := tmp_path / "ann").mkdir()
    {".hdr": envi, ".npy": np.save, ".tif": tiff}[suffix](folder / f"1{suffix}", CUBE)
    np.save(folder / "extra.npy", array)
    data = load_dataset(tmp_path)
    assert_array_equal(data.images, [CUBE])
    assert data.skipped == (folder / "extra.npy",)


def test_a_tiff_is_a_preview_only_if_it_is_no_cube(tmp_path):
    preview = picture(tmp_path / "ann" / "1_grey.tif")
    tiff(tmp_path / "ann" / "1.tif")
    envi(tmp_path / "bob" / "1.hdr", file_type="TIFF").with_suffix(".raw").unlink()
    tiff(tmp_path / "bob" / "1.tif")
    data = load_dataset(tmp_path)
    assert_array_equal(data.images, [CUBE] * 2)
    assert data.skipped == (preview,)


def test_tiffs_that_are_given_without_their_headers_are_read(tmp_path):
    paths = (tiff(tmp_path / "a.tif"), tiff(tmp_path / "b.tiff"))
    for path in paths:
        envi(path.with_suffix(".hdr"), file_type="TIFF", wavelength=NM)
    data = load_samples(paths)
    assert_array_equal(data.images, [CUBE] * 2)
    assert_array_equal(data.wavelengths, NM)


def test_a_list_of_paths_may_have_spaces(tmp_path):
    paths = (picture(tmp_path / "1.png"), picture(tmp_path / "Ann on Monday.png"))
    (tmp_path / "a.csv").write_text("path\n1.png\nAnn on Monday.png\n")
    assert load_samples(tmp_path / "a.csv").paths == paths


def test_a_label_map_has_no_class_where_it_is_transparent_and_holds_no_text(tmp_path):
    pixels = np.full((12, 9, 4), (255, 255, 255, 0), np.uint8)
    pixels[2, 3] = (255, 0, 0, 255)
    scene = envi(tmp_path / "a.hdr")
    data = load_dataset(scene, label_map=picture(tmp_path / "map.png", pixels))
    assert data.positions.tolist() == [[2, 3]]
    with pytest.raises(ValueError, match="label map needs whole numbers"):
        load_dataset(scene, label_map=np.full((12, 9), "skin"))


def test_labels_that_do_not_settle_the_samples_are_explained(tmp_path):
    np.savez(tmp_path / "a.npz", images=CUBE, labels=np.eye(5))
    with pytest.raises(ValueError, match="labels is 5 x 5"):
        load_dataset(tmp_path / "a.npz")
    data = load_dataset(mat_5(tmp_path / "a.mat", images=CUBE[..., :5], labels=np.arange(5)))
    assert_array_equal(data.images[1], CUBE[..., 1])
    assert "last axis" in data.notes[0]
