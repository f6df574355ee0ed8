import numpy as np
import pytest
from PIL import ExifTags, Image

from hsface import load_dataset
from hsface.io import NoLabels

GREY = np.random.default_rng(0).integers(256, size=(12, 8), dtype=np.uint8)


def load_alone(tmp_path, image, name, max_side=None, **options):
    (tmp_path / "person").mkdir()
    image.save(tmp_path / "person" / name, **options)
    return load_dataset(tmp_path, max_side=max_side).images[0]


def test_people_and_photographs_come_in_numeric_order(folder):
    (folder / "p1").rename(folder / "P10")
    (folder / "p2" / "1.png").rename(folder / "p2" / "10.PNG")
    data = load_dataset(str(folder))
    assert data.labels.tolist() == ["p2"] * 4 + ["p3"] * 4 + ["P10"] * 4
    assert [path.name for path in data.paths[:4]] == ["2.png", "3.png", "4.png", "10.PNG"]
    np.testing.assert_array_equal(data.images, [Image.open(path) for path in data.paths])
    assert data.wavelengths is None


def test_stray_files_are_skipped_and_listed(folder):
    clean = load_dataset(folder)
    files = [".DS_Store", "README", "p1/._1.png", "p1/Thumbs.db", "p2/notes.txt", "p2/scan.pdf"]
    folders = [".git", "__MACOSX", "empty", "p3/old"]
    for name in files:
        (folder / name).write_text("P1 was photographed on a Monday")
    for name in folders:
        (folder / name).mkdir()
    for name in ("__MACOSX/1.png", ".git/1.png", "cover.png"):
        Image.fromarray(GREY).save(folder / name)
    data = load_dataset(folder)
    np.testing.assert_array_equal(data.images, clean.images)
    assert set(data.skipped) == {folder / name for name in [*files, *folders, "cover.png"]}


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif"])
def test_16_bit_values_are_not_clipped(tmp_path, name):
    deep = GREY.astype(np.uint16) * 251
    np.testing.assert_array_equal(load_alone(tmp_path, Image.fromarray(deep), name), deep)


def test_8_bit_images_among_16_bit_ones_share_their_scale(folder):
    clean = load_dataset(folder).images
    Image.fromarray(clean[0].astype(np.uint16) * 257).save(folder / "p1" / "1.png")
    np.testing.assert_array_equal(load_dataset(folder).images, clean * 257)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "subject01.happy"])
def test_a_palette_gives_grey_values(tmp_path, name):
    image = Image.fromarray(255 - GREY)
    image.putpalette(np.arange(255, -1, -1, dtype=np.uint8).repeat(3).tobytes())
    kind = "PNG" if name == "a.png" else "GIF"
    np.testing.assert_array_equal(load_alone(tmp_path, image, name, format=kind), GREY)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "CMYK", "F"])
def test_other_modes_give_the_same_grey(tmp_path, mode):
    image = Image.fromarray(GREY).convert(mode)
    np.testing.assert_array_equal(load_alone(tmp_path, image, "a.tif"), GREY)


@pytest.mark.parametrize(("name", "tolerance"), [("a.jpg", 2), ("a.png", 0), ("a.tif", 0)])
def test_exif_rotation_is_applied(tmp_path, name, tolerance):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    options = {"quality": 100} if name == "a.jpg" else {}
    image = load_alone(tmp_path, Image.fromarray(np.rot90(GREY)), name, exif=exif, **options)
    np.testing.assert_allclose(image, GREY, atol=tolerance, rtol=0)


def test_mixed_sizes_take_the_commonest(folder):
    clean = load_dataset(folder).images
    Image.open(folder / "p1" / "1.png").resize((138, 168)).save(folder / "p1" / "1.png")
    images = load_dataset(folder).images
    np.testing.assert_array_equal(images[1:], clean[1:])
    assert np.abs(images[0] - clean[0]).mean() < 3


def test_max_side_takes_block_means(tmp_path):
    image = load_alone(tmp_path, Image.fromarray(GREY), "a.png", max_side=7)
    np.testing.assert_array_equal(image, GREY.reshape(6, 2, 4, 2).mean(axis=(1, 3)))


@pytest.mark.parametrize("suffix", ["png", "jpg", "pgm", "gif", "tif", "bmp", "webp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_cut_off_file_is_named(folder, suffix, share):
    path = folder / "p2" / f"cut.{suffix}"
    Image.open(folder / "p1" / "1.png").save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"p2/cut.{suffix}"):
        load_dataset(folder)


def test_a_broken_link_is_named(folder):
    (folder / "p1" / "5.png").symlink_to(folder / "gone.png")
    with pytest.raises(ValueError, match=r"p1/5\.png"):
        load_dataset(folder)


def test_a_stack_of_images_is_not_taken_for_its_first(tmp_path):
    image = Image.fromarray(GREY)
    with pytest.raises(ValueError, match=r"film.gif: it is an animation"):
        load_alone(tmp_path, image, "film.gif", save_all=True, append_images=[image.rotate(180)])


def test_a_wrong_folder_is_explained(folder):
    with pytest.raises(FileNotFoundError, match="nobody"):
        load_dataset(folder / "nobody")
    with pytest.raises(NoLabels, match="is a file"):
        load_dataset(folder / "p1" / "1.png")
    with pytest.raises(NoLabels, match="one folder per person"):
        load_dataset(folder / "p1")
