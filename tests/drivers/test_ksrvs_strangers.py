"""Thresholds calibrated from the gallery."""

import numpy as np
import pytest

from hsface import KSRVS


def people(sizes, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return rng.normal(size=(len(sizes), 40))[y] + 0.4 * rng.normal(size=(len(y), 40)), y


@pytest.mark.parametrize("virtual", ["none", "noise"])
@pytest.mark.parametrize("neighbours", [5, 60, 500])
def test_the_threshold_comes_from_leaving_each_person_out(device, virtual, neighbours):
    X, y = people([1, 2, 3, 4] + [5] * 8)
    settings = {"n_neighbors": neighbours, "virtual": virtual, "device": device}
    left_out = [KSRVS(**settings).fit(X[y != c], y[y != c]).rank(X[y == c]) for c in range(12)]
    scores = np.sort(np.concatenate([ranking.match for ranking in left_out]))[::-1]
    model = KSRVS(**settings).fit(X, y)
    for rate, place in [(0.04, 1), (0.1, 3), (0.5, 22), (0.999, 50)]:
        assert model.threshold(rate) == pytest.approx(scores[place - 1])
    assert model.threshold(0.02) > scores[0]


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_the_rate_holds_for_new_people(rate):
    accepted = []
    for X, y in (people([3] * 700, seed) for seed in range(30)):
        train = y < 200
        found = KSRVS().fit(X[train], y[train]).identify(X, rate)
        assert found.known[train].all() and (found.labels == y)[train].all()
        accepted.append(found.known[~train].mean())
    assert 0.5 * rate < np.mean(accepted) <= rate


def test_many_frames_of_one_person_do_not_decide_the_threshold():
    accepted = []
    for X, y in (people([1] * 200, seed) for seed in range(20)):
        frames = X[0] + 0.05 * np.random.default_rng(0).normal(size=(400, 40))
        model = KSRVS().fit(np.concatenate([X[:30], frames]), np.append(y[:30], [y[0]] * 400))
        accepted.append(model.identify(X[30:], 0.1).known.mean())
    assert np.mean(accepted) <= 0.1


def test_one_image_under_two_names_is_not_a_sure_match():
    X, y = people([3] * 30)
    model = KSRVS().fit(np.concatenate([X, X[:1]]), np.append(y, 99))
    assert model.rank(X[:1]).match[0] < model.rank(X[1:]).match.min()


@pytest.mark.parametrize("sizes", [[1, 1], [200, 200], [1] * 30, [4] * 6, [5] * 19])
def test_a_small_gallery_names_the_lowest_rate_that_it_supports(sizes):
    X, y = people(sizes)
    model = KSRVS().fit(X, y)
    with pytest.raises(ValueError, match=r"too small for a false-accept rate of 0\.01") as error:
        model.identify(X)
    lowest = error.value.lowest
    assert f"support {lowest} at the lowest" in str(error.value)
    assert model.identify(X, lowest).known.any()
    with pytest.raises(ValueError, match="too small"):
        model.identify(X, 0.9 * lowest)


def test_one_person_can_only_accept_everybody():
    X, y = people([9])
    model = KSRVS().fit(X, y)
    assert model.identify(X, 1).known.all()
    with pytest.raises(ValueError, match="one person"):
        model.identify(X, 0.5)


@pytest.mark.parametrize("rate", [0, -0.1, 5, np.nan, "1%"])
def test_a_bad_rate_is_named(rate):
    X, y = people([5] * 20)
    with pytest.raises((ValueError, TypeError), match="false_accept_rate"):
        KSRVS().fit(X, y).identify(X, rate)


def test_a_new_fit_is_calibrated_anew():
    first, second = people([5] * 20), people([5] * 20, seed=1)
    model = KSRVS().fit(*first)
    assert model.threshold() != model.fit(*second).threshold() == KSRVS().fit(*second).threshold()
