import math
from functools import partial
from unittest import mock

import numpy as np
import pytest
from scipy.io import loadmat
from scipy.spatial.distance import cdist, pdist

from hsface import KSRVS, load_dataset
from hsface._estimator import draw_seed
from hsface.io.examples import synthetic_faces
from hsface.ksrvs import methods
from hsface.ksrvs.curves import closed_set, open_set
from hsface.ksrvs.evaluation import evaluate
from hsface.ksrvs.many_splits import SharedRows
from hsface.ksrvs.methods import METHODS, Trials, sweep
from hsface.ksrvs.protocol import Protocol, without_overlaps
from hsface.ksrvs.samples import noise_copies, pixel_vectors


def errors(X, y, method, **options):
    scores = evaluate(X, y, method, curves=False, **options).scores
    return [round(100 * score.error, 2) for score in scores]


@pytest.fixture(scope="module")
def orl(orl_folder):
    data = load_dataset(orl_folder)
    return data.images.reshape(400, 56, 2, 46, 2).mean(axis=(2, 4)), data.labels


def test_orl_over_every_split(orl):
    assert errors(*orl, sweep(["kbsrm"]), train=[1, 5]) == [31.56, 3.93]


def test_orl_with_the_first_five(orl):
    assert errors(*orl, sweep(["kbsrm"]), train=[5], first=True) == [5.5]


def test_yale_over_every_split(data_folder):
    found = loadmat(data_folder / "yale_100x100.mat")
    X, y = found["x"].transpose(2, 0, 1), found["label"].ravel()
    assert errors(X, y, sweep(["kbsrm"], n_neighbors=[55]), train=[3]) == [8.76]


def test_yale_with_a_ridge_over_everybody(data_folder):
    data = load_dataset(data_folder / "yale")
    everybody = sweep(["kbsrm"], n_neighbors=[165])
    found = errors(data.images[:, ::2, ::2], data.labels, everybody, first=True)
    assert found == [36.00, 23.70, 9.17, 4.76, 2.22]


def check_against_fitting(X, classes, method, splits, device="cpu", step=1):
    model = method.classifier(3, device)
    answers = list(Trials(X, classes, 3, device).answers(method, splits))
    for found, (gallery, probes) in zip(answers[::step], splits[::step], strict=True):
        expected = model.fit(X[gallery], classes[gallery]).predict(X[probes])
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("name", "step"), [("paper", 3), ("default", 20)])
def test_shared_work_gives_the_answers_of_fitting_on_orl(orl, name, step):
    classes = np.unique(orl[1], return_inverse=True)[1]
    splits = [split for count in (1, 5) for split in Protocol(classes, count).draw(60, 0)]
    check_against_fitting(orl[0], classes, *sweep([name]), splits, step=step)


@pytest.mark.parametrize("name", ["default", "paper", "kbsrm"])
@pytest.mark.parametrize(
    ("n", "mu", "ways"), [(8, 0.01, [1, 1]), (400, 0.5, [0, 1]), (8, 1e-7, [0, 0])]
)
def test_shared_work_gives_the_answers_of_fitting(device, name, n, mu, ways):
    # Random labels make close calls, and one image under several names makes ties.
    rng = np.random.default_rng(0)
    X, classes = rng.integers(1, 256, (150, 20, 20)), rng.permutation(150) % 7
    X[::6] = X[0]
    splits = Protocol(classes, 1).draw(30, 0) + Protocol(classes, 12).draw(100 * ways[0], 0)
    [method] = sweep([name], n_neighbors=[n], mu=[mu])
    with spy("_one_probe") as by_probe, spy("_one_split") as by_split:
        check_against_fitting(X, classes, method, splits, device, step=3)
    assert [by_probe.called, by_split.called] == ways


def spy(name):
    return mock.patch.object(SharedRows, name, autospec=True, side_effect=getattr(SharedRows, name))


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def ridge(X, z, mu):
    return np.linalg.solve(X @ X.T + mu * np.eye(len(X)), X @ z)


def least(X, y, z, a, cost=lambda residual, a: residual):
    costs = {c: cost(np.linalg.norm(z - a[y == c] @ X[y == c]), a[y == c]) for c in set(y)}
    return min(costs, key=costs.get)


def plain_kbsrm(X, y, z, n_neighbors, mu):
    X, z = unit(X), unit(z)
    near = np.argsort(np.linalg.norm(X - z, axis=1))[:n_neighbors]
    return least(X[near], y[near], z, ridge(X[near], z, mu))


def plain_srmvs(X, y, z, mu):
    X, z = unit(np.vstack([X, noise_copies(pixel_vectors(X), draw_seed(0))])), unit(z)
    return least(X, np.tile(y, 2), z, ridge(X, z, mu))


def plain_tptssr(X, y, z, mu):
    X, z = unit(X), unit(z)
    kept = np.argsort(np.linalg.norm(z - ridge(X, z, mu)[:, None] * X, axis=1))[: len(X) // 2]
    return least(X[kept], y[kept], z, ridge(X[kept], z, mu))


def plain_feature_space(X, y, z, mu, sigma):
    width = sigma * np.median(pdist(X))
    K, k = (np.exp(-(cdist(rows, X) ** 2) / (2 * width**2)) for rows in (X, z[None]))
    return least(K, y, k[0], np.linalg.solve(K + mu * np.eye(len(X)), k[0]))


def plain_crc_rls(X, y, z, mu, dimensions):
    axes = np.linalg.eigh(np.cov(unit(X).T))[1][:, ::-1][:, : min(dimensions, len(X) - 1)]
    X, z = unit(X @ axes), unit(z @ axes)
    return least(X, y, z, ridge(X, z, mu), lambda residual, a: residual / np.linalg.norm(a))


@pytest.mark.parametrize("count", [2, 30], ids=["one by one", "in their span"])
@pytest.mark.parametrize(
    ("name", "plain", "values"),
    [
        ("kbsrm", plain_kbsrm, {"n_neighbors": [7]}),
        ("srmvs", plain_srmvs, {"mu": [0.01, 1]}),
        ("tptssr", plain_tptssr, {"mu": [0.01, 1]}),
        ("feature-space", plain_feature_space, {"sigma": [0.5, 2]}),
        ("crc-rls", plain_crc_rls, {"dimensions": [6, 100]}),
    ],
)
def test_a_baseline_equals_plain_numpy(device, monkeypatch, name, plain, values, count):
    monkeypatch.setattr(methods, "_VALUES_AT_ONCE", 700)  # several chunks of probes
    rng = np.random.default_rng(1)
    X, classes = rng.uniform(0, 255, (35, 80)), rng.permutation(35) % 5
    splits = Protocol(classes, 3).draw(count, 0)
    for method in sweep([name], **values):
        answers = Trials(X, classes, 0, device).answers(method, splits)
        for found, (gallery, probes) in zip(answers, splits[:2], strict=False):
            name_of = partial(plain, X[gallery], classes[gallery], **method.settings)
            assert found.tolist() == [name_of(z) for z in X[probes]]


@pytest.mark.parametrize("name", list(METHODS))
def test_somebody_who_is_not_enrolled_is_never_the_answer(name):
    rng = np.random.default_rng(0)
    X, classes = rng.normal(size=(24, 6)), np.arange(24) % 4
    [split] = Protocol(classes, 2).first()
    split = split._replace(gallery=split.gallery & (classes != 1))
    [found] = Trials(X, classes, 0, "cpu").answers(*sweep([name]), [split])
    assert set(found) <= {0, 2, 3}


def test_a_gallery_too_large_for_a_baseline_is_refused():
    X, y = np.random.default_rng(0).random((8200, 2)), np.arange(8200) // 2
    with pytest.raises(ValueError, match=r"SRMVS .* has 8200"):
        evaluate(X, y, sweep(["srmvs"]), first=True)


def test_every_combination_enrols_the_same_places_of_everybody():
    classes = np.arange(30) % 5
    splits = Protocol(classes, 2).draw(15, 0)
    assert len({split.gallery.tobytes() for split in splits}) == math.comb(6, 2)
    for gallery, probes in splits:
        assert (gallery.reshape(6, 5) == gallery[::5, None]).all() and gallery.sum() == 10
        assert (gallery != probes).all()


@pytest.mark.parametrize("sizes", [[64] * 3, [9, 7, 2]], ids=["too many", "unequal"])
def test_random_splits_follow_the_seed(sizes):
    classes = np.arange(3).repeat(sizes)
    one, again, other = (np.array(Protocol(classes, 3).draw(8, seed)) for seed in (1, 1, 2))
    assert (one == again).all() and (one != other).any() and len(np.unique(one, axis=0)) == 8
    for gallery, _ in one:
        assert np.bincount(classes[gallery]).tolist() == np.minimum(sizes, 3).tolist()


@pytest.mark.parametrize("seed", range(20))
def test_no_group_is_on_both_sides(seed):
    rng = np.random.default_rng(seed)
    classes = np.arange(60) % 6
    sessions = rng.integers(4, size=60)
    groups = np.unique(sessions + 4 * classes * (seed % 2), return_inverse=True)[1]
    protocol = Protocol(classes, count := rng.integers(1, 4), groups)
    splits = protocol.draw(5, seed) + protocol.first()
    assert splits
    for gallery, probes in splits:
        assert not set(groups[gallery]) & set(groups[probes])
        assert set(classes[probes]) <= set(classes[gallery])
        assert np.bincount(classes[gallery]).max() == count


def test_one_absence_does_not_spend_the_other_session():
    classes, sessions = np.array([0, 0, 1, 1, 2, 2, 3]), np.array([0, 1, 0, 1, 0, 1, 1])
    [(gallery, probes)] = Protocol(classes, 1, sessions).first()
    assert np.flatnonzero(gallery).tolist() == [0, 2, 4]
    assert np.flatnonzero(probes).tolist() == [1, 3, 5]


def test_near_copies_in_a_group_do_not_flatter():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 30)).repeat(3, axis=0) + rng.normal(0, 0.01, (60, 30))
    y, groups = np.arange(60) // 6, [f"take {n // 3}" for n in range(60)]
    run = partial(errors, X, y, sweep(["paper"]), train=[3])
    assert run()[0] < 15 and run(groups=groups)[0] > 70


def test_no_probe_overlaps_an_enrolled_patch():
    positions, classes = np.argwhere(np.ones((12, 12))), np.arange(144) // 72
    for gallery, probes in without_overlaps(Protocol(classes, 2).draw(3, 0), positions, 3):
        gaps = cdist(positions, positions[gallery], "chebyshev").min(axis=1)
        np.testing.assert_array_equal(probes, gaps >= 3)


def test_scores_are_the_mean_and_spread_of_the_splits(faces):
    X, y = faces[0][:, ::8, ::8], np.arange(72) // 6
    steps = []
    found = evaluate(X, y, progress=lambda done, total: steps.append(done / total))
    assert steps == sorted(steps) and steps[-1] == 1
    drawn = [(score.splits, score.sampling) for score in found.scores]
    assert drawn == [(math.comb(6, count), "every combination") for count in range(1, 6)] * 2
    [sampled] = evaluate(X, y, sweep(["srmvs"]), train=[3], splits=4).scores
    assert (sampled.splits, sampled.sampling) == (4, "random combinations")
    model = KSRVS(35, mu=0.01, virtual="noise", features="pixels")
    rates = [1 - model.fit(X[g], y[g]).score(X[p], y[p]) for g, p in Protocol(y, 2).draw(15, 0)]
    score = found.scores[6]
    assert score.error > 0 and (score.train, score.probes) == (2, 15 * 48)
    assert (score.error, score.spread) == pytest.approx((np.mean(rates), np.std(rates, ddof=1)))


@pytest.mark.parametrize(("sizes", "most"), [([3, 3], 2), ([9, 9], 5), ([9, 2, 2, 1, 1], 1)])
def test_train_goes_as_far_as_the_data_allow(sizes, most):
    y = np.arange(len(sizes)).repeat(sizes)
    found = evaluate(np.random.default_rng(0).random((len(y), 5)), y, sweep(["kbsrm"]))
    assert [score.train for score in found.scores] == list(range(1, most + 1))
    assert any("only 3 of 5 people" in note for note in found.notes) == (1 in sizes)


def test_a_sweep_varies_only_what_a_method_has():
    found = sweep(["paper", "srmvs"], n_neighbors=[5, 9, 5], mu=[0.1])
    titles = ["KSRVS, paper (N 5, mu 0.1)", "KSRVS, paper (N 9, mu 0.1)", "SRMVS (mu 0.1)"]
    assert [method.title for method in found] == titles
    with pytest.raises(ValueError, match="sigma has no effect on paper"):
        sweep(["paper"], sigma=[0.05])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [0] * 6}, "needs two"),
        ({"y": [0, 1]}, "one label each"),
        ({"y": range(6)}, "at least 2 samples"),
        ({"X": np.eye(6)[:, :5]}, "sample 5 of X is blank"),
        ({"X": np.where(np.eye(6), np.nan, 1)}, "sample 0 of X has NaN"),
        ({"groups": [7] * 6}, "another group"),
        ({"groups": [7]}, "one per sample"),
        ({"train": [0]}, "train must"),
        ({"splits": 0}, "splits must"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(**{"X": np.eye(6), "y": [0, 0, 0, 1, 1, 1], **options})


@pytest.fixture(scope="module")
def crowd():
    X, classes = synthetic_faces(40, 6, seed=0)[0][:, ::6, ::6], np.arange(240) // 6
    return KSRVS(35, mu=0.01, virtual="none", features="pixels"), X, classes


def test_the_cmc_and_confusions_follow_the_ranking(crowd):
    model, X, classes = crowd
    splits = Protocol(classes, 2).draw(3, 0)
    cmc, confusions = closed_set(model, X, classes, splits)
    places, counts = [], np.zeros((40, 40), int)
    for gallery, probes in splits:
        ranked = model.fit(X[gallery], classes[gallery]).rank(X[probes], None).labels
        places += (ranked == classes[probes, None]).argmax(axis=1).tolist()
        np.add.at(counts, (classes[probes], model.predict(X[probes])), 1)
    assert cmc[0] < cmc[-1]
    np.testing.assert_allclose(cmc, [np.mean(np.array(places) <= k) for k in range(20)])
    assert sum(entry.times for entry in confusions) == counts.sum() - counts.trace()
    assert confusions[0].times == max(entry.times for entry in confusions)
    for person, other, times, probes, probe, resembled in confusions:
        assert (times, probes) == (counts[person, other], 12)
        assert classes[[probe, resembled]].tolist() == [person, other]


def test_the_open_set_figures_are_those_of_identify(crowd):
    model, X, classes = crowd
    [split] = Protocol(classes, 3).first()
    found = open_set(model, X, classes, [split], seed=0)
    truth = classes[split.probes]
    enrolled = np.isin(truth, model.classes_)
    assert found.people == len(model.classes_) == 20
    assert [entry.asked for entry in found.calibration] == [0.02, 0.05, 0.1, 0.2]
    for asked, got, _, named in found.calibration:
        answer = model.identify(X[split.probes], asked)
        assert got == answer.known[~enrolled].mean()
        assert named == (answer.known & (answer.labels == truth))[enrolled].mean()
    match, right = answer.ranking.match, answer.labels == truth
    accepted = match > np.append(match, -np.inf)[:, None]
    for rate, named in zip(found.false_accepts, found.named, strict=True):
        allowed = accepted[accepted[:, ~enrolled].mean(axis=1) <= rate]
        assert named == (allowed & right)[:, enrolled].mean(axis=1).max()
