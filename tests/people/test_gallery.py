"""Enrolling, identifying and removing."""

import stat
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

import hsface_kernels as hk
from hsface import KSRVS
from hsface.io import load_samples
from hsface.people import FaceGallery, intake, summarise, thresholds
from people.conftest import beside


def assert_same(answers, found):
    assert [a.known for a in answers] == found.known.tolist()
    assert [[c.name for c in a.candidates] for a in answers] == found.ranking.labels.tolist()
    assert [a.match for a in answers] == found.ranking.match.tolist()
    assert {a.threshold for a in answers} == {found.threshold}


@pytest.mark.parametrize("settings", [{}, {"features": "pixels", "virtual": "noise"}])
def test_enrolling_in_steps_answers_as_fitting_at_once(path, faces, settings, device):
    images, names = faces
    FaceGallery(path, **settings).enroll(images[:24:2], names[:24:2])
    gallery = FaceGallery(path, device=device)
    for n in range(24, 60, 2):
        gallery.enroll(images[n : n + 1], names[n])
    at_once = KSRVS(**settings, device=device).fit(images[:60:2], names[:60:2])
    assert_same(gallery.identify(images[1::2], 0.1), at_once.identify(images[1::2], 0.1))

    FaceGallery(path).remove("synthetic-1", "synthetic-2")
    at_once.fit(images[12:60:2], names[12:60:2])
    assert_same(gallery.identify(images[1::2], 0.1), at_once.identify(images[1::2], 0.1))


def test_a_large_gallery_calibrates_once_after_each_change(gallery, path, faces, monkeypatch):
    calls, threshold = [], KSRVS.threshold
    expected, before = gallery.threshold(0.1), path.read_bytes()
    monkeypatch.setattr(thresholds, "_LEAST_IMAGES", 10)
    monkeypatch.setattr(KSRVS, "threshold", lambda s, r: calls.append(r) or threshold(s, r))
    assert [FaceGallery(path).threshold(0.1) for _ in range(2)] == [expected] * 2
    assert (calls, path.read_bytes()) == ([0.1], before)

    kept = path.with_name(".people.gallery.thresholds")
    whole = kept.read_bytes()
    for damaged in (whole[:-9], whole.replace(b": ", b":-")):
        assert damaged != whole
        kept.write_bytes(damaged)
        assert FaceGallery(path).threshold(0.1) == expected
    gallery.remove("synthetic-1")
    assert not kept.exists()
    kept.write_bytes(whole)  # as a search that began before the change would
    gallery.threshold(0.1)
    assert len(calls) == 4


def test_only_new_images_are_described(gallery, faces, monkeypatch):
    counts, describe = [], KSRVS.describe
    monkeypatch.setattr(KSRVS, "describe", lambda s, X: counts.append(len(X)) or describe(s, X))
    done = gallery.enroll(faces[0][:5], "synthetic-1")
    assert (counts, len(done.added), len(done.repeated)) == ([2], 2, 3)


def test_a_stranger_has_no_name_and_an_answer_cites_its_images(gallery, faces):
    images, names = faces
    answers = gallery.identify(images[::6], 0.05)
    assert {(a.known, a.name) for a in answers[8:]} == {(False, None)}
    for answer, name in zip(answers, names[:48:6], strict=False):
        assert (answer.known, answer.name) == (True, name)
        assert sorted(answer.candidates[0].images) == sorted(gallery.people[name])


def test_an_image_counts_once(gallery, path, faces):
    images, before = faces[0], beside(path)
    for copy in (images[:3], images[:3].astype(float), images[:3] * np.float32(256.7)):
        done = gallery.enroll(copy, "synthetic-1")
        assert not done.added
        assert [first.source for _, first in done.repeated] == ["0", "1", "2"]
        assert beside(path) == before
    assert len(gallery.enroll(images[[4, 4, 5]], "synthetic-1").added) == 2


@pytest.mark.parametrize(("rows", "other"), [([70, 0], "synthetic-1"), ([70, 70], "Ann")])
def test_one_image_under_two_names_is_refused(gallery, path, faces, rows, other):
    before = beside(path)
    with pytest.raises(ValueError, match=f"two people: .*'Bob'.*'{other}'"):
        gallery.enroll(faces[0][rows], ["Ann", "Bob"])
    assert beside(path) == before


def test_names_that_differ_in_normal_form_are_one_person(path, faces):
    gallery, parted = FaceGallery(path), unicodedata.normalize("NFD", "Zoë")
    gallery.enroll(faces[0][:4], ["Zoë", parted, " Zoë ", "stray \udcff\0"])
    assert list(gallery.people) == ["Zoë", "stray \udcff\0"]
    assert gallery.identify(faces[0][3:4], 1)[0].name == "stray \udcff\0"
    assert gallery.remove(parted, "Zoë") == {"Zoë": 3}


def test_nothing_of_a_removed_person_is_left(gallery, path, faces):
    without = path.read_bytes()
    gallery.enroll(faces[0][66:], "Quentin", sources=[f"/secret/{n}.png" for n in range(6)])
    traces = [b"Quentin", b"secret", hk.Gallery.open(path).vectors[-1, :8].numpy().tobytes()]
    assert all(trace in path.read_bytes() for trace in traces)
    path.chmod(0o644)
    assert gallery.remove("Quentin") == {"Quentin": 6}
    assert sorted(beside(path).values()) == [b"", without]
    assert {stat.S_IMODE(file.stat().st_mode) for file in beside(path)} == {0o600}


def test_an_unknown_name_changes_nothing(gallery, path):
    before = beside(path)
    with pytest.raises(ValueError, match=r"nobody named 'SYNTHETIC-2'.*mean 'synthetic-2'"):
        gallery.remove("synthetic-1", "SYNTHETIC-2")
    assert beside(path) == before


def test_the_last_person_can_be_removed(gallery, path, faces):
    gallery.remove(*gallery.people)
    assert summarise(path)["images"] == 0
    with pytest.raises(ValueError, match="is empty"):
        gallery.identify(faces[0][:1], 1)
    gallery.enroll(faces[0][:2], "Ann")
    assert gallery.identify(faces[0][2:3], 1)[0].name == "Ann"


def test_one_person_and_one_image_each(path, faces):
    images, names = faces
    gallery = FaceGallery(path, n_neighbors=1000)
    gallery.enroll(images[:1], names[0])
    with pytest.raises(ValueError, match=r"too small.*one person"):
        gallery.identify(images[1:2], 0.5)
    gallery.enroll(images[6::6], names[6::6])
    with pytest.raises(ValueError, match=r"too small.*12 people with 12 images"):
        gallery.identify(images[1::6])
    assert [a.name for a in gallery.identify(images[::6], 0.1)] == names[::6].tolist()


@pytest.mark.parametrize(("value", "cause"), [(0, "is blank"), (255, "is blank"), (np.nan, "NaN")])
def test_an_unusable_image_is_named(gallery, path, faces, value, cause):
    images, before = faces[0][66:69].astype(float), beside(path)
    images[1] = value
    with pytest.raises(ValueError, match=f"b.png .*{cause}"):
        gallery.enroll(images, "Ann", sources=["a.png", "b.png", "c.png"])
    with pytest.raises(ValueError, match=f"sample 1 .*{cause}"):
        gallery.identify(images, 1)
    assert beside(path) == before


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (None, "y must give"),
        (["Ann"], "1 names, but X has 2"),
        (["Ann", " "], "1 has no name"),
        (["Ann", np.nan], "1 has no name"),
    ],
)
def test_every_sample_needs_a_name(path, faces, names, cause):
    with pytest.raises(ValueError, match=cause):
        FaceGallery(path).enroll(faces[0][:2], names)
    assert not beside(path)


@pytest.mark.parametrize(
    "names", [torch.tensor([7, 8]), np.array([[7], [8]]), np.array([7.0, 8]), [b"7", b"8"]]
)
def test_a_name_does_not_depend_on_its_container(path, faces, names):
    assert list(FaceGallery(path).enroll(faces[0][:2], names).people) == ["7", "8"]


@pytest.mark.parametrize("name", ["anna berg", "Anna  Berg"])
def test_a_name_spelt_anew_does_not_make_a_second_person(path, faces, name):
    FaceGallery(path).enroll(faces[0][:1], "Anna Berg")
    with pytest.raises(ValueError, match="from 'Anna Berg' only in case or spaces"):
        FaceGallery(path).enroll(faces[0][1:2], name)


def test_the_rows_of_one_picture_are_not_enrolled_as_samples(path, faces):
    for picture in (faces[0][0], np.dstack(faces[0][:3])):
        with pytest.raises(ValueError, match="may be one image or 56 samples"):
            FaceGallery(path).enroll(picture, "Ann")
    assert not beside(path)


def test_a_picture_of_other_proportions_is_refused(gallery, faces, tmp_path):
    picture = Image.fromarray(faces[0][3])
    picture.resize((200, 200)).save(square := tmp_path / "square.png")
    picture.resize((320, 240)).save(wide := tmp_path / "wide.png")
    assert gallery.identify_files(square, 1)[0].name == "synthetic-1"
    with pytest.raises(ValueError, match=r"wide.png has 240 x 320 .* 56 x 46"):
        gallery.identify_files(wide, 1)
    with pytest.raises(ValueError, match="or a file read with it has 240 x 320"):
        gallery.enroll_files([square, wide], "Ann")


def test_a_mismatch_names_both_sides(gallery, path, faces, monkeypatch):
    images, before = faces[0][66:], beside(path)
    for opened, X, message in [
        (gallery, images[:, :40], "40 x 46 pixels, but .*people.gallery holds .* 56 x 46"),
        (gallery, images[:, 0], "other vectors, but .* 56 x 46"),
        (gallery, np.stack([images] * 3, axis=1), "3 bands .*, but .* takes one band"),
        (FaceGallery(path, features="pixels"), images, "features='auto', not 'pixels'"),
        (FaceGallery(path, max_side=32), images, "max_side=64, not 32"),
    ]:
        with pytest.raises(ValueError, match=message):
            opened.enroll(X, "Ann")
        with pytest.raises(ValueError, match=message):
            opened.identify(X, 1)
    assert beside(path) == before

    monkeypatch.setattr(intake, "FEATURE_VERSION", 999)
    with pytest.raises(ValueError, match=r"features of version \d+, but .* version 999"):
        FaceGallery(path).identify(images, 1)
    assert gallery.remove("synthetic-1") == {"synthetic-1": 3}


def test_settings_must_be_fit_to_keep(path):
    with pytest.raises(ValueError, match="random_state must be an integer"):
        FaceGallery(path, random_state=None)
    with pytest.raises(TypeError, match="neighbours"):
        FaceGallery(path, neighbours=3)


def test_wider_vectors_lose_nothing(path, rng):
    gallery, rows = FaceGallery(path), rng.normal(size=(4, 9))
    gallery.enroll(rows[:2].astype(np.float32), ["a", "b"])
    gallery.enroll(rows[2:], ["c", "d"])
    np.testing.assert_array_equal(hk.Gallery.open(path).vectors[2:], KSRVS().describe(rows[2:]))
    assert [a.name for a in gallery.identify(rows, 1)] == list("abcd")


def test_large_photographs_shrink_alike_every_time(path, faces, tmp_path):
    files = [tmp_path / f"{n}.png" for n in range(4)]
    sizes = [(250, 301), (250, 301), (250, 301), (500, 602)]
    for file, image, size in zip(files, faces[0][[0, 6, 12, 6]], sizes, strict=True):
        Image.fromarray(image).resize(size).save(file)
    gallery = FaceGallery(path)
    for file, name in zip(files, "abc", strict=False):
        gallery.enroll_files(file, name)
    assert summarise(path)["size"] == [61, 50]
    assert not gallery.enroll_files(files[0], "a").added
    answers = gallery.identify_files(files, 1)
    assert [a.name for a in answers] == list("abcb")
    at_once = load_samples(files[:3], max_side=64).images
    assert_same(answers[:3], KSRVS().fit(at_once, list("abc")).identify(at_once, 1))
    assert answers[3].candidates[0].images == [str(files[1])]


def test_real_faces_are_all_new_but_for_yales_copies(path, data_folder):
    assert len(FaceGallery(path).enroll_files(data_folder / "orl").added) == 400
    path.unlink()
    done = FaceGallery(path).enroll_files(data_folder / "yale")
    assert (len(done.added), len(done.repeated)) == (156, 9)
