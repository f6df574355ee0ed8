import random

import numpy as np
import pytest
import torch
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from drivers.planted import PLANTED, assert_only_chosen_bands_have_weights, patterned, planted
from hsface import KSRVS, BandSelector, study_bands
from hsface.bands import block_split, scene_blocks
from hsface.bands.accuracy import Accuracy
from hsface.bands.splits import folds
from hsface.io.examples import indian_pines, planted_cubes


def chosen(X, y, k=3, **settings):
    selector = BandSelector(k, **{"n_steps": 2, **settings}).fit(X, y)
    return selector.get_support(indices=True).tolist()


@parametrize_with_checks([BandSelector(1, shortlist=2, n_steps=3)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_indian_pines_keeps_five_bands_and_zeroes_the_rest():
    pytest.importorskip("tensorly")
    cubes, labels, wavelengths, _ = indian_pines()
    selector = BandSelector(5, wavelengths=wavelengths).fit(cubes[::4], labels[::4])
    assert_only_chosen_bands_have_weights(selector, 5)
    assert np.count_nonzero(selector.descent_.norms[-1]) == 30
    np.testing.assert_array_equal(selector.wavelengths_, wavelengths[selector.support_])
    scores = selector.network_(selector.standardiser_(cubes[2::4]))
    assert np.mean(selector.classes_[scores.argmax(dim=1)] == labels[2::4]) > 0.9


@pytest.mark.parametrize("size", [(), (5, 5)], ids=["spectra", "cubes"])
def test_the_penalty_alone_finds_planted_bands(device, size):
    selector = BandSelector(3, shortlist=3, n_steps=300, device=device).fit(*planted(size))
    assert selector.shortlist_.tolist() == selector.get_support(indices=True).tolist() == PLANTED
    assert_only_chosen_bands_have_weights(selector, 3)


@pytest.mark.parametrize("seed", [100, 101])
def test_levels_patterns_and_textures_are_found_among_copies_in_any_order(device, seed):
    X, y, bands = planted_cubes(seed)
    assert chosen(X, y, 4, n_steps=30, device=device) == bands.tolist()
    assert chosen(X[:, ::-1], y, 4, n_steps=30, device=device) == sorted(47 - bands)


def test_exact_copies_of_a_band_take_one_place():
    X, y = planted()
    X[:, [3, 8, 12]] = X[:, PLANTED]
    first, second, third = chosen(X, y)
    assert first in (2, 3) and second in (7, 8) and third in (11, 12)


def test_a_band_that_marks_the_session_loses_once_groups_are_given():
    rng = np.random.default_rng(0)
    y, sessions = np.arange(320) // 40, np.arange(320) // 10
    X = rng.normal(size=(320, 4))
    X[:, 1] = rng.normal(size=32)[sessions] + 0.001 * X[:, 1]
    X[:, 2] += 0.7 * y
    selector = BandSelector(1, n_steps=2)
    assert selector.fit(X, y).get_support(indices=True).tolist() == [1]
    names = [f"session {number}" for number in sessions]
    assert selector.fit(X, y, groups=names).get_support(indices=True).tolist() == [2]


@pytest.mark.parametrize("k", [1, 4, 15, 16])
def test_exactly_k_remain_even_when_lambda_leaps(device, k):
    selector = BandSelector(k, shortlist=1, n_steps=1, device=device).fit(*planted(count=60))
    assert len(selector.shortlist_) == k
    assert_only_chosen_bands_have_weights(selector, k)


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (40, 35)])
def test_cubes_of_any_size(device, size):
    X, y = planted(size, count=12)
    selector = BandSelector(2, shortlist=4, n_steps=3, device=device).fit(X, y)
    assert_only_chosen_bands_have_weights(selector, 2)
    assert np.isfinite(selector.embed(X)).all()


def test_a_seed_repeats_and_leaves_the_global_generators_alone(device):
    def states():
        cuda = torch.cuda.get_rng_state().tolist() if device == "cuda" else None
        numpy = np.random.get_state()
        return torch.get_rng_state().tolist(), cuda, numpy[1].tolist(), numpy[2], random.getstate()

    def norms(seed):
        selector = BandSelector(3, shortlist=5, n_steps=20, random_state=seed, device=device)
        selector.fit(*planted((5, 5)))
        return np.vstack([selector.descent_.norms, selector.band_norms_])

    before, threads = states(), torch.get_num_threads()
    np.testing.assert_array_equal(norms(1), norms(1))
    assert not np.array_equal(norms(1), norms(2))
    assert states() == before and torch.get_num_threads() == threads
    assert not torch.backends.cudnn.deterministic


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fit_works_with_gradients_off_and_leaves_x_alone(mode):
    X, y = planted()
    with mode():
        assert chosen(X, y, shortlist=5) == PLANTED
    np.testing.assert_array_equal(X, planted()[0])


def test_constant_bands_are_never_chosen():
    X, y = planted()
    X[:, :12] = 0.1
    assert chosen(X, y, 4) == [12, 13, 14, 15]
    with pytest.raises(ValueError, match="only 4 bands of X vary"):
        BandSelector(5).fit(X, y)


def test_a_class_of_one_sample_changes_nothing_but_only_such_classes_cannot_be_validated():
    X, y = planted()
    y[0] = 99
    assert chosen(X, y) == PLANTED
    with pytest.raises(ValueError, match="no class has two samples"):
        chosen(X[:10], np.arange(10))
    with pytest.raises(ValueError, match="in different groups"):
        BandSelector(2).fit(X, y, groups=y)


def test_a_nan_pixel_is_named():
    X, y = planted((3, 3), count=20)
    X[7, 4, 1, 2] = np.nan
    with pytest.raises(ValueError, match=r"sample 7, at \(4, 1, 2\)"):
        chosen(X, y)


def test_cubes_are_transformed_and_go_through_a_pipeline():
    X, y = planted((3, 3), count=40)
    X = (1000 * (X - X.min(axis=0)) / np.ptp(X, axis=0)).astype(np.uint16) + 1
    pipeline = make_pipeline(
        BandSelector(2, n_steps=10), KSRVS(35, mu=0.01, virtual="noise", features="pixels")
    )
    pipeline.fit(X, y, bandselector__groups=np.arange(40) // 4)
    np.testing.assert_array_equal(pipeline.predict(X), y)
    selector, support = pipeline[0], pipeline[0].get_support()
    np.testing.assert_array_equal(selector.transform(X), X[:, support], strict=True)
    restored = selector.inverse_transform(X[:, support])
    np.testing.assert_array_equal(restored, X * support[:, None, None], strict=True)


@pytest.mark.parametrize(
    ("settings", "shape", "classes", "message"),
    [
        ({"n_bands": 7}, (8, 6), 2, "n_bands is 7, but X has only 6"),
        ({"n_bands": 0}, (8, 6), 2, "n_bands"),
        ({"n_steps": 0}, (8, 6), 2, "n_steps"),
        ({"side": 0}, (8, 6), 2, "side"),
        ({"device": "gpu"}, (8, 6), 2, "device"),
        ({}, (8, 6, 4), 2, r"\(n, bands, H, W\)"),
        ({}, (8, 6, 0, 4), 2, "empty"),
        ({}, (8, 6), 1, "one class"),
    ],
)
def test_bad_input_is_named(settings, shape, classes, message):
    X = np.random.default_rng(0).random(shape)
    with pytest.raises(ValueError, match=message):
        BandSelector(**settings).fit(X, np.arange(8) % classes)


def test_skin_spectra_need_few_bands(data_folder):
    from benches.bands import nist_scores, nist_spectra

    spectra, _ = nist_spectra(data_folder)
    selector = BandSelector(4).fit(spectra[:, 1:].reshape(200, -1), np.arange(200) // 2)
    whitened, shipped = nist_scores(selector, spectra, probe=0)
    assert whitened >= 0.7 and shipped >= 0.7


def test_a_study_tests_each_size_on_unseen_groups(device):
    X, y = planted()
    groups, nm = np.arange(400) // 10, 400 + 10 * np.arange(16)
    selector = BandSelector(3, wavelengths=nm, n_steps=2, device=device)
    study = study_bands(selector, X, y, groups, resamples=2)
    assert not set(groups[study.test]) & set(groups[~study.test])
    shares = [study.chosen[k].accuracy.share for k in (1, 2, 3)]
    assert shares[0] < shares[1] < 0.9 < shares[2] and study.even[3].accuracy.share < 0.5
    assert study.chosen[3].wavelengths.tolist() == [420, 470, 510]
    assert study.even[3].bands.tolist() == [2, 8, 13]
    assert study.all_bands.accuracy.total == study.test.sum()
    np.testing.assert_array_equal(study.frequency, np.isin(np.arange(16), PLANTED))
    assert not hasattr(selector, "support_")


def test_a_study_never_chooses_on_its_test_samples():
    X, y = planted()
    test = np.arange(400) >= 100
    X[test, 0] = y[test]
    study = study_bands(BandSelector(3, n_steps=2), X, y, test=test, sizes=[3], resamples=1)
    assert study.chosen[3].bands.tolist() == PLANTED and study.frequency[0] == 0
    with pytest.raises(ValueError, match="divides a group"):
        study_bands(BandSelector(3), X, y, np.arange(400) % 5, test=test)


def test_intervals_are_wilsons_and_widen_when_groups_err_together():
    from scipy.stats import binomtest

    hits = np.arange(100) < 80
    alone, grouped = Accuracy.of(hits), Accuracy.of(hits, np.arange(100) // 10)
    assert alone[2:] == pytest.approx(binomtest(80, 100).proportion_ci(method="wilson"), abs=1e-4)
    assert grouped.low < 0.5 < alone.low


def test_folds_spread_classes_and_keep_groups_whole():
    codes = np.arange(60) // 2
    assert (folds(codes, None, 2, 0).reshape(30, 2).sum(axis=1) == 1).all()
    by_group = folds(codes, np.arange(60) % 6, 3, 0).reshape(10, 6)
    assert (by_group == by_group[0]).all() and set(by_group[0]) == {0, 1, 2}


def test_patches_of_a_block_split_share_no_pixel():
    positions = np.argwhere(np.ones((40, 40)))
    train, test = block_split(positions, block=15, patch=5)
    assert np.abs(positions[train, None] - positions[test]).max(axis=2).min() == 5
    blocks = scene_blocks(positions, 15)
    assert len(set(blocks)) == 9 and not set(blocks[train]) & set(blocks[test])


@pytest.mark.parametrize(("people", "each"), [(10, 2), (4, 4), (27, 6)])
def test_a_pattern_is_found_on_few_samples_and_under_a_coarse_level(people, each):
    X, y = patterned(people, each)
    assert chosen(X, y, 1) == [3]
    X[:, [3, 5]] += 3 * (y % 2)[:, None, None, None]
    assert chosen(X, y, 1) == [3]


def test_a_study_leaves_out_probes_that_nobody_could_name():
    X, y = planted()
    y[:20] = 99
    test = np.arange(400) < 120
    study = study_bands(BandSelector(3, n_steps=2), X, y, test=test, sizes=np.r_[3], resamples=0)
    assert study.chosen[3].accuracy.total == study.test.sum() == 100


def test_a_study_of_two_sessions_tests_on_one_and_gives_a_model_of_its_bands():
    X, y = planted()
    names, sessions = np.array(list("abcdefgh"))[y], np.arange(400) // 200
    study = study_bands(BandSelector(3, n_steps=2), X, names, sessions, resamples=1, model=True)
    assert len(set(sessions[study.test])) == 1
    assert study.chosen[3].accuracy == Accuracy.of(study.chosen[3].hits)
    assert study.model.bands.tolist() == study.chosen[3].bands.tolist() == PLANTED
    fitted = BandSelector(3, n_steps=2).fit(X, names, sessions)
    np.testing.assert_array_equal(study.model.embed(X[:, PLANTED]), fitted.embed(X))
    assert study.model.classes == list("abcdefgh")


@pytest.mark.parametrize("shortlist", [5, None])
def test_a_callback_follows_a_whole_fit_or_study(shortlist):
    heard = []
    selector = BandSelector(2, shortlist=shortlist, n_steps=9, progress=lambda *a: heard.append(a))
    for work in (selector.fit, lambda X, y: study_bands(selector, X, y, resamples=2, model=True)):
        heard.clear()
        work(*planted())
        done, totals = np.array(heard).T
        assert len(set(totals)) == 1 and (np.diff(done) > 0).all()
        assert done[0] == 0 and done[-1] == totals[0] and done[-2] > 0.95 * totals[0]
