"""Wavelengths, constraints and filters."""

import itertools

import numpy as np
import pytest

from drivers.planted import planted
from hsface import BandModel, BandSelector, study_bands
from hsface.bands.spectrum import Rules, filter_responses

NM = 400.0 + 10 * np.arange(16)  # the planted bands are at 420, 470 and 510


def fitted(k=3, X=None, **settings):
    default, y = planted()
    settings = {"wavelengths": NM, "shortlist": 4, "n_steps": 2, **settings}
    return BandSelector(k, **settings).fit(default if X is None else X, y)


@pytest.mark.parametrize(
    ("k", "settings", "expected"),
    [
        (2, {"band_range": (450, 600)}, [470, 510]),
        (2, {"exclude": [468]}, [420, 510]),
        (1, {"exclude": [(400, 430), 510]}, [470]),
        (4, {"require": 550}, [420, 470, 510, 550]),
        (2, {"min_spacing": 60}, [420, 510]),
        (4, {"min_spacing": 50}, [400, 450, 500, 550]),
        (2, {"wavelengths": None, "band_range": (0, 8)}, [2, 7]),
        (2, {"wavelengths": NM[::-1], "band_range": (400, 500)}, [480, 440]),
    ],
)
def test_constraints_are_obeyed(k, settings, expected):
    assert fitted(k, **settings).wavelengths_.tolist() == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"band_range": (400, 410)}, "band_range and exclude leave 2 bands"),
        ({"band_range": (0.4, 0.5)}, "the bands run from 400 to 550"),
        ({"band_range": (500, 400)}, r"\(lowest, highest\)"),
        ({"require": [700]}, "the nearest band is at 550"),
        ({"require": [400, 410, 420, 430]}, "4 bands are required"),
        ({"require": [420], "exclude": [420]}, "420 is also excluded"),
        ({"require": [420], "band_range": (450, 550)}, "outside band_range"),
        ({"require": [420, 430], "min_spacing": 20}, "420 and 430 are closer"),
        ({"min_spacing": 80}, "leaves room for 2"),
        ({"min_spacing": 75, "require": [470]}, "leaves room for 2"),
        ({"exclude": (400, 420)}, "ambiguous"),
        ({"good_bands": NM != 420, "require": [420]}, "420 is marked as bad"),
        ({"good_bands": NM < 420}, "only 2 good bands"),
        ({"good_bands": NM < 0}, "every band as bad"),
        ({"good_bands": np.arange(16)}, "one True or False for each of 16"),
        ({"min_spacing": -1}, "min_spacing"),
        ({"filter_width": 0}, "filter_width"),
        ({"wavelengths": NM[1:]}, "X has 16 bands"),
    ],
)
def test_constraints_that_cannot_be_met_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        fitted(**settings)


@pytest.mark.parametrize("seed", range(20))
def test_a_band_is_permitted_exactly_when_a_full_set_holds_it(seed):
    rng = np.random.default_rng(seed)
    nm, spacing = rng.permutation(30)[:9].astype(float), int(rng.integers(2, 8))
    sets = [
        s for s in itertools.combinations(range(9), 3) if min(np.diff(sorted(nm[[*s]]))) >= spacing
    ]
    rules = Rules(nm, np.ones(9, bool), 3, spacing=spacing)
    assert {band for band in range(9) if rules.permit([band])} == set().union(*sets)


def test_a_filter_has_its_width_whatever_the_sampling():
    responses = filter_responses(NM, 40)
    assert responses[8, 6] / responses[8, 8] == pytest.approx(0.5)
    uneven = np.r_[np.arange(400, 500, 1.0), np.arange(500, 600, 5.0)]
    assert (filter_responses(uneven, 30) @ uneven)[100] == pytest.approx(500, abs=0.2)


def test_a_wide_filter_prefers_a_broad_feature_to_a_line_among_loud_neighbours():
    _, y = planted()
    X = np.random.default_rng(1).normal(size=(400, 16))
    X[:, [1, 3]] *= 100
    X[:, 2] += 3 * y
    X[:, 9:14] += 0.5 * y[:, None]
    assert fitted(1, X).wavelengths_.tolist() == [420]
    selector = fitted(1, X, filter_width=30)
    assert selector.wavelengths_.tolist() == [510]
    np.testing.assert_allclose(selector.transform(X)[:, 0], X @ filter_responses(NM, 30)[11])


def test_a_filter_does_not_revive_a_dead_band():
    X, _ = planted()
    X[:, 5] = 0
    with pytest.raises(ValueError, match="450 is constant"):
        fitted(3, X, filter_width=30, require=[450])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("width", [None, 15])
def test_what_bad_bands_hold_changes_nothing(width):
    (X, y), good = planted((2, 2)), np.ones(16, int)
    good[[2, 6, 8]] = 0
    junk = X.copy()
    junk[:, 2], junk[::2, 6], junk[:, 8] = np.nan, np.inf, 1e30 * y[:, None, None]
    clean, dirty = (fitted(2, data, good_bands=good, filter_width=width) for data in (X, junk))
    assert dirty.wavelengths_.tolist() == clean.wavelengths_.tolist() and good[dirty.support_].all()
    np.testing.assert_array_equal(dirty.embed(np.ma.masked_invalid(junk)), clean.embed(X))
    study = study_bands(dirty, junk, y, resamples=1)
    assert study.all_bands.bands.tolist() == np.flatnonzero(good).tolist()
    assert all(good[trial.bands].all() for trial in study.even.values())
    junk[5, 3, 0, 1] = np.nan
    with pytest.raises(ValueError, match=r"sample 5, at \(3, 0, 1\)"):
        dirty.transform(junk)


def test_a_saved_model_knows_its_filters_and_they_pass_over_bad_bands(tmp_path):
    fitted(1, require=[470], good_bands=NM != 480, filter_width=30).model_.save(tmp_path / "model")
    model = BandModel.open(tmp_path / "model")
    assert model.spectrum.tolist() == NM.tolist() and model.bands.tolist() == [7]
    responses = model.camera.responses[model.bands]
    assert responses[0, 8] == 0 and responses.sum() == pytest.approx(1)
