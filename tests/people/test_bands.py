"""Cubes, with and without a model."""

import shutil

import numpy as np
import pytest

from hsface import KSRVS, BandModel
from hsface.bands.camera import Camera
from hsface.io import Dataset
from hsface.people import FaceGallery, recogniser_input, summarise
from hsface.people.matching import Bands


def dataset(values, wavelengths=None, good=None):
    paths = tuple(f"{n}.hdr" for n in range(len(values)))
    return Dataset(values, np.full(len(values), "x"), wavelengths, paths, good_bands=good)


@pytest.fixture(params=[None, 25], ids=["bands", "filters"])
def selector(request, selectors):
    return selectors[request.param]


def test_all_bands_or_the_chosen_ones_in_any_order(selector, cubes, rng):
    values, _, nm = cubes
    chosen, chosen_nm = selector.transform(values), selector.wavelengths_
    mixed = rng.permutation(len(nm))
    for data in [
        dataset(values, nm),
        dataset(values),
        dataset(values[:, mixed], nm[mixed]),
        dataset(np.concatenate([values[:, :1], values], axis=1), np.append(300, nm)),
        dataset(chosen, chosen_nm),
        dataset(chosen),
        dataset(chosen[:, [2, 0, 1]], chosen_nm[[2, 0, 1]] + 0.4),
    ]:
        vectors = recogniser_input(data, selector.model_)
        np.testing.assert_allclose(vectors, selector.embed(values), atol=1e-6)


def test_other_bands_are_refused_with_both_lists(selector, cubes):
    values, _, nm = cubes
    own, k = ", ".join(f"{v:g}" for v in selector.wavelengths_), selector.transform(values)
    for data, message in [
        (
            dataset(values, nm + 5),
            f"17 bands at 405, 425, .*, but the model takes 3 bands at {own}",
        ),
        (dataset(k, np.array([1.0, 2, 3])), f"3 bands at 1, 2, 3 nm, but .* {own}"),
        (dataset(values[:, :5]), f"5 bands without wavelengths, but .* {own}.*give its wavel"),
        (dataset(values[:, 0]), "one band, but"),
        (dataset(values[..., 0, 0], nm), "holds spectra, but the model takes images"),
        (dataset(values, nm, ~selector.support_), "needs the band at .* nm, which is bad in"),
        (dataset(k[:, [0, 0, 1, 2]], selector.wavelengths_[[0, 0, 1, 2]]), "cannot be told apart"),
    ]:
        with pytest.raises(ValueError, match=message):
            recogniser_input(data, selector.model_)


def test_filters_need_every_band_that_they_see(selectors, cubes):
    values, _, nm = cubes
    selector = selectors[25]
    some = selector.support_.copy()
    some[some.argmin()] = True
    with pytest.raises(ValueError, match="from its filters, or all 17 bands"):
        recogniser_input(dataset(values[:, some], nm[some]), selector.model_)


def test_k_bands_of_a_falling_spectrum_need_their_wavelengths():
    bands = Bands(Camera.checked(3, [700, 600, 500], None), np.array([0, 2]))
    assert bands.among(Camera.checked(2, [500, 700], None), "a", "b").places.tolist() == [1, 0]
    with pytest.raises(ValueError, match="give its wavelengths"):
        bands.among(Camera.checked(2, None, None), "a", "b")


def test_a_gallery_answers_alike_for_both_kinds_of_cube(selector, cubes, path):
    values, names, nm = cubes
    chosen, chosen_nm = selector.transform(values)[:, ::-1], selector.wavelengths_[::-1]
    gallery = FaceGallery(path, selector.model_)
    gallery.enroll(values[:12:2], names[:12:2], wavelengths=nm)
    assert len(gallery.enroll(chosen[::2], names[::2], wavelengths=chosen_nm).repeated) == 6
    vectors = selector.embed(values)
    expected = KSRVS().fit(vectors[::2], names[::2]).identify(vectors[1::2], 0.2)
    for X, wavelengths in [(values, nm), (chosen, chosen_nm)]:
        answers = gallery.identify(X[1::2], 0.2, wavelengths=wavelengths)
        assert [a.candidates[0].name for a in answers] == expected.labels.tolist()
        np.testing.assert_allclose([a.match for a in answers], expected.ranking.match, atol=1e-3)


def test_without_a_model_bad_bands_are_dropped(cubes, path):
    values, names, nm = cubes
    good, spoilt = np.arange(17) != 4, values.copy()
    spoilt[:, 4] = np.nan
    np.testing.assert_array_equal(recogniser_input(dataset(spoilt, nm, good)), values[:, good])
    gallery = FaceGallery(path)
    gallery.enroll(dataset(spoilt[::2], nm, good), names[::2])
    assert summarise(path)["wavelengths"] == nm[good].tolist()
    expected = KSRVS().fit(values[::2, good], names[::2]).rank(values[1::2, good]).match
    for X, wavelengths in [
        (values, None),
        (values[:, ::-1], nm[::-1]),
        (values[:, good], nm[good]),
    ]:
        answers = gallery.identify(X[1::2], 1, wavelengths=wavelengths)
        assert [a.match for a in answers] == expected.tolist()
    with pytest.raises(ValueError, match=r"at 410, .*people.gallery takes 16 bands at 400, "):
        gallery.identify(values, 1, wavelengths=nm + 10)


@pytest.mark.parametrize("with_model", [False, True])
def test_counts_and_reflectance_do_not_mix(selectors, cubes, path, tmp_path, with_model):
    values, names, nm = cubes
    gallery = FaceGallery(path, selectors[None].model_ if with_model else None)
    gallery.enroll(values[1:], names[1:], wavelengths=nm)
    np.save(file := tmp_path / "cube.npy", values[0])
    options = {"wavelengths": nm, "band_axis": "first"}
    assert gallery.identify_files(file, 1, **options)[0].source == str(file)
    with pytest.raises(ValueError, match=r"cube.npy has values of about 0\.\d+, but .*--white"):
        gallery.enroll_files(file, names[0], white=np.full(17, 255), **options)
    with pytest.raises(ValueError, match="same units"):
        gallery.identify(values * 257.0, 1)


def test_a_model_refuses_other_units(selectors, cubes):
    with pytest.raises(ValueError, match="but the model takes about"):
        recogniser_input(dataset(cubes[0] / 255), selectors[None].model_)


def test_a_gallery_finds_its_model_and_refuses_another(selectors, cubes, path, tmp_path):
    values, names, _ = cubes
    own, other = tmp_path / "kept" / "own", tmp_path / "other"
    selectors[None].model_.save(own)
    selectors[25].model_.save(other)
    FaceGallery(path, own).enroll(values, names)

    def check(*opened):
        assert FaceGallery(*opened).identify(values[:1], 1)[0].name == names[0]

    check(path)
    check(path, selectors[None].model_)
    check(shutil.copy(path, tmp_path / "alone"))
    with pytest.raises(ValueError, match=r"own \(fingerprint \w+\), but .*other \(fingerprint"):
        check(path, other)
    path = path.parent.rename(tmp_path / "moved") / path.name
    check(path)

    (path.parent / "own").rename(tmp_path / "renamed")
    with pytest.raises(ValueError, match=r"own .*no longer there.*--model"):
        check(path)
    shutil.copy(other, path.parent / "own")
    with pytest.raises(ValueError, match="in its place"):
        check(path)
    assert FaceGallery(path).remove(names[-1]) == {names[-1]: 4}
    FaceGallery(path, tmp_path / "renamed").enroll(values[:1], names[0])
    check(path)


def test_a_gallery_without_a_model_refuses_one(selectors, cubes, path, tmp_path):
    FaceGallery(path).enroll(*cubes[:2])
    selectors[None].model_.save(tmp_path / "model")
    with pytest.raises(ValueError, match="made without a model, but the model"):
        FaceGallery(path, BandModel.open(tmp_path / "model")).identify(cubes[0], 1)
