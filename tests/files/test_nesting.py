"""Sessions, cameras' own folders and unpacked archives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from files.writers import CUBE, band_folder, envi, picture
from hsface.io import NoLabels, load_dataset, load_samples, read_cube

FOUR = [CUBE + n for n in range(4)]


def write(root, *names):
    for n, name in enumerate(names):
        envi(root / f"{name}.hdr", CUBE + n)
    return root


def scan(folder, cube=CUBE):
    """As a Specim camera saves one."""
    name = folder.name
    envi(folder / "capture" / f"{name}.hdr", cube, "bil")
    for reference in ("WHITEREF", "DARKREF", "WHITEDARKREF", "REFLECTANCE"):
        envi(folder / "capture" / f"{reference}_{name}.hdr", CUBE[:, :2], "bil")
    envi(folder / "results" / f"REFLECTANCE_{name}.hdr", cube / 2, suffix=".dat")
    picture(folder / f"{name}.png")
    return folder


def test_sessions_inside_people_are_groups(tmp_path):
    data = load_dataset(write(tmp_path, "ann/day1/1", "ann/day2/1", "bob/day1/1", "bob/day2/x/1"))
    assert_array_equal(data.images, FOUR)
    assert data.labels.tolist() == ["ann", "ann", "bob", "bob"]
    assert (data.groups.tolist(), data.skipped) == (["day1", "day2"] * 2, ())
    assert load_samples(tmp_path / "ann").labels.tolist() == ["", ""]
    with pytest.raises(NoLabels):
        load_dataset(tmp_path / "ann")


@pytest.mark.parametrize("names", [("test", "train"), ("2024-01-31", "2024-02-01")])
def test_people_inside_sessions(tmp_path, names):
    write(tmp_path, *(f"{session}/{person}/1" for session in names for person in ("ann", "bob")))
    for data in (load_dataset(tmp_path), load_samples(tmp_path)):
        assert_array_equal(data.images, FOUR)
        assert (data.labels.tolist(), data.layout) == (["ann", "bob"] * 2, "sessions")
        assert_array_equal(data.groups, np.repeat(names, 2))


@pytest.mark.parametrize("outer", ["ab", "a"])
def test_where_either_level_may_be_the_person_the_layout_decides(tmp_path, outer):
    write(tmp_path, *(f"{first}/{second}/1" for first in outer for second in "xy"))
    with pytest.raises(ValueError, match="`people` if it is a, or `sessions` if it is x"):
        load_dataset(tmp_path)
    assert_array_equal(load_dataset(tmp_path, layout="people").labels, np.repeat([*outer], 2))
    assert load_dataset(tmp_path, layout="sessions").labels.tolist() == [*"xy"] * len(outer)


def test_folders_that_nobody_shares_are_no_groups_and_links_do_not_loop(tmp_path):
    write(tmp_path, "ann/a/1", "ann/b/1", "bob/c/1", "bob/d/1")
    (tmp_path / "ann" / "a" / "up").symlink_to(tmp_path)
    data = load_dataset(tmp_path)
    assert (data.labels.tolist(), data.groups) == (["ann", "ann", "bob", "bob"], None)


def test_beside_a_persons_own_files_only_sessions_are_read(tmp_path):
    data = load_dataset(write(tmp_path, "ann/1", "ann/monday/1", "ann/rejects/1"))
    assert_array_equal(data.images, FOUR[:2])
    assert data.skipped == (tmp_path / "ann" / "rejects",)
    assert len(load_dataset(tmp_path, layout="people").images) == 3


def test_photographs_and_bands_in_sessions(tmp_path):
    for name in ("ann/monday", "ann/friday", "bob/monday"):
        picture(tmp_path / "photographs" / name / "1.jpg")
        band_folder(tmp_path / "bands" / name / "smile")
    for name in ("photographs", "bands"):
        data = load_dataset(tmp_path / name)
        assert data.labels.tolist() == ["ann", "ann", "bob"]
        assert data.groups.tolist() == ["friday", "monday", "monday"]


@pytest.mark.parametrize(
    "names", [("ann/1", "bob/1"), ("ann", "bob"), ("ann/day1/7", "bob/day1/8")]
)
def test_a_scan_is_its_counts_and_never_its_preview(tmp_path, names):
    first, _ = (scan(tmp_path / name, CUBE + n) for n, name in enumerate(names))
    data = load_dataset(tmp_path)
    assert_array_equal(data.images, FOUR[:2])
    assert (data.labels.tolist(), data.groups) == (["ann", "bob"], None)
    assert_array_equal(load_samples(first).images, [CUBE])
    with pytest.raises(NoLabels):
        load_dataset(first)
    with pytest.raises(ValueError, match="other folders"):
        read_cube(first)


@pytest.mark.parametrize("root", ["download", "faces"])
def test_an_unpacked_archive(tmp_path, root):
    write(tmp_path / root, "faces/ann/1", "faces/bob/1")
    if root == "download":
        envi(tmp_path / root / "__MACOSX" / "faces" / "ann" / "._1.hdr")
    for read in (load_dataset, load_samples):
        assert read(tmp_path / root).labels.tolist() == ["ann", "bob"]


@pytest.mark.parametrize("name", ["white_1", "1_white", "Dark_current", "a_DARKREF", "whitecal"])
def test_references_by_other_names_are_no_samples(tmp_path, name):
    data = load_dataset(write(tmp_path, "ann/whitehead", "Eve White/white_1", f"ann/{name}"))
    assert_array_equal(data.images, FOUR[:2])


def test_landmarks_do_not_displace_their_photographs(tmp_path):
    picture(tmp_path / "ann" / "1.png")
    np.save(tmp_path / "ann" / "1.npy", np.ones((68, 2)))
    assert_array_equal(load_dataset(tmp_path).images, [CUBE[0] >> 8])


def test_folders_of_other_band_numbers_do_not_stack(tmp_path):
    for name, numbers in {"ann": (1, 2, 4), "bob": (1, 3, 4)}.items():
        for number in numbers:
            picture(tmp_path / name / f"band_{number}.png")
    with pytest.raises(ValueError, match=r"bob has numbers \[1, 3, 4\]"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, wavelengths="450,550,650").images.shape[:2] == (2, 3)


def test_a_wrapper_is_not_taken_for_one_person_with_many_band_folders(tmp_path):
    for name in ("ann/band_1", "ann/band_2", "bob/band_1", "bob/band_2"):
        picture(tmp_path / "faces" / f"{name}.png")
    with pytest.raises(ValueError, match="either folder may be the person"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, layout="bands").labels.tolist() == ["faces", "faces"]
    assert load_dataset(tmp_path / "faces").labels.tolist() == ["ann", "bob"]


def test_many_bands_are_not_guessed_from_an_oblong_shape(tmp_path):
    np.save(tmp_path / "crop.npy", np.zeros((200, 145, 83), np.uint8))
    with pytest.raises(ValueError, match="may be first or last"):
        read_cube(tmp_path / "crop.npy")


def test_a_name_in_two_spellings_is_not_two_people(tmp_path):
    with pytest.raises(ValueError, match="'ann' and 'Ann' differ only in case"):
        load_dataset(write(tmp_path, "test/ann/1", "train/Ann/1"))
