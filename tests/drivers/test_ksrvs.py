import enum
import pickle
import uuid

import numpy as np
import pytest
import torch
from sklearn.utils.estimator_checks import parametrize_with_checks

import hsface_kernels as hk
from hsface import KSRVS, load_dataset
from hsface.ksrvs import first_per_class


def unit(images):
    rows = images.reshape(len(images), -1).astype(np.float64)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def reference_answers(gallery, labels, probes, n=35, mu=0.01):
    gallery, probes = unit(gallery), unit(probes)
    _, near = hk.reference.nearest(probes, gallery, n)
    _, residuals = hk.reference.represent(probes, gallery, near, labels, mu)
    return labels[near[np.arange(len(near)), residuals.argmin(axis=1)]]


def paper(**settings):
    return KSRVS(virtual="noise", features="pixels", **settings)


@parametrize_with_checks([KSRVS(), paper()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_orl_has_the_reference_answers_and_error(orl_folder):
    data = load_dataset(orl_folder)
    halved = data.images.reshape(400, 56, 2, 46, 2).mean(axis=(2, 4))
    train = first_per_class(data.labels, 5)
    X, y, probes = halved[train], data.labels[train], halved[~train]
    answers = KSRVS(n_neighbors=35, virtual="none", features="pixels").fit(X, y).predict(probes)
    np.testing.assert_array_equal(answers, reference_answers(X, y, probes))
    assert (answers != data.labels[~train]).sum() == 11  # 5.5% of 200


@pytest.mark.parametrize("shape", [(24,), (6, 4), (2, 3, 4)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_answers_equal_the_reference(device, shape, dtype):
    # Random labels make every answer a close call.
    rng = np.random.default_rng(0)
    X, probes = rng.integers(1, 256, (2, 80, *shape)).astype(dtype)
    y = rng.integers(8, size=80)
    model = KSRVS(12, mu=0.05, virtual="none", device=device).fit(X, y)
    assert model.gallery_.vectors.device.type == device
    np.testing.assert_array_equal(model.predict(probes), reference_answers(X, y, probes, 12, 0.05))


def test_noise_copies_take_part(device, faces):
    images, names = faces
    model = paper(device=device).fit(images[::2], names[::2])
    gallery = model.gallery_.vectors.cpu().numpy()
    real, virtual = gallery[::2], gallery[1::2]
    np.testing.assert_allclose(real, unit(images[::2]), atol=1e-7)
    gaps = np.linalg.norm(real - virtual, axis=1)
    assert gaps.min() > 1e-3 and gaps.max() < 2e-2
    expected = reference_answers(gallery, names[::2].repeat(2), images[1::2])
    np.testing.assert_array_equal(model.predict(images[1::2]), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(images[1::2]), expected)


def test_noise_follows_the_seed_and_not_the_order(faces):
    images, names = faces

    def copies(order, seed):
        model = paper(random_state=seed).fit(images[order], names[order])
        return model.gallery_.vectors.numpy()[1::2][order]

    forwards, backwards = slice(None), slice(None, None, -1)
    np.testing.assert_array_equal(copies(forwards, 1), copies(backwards, 1))
    assert not np.array_equal(copies(forwards, 1), copies(forwards, 2))


@pytest.mark.parametrize("scale", [2.0**-8, 2.0**-100, 2.0**90])
@pytest.mark.parametrize("make", [KSRVS, paper])
def test_the_unit_of_brightness_does_not_matter(faces, make, scale):
    images, names = faces
    scaled = make().fit(images.astype(np.float32) * scale, names)
    assert torch.equal(scaled.gallery_.vectors, make().fit(images, names).gallery_.vectors)


@pytest.mark.parametrize(
    "classes",
    [
        ["Zoë", "=1+1"],
        [-7, 2**62],
        [True, False],
        [b"a", b"b"],
        [uuid.UUID(int=2), uuid.UUID(int=1)],
        list(enum.Enum("Role", "STAFF GUEST")),
        np.array([1, "one"], object),
    ],
)
def test_any_label_type(faces, classes):
    images, labels = faces[0][:12], np.repeat(np.array(classes), 6)
    model = KSRVS().fit(images, labels)
    assert list(model.predict(images[[0, 6]])) == list(classes)
    assert model.score(images, labels) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [6, 72], ids=["one image each", "one person"])
def test_a_gallery_smaller_than_n_neighbors(faces, step):
    images, names = faces[0][::step], faces[1][::step]
    np.testing.assert_array_equal(KSRVS().fit(images, names).predict(images), names)


@pytest.mark.parametrize(
    ("value", "message"),
    [(0, "sample 70 of X is blank"), (255, "sample 70 of X is blank"), (np.nan, "sample 70")],
)
def test_a_bad_sample_is_named_and_the_gallery_survives(faces, value, message):
    images, names = faces
    model = KSRVS().fit(images, names)
    bad = images.astype(np.float32)
    bad[70] = value
    with pytest.raises(ValueError, match=message):
        model.predict(bad)
    with pytest.raises(ValueError, match=message):
        model.fit(bad[:, :9], np.arange(len(bad)))
    np.testing.assert_array_equal(model.predict(images), names)


def test_a_zero_vector_is_named_only_by_an_enrolled_one(device):
    X, y = np.array([[1, 0], [0, 1], [0, 0]]), np.array(["a", "b", "zero"])
    np.testing.assert_array_equal(KSRVS(device=device).fit(X, y).predict(X), y)
    with pytest.raises(ValueError, match="sample 2 of X is blank"):
        KSRVS(device=device).fit(X[:2], y[:2]).predict(X)


def test_probes_of_another_shape_are_refused():
    X = np.random.default_rng(0).random((4, 2, 3, 5))
    model = KSRVS().fit(X, [0, 0, 1, 1])
    for probes in (X.swapaxes(2, 3), X[0], X.reshape(4, -1)):
        with pytest.raises(ValueError, match=r"must have shape \(n, 2, 3, 5\)"):
            model.predict(probes)


def test_masked_values_are_not_used_unseen(faces):
    with pytest.raises(ValueError, match="masked"):
        KSRVS().fit(np.ma.masked_greater(faces[0], 100), faces[1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_neighbors", 0),
        ("n_neighbors", 2.5),
        ("mu", -1),
        ("mu", np.nan),
        ("virtual", "shifts"),
        ("features", "hog"),
        ("device", "gpu"),
        ("device", "meta"),
        ("device", "cuda:99"),
    ],
)
def test_a_bad_setting_is_named(faces, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        KSRVS(**{name: value}).fit(*faces)


def test_first_per_class():
    assert first_per_class("aabacb", 1).tolist() == [True, False, True, False, True, False]
    assert first_per_class("aabacb").tolist() == [True, True, True, False, True, False]


@pytest.mark.parametrize("setting", [{"features": "gradients"}, {"virtual": "mirror"}])
def test_settings_for_images_refuse_vectors(setting):
    with pytest.raises(ValueError, match="needs images"):
        KSRVS(**setting).fit(np.eye(3), [0, 1, 2])


@pytest.mark.parametrize("make", [KSRVS, paper])
def test_describing_in_pieces_equals_fitting_at_once(faces, make):
    images, names = faces
    vectors = np.concatenate([make().describe(part) for part in np.split(images, [1, 4, 71])])
    model, whole = make().fit_described(vectors, names, images.shape[1:]), make().fit(*faces)
    assert torch.equal(model.gallery_.vectors, whole.gallery_.vectors)
    np.testing.assert_array_equal(model.predict(images), names)
    with pytest.raises(ValueError, match="as `describe` gives"):
        model.fit_described(vectors[:, 1:], names, images.shape[1:])


@pytest.mark.parametrize("neighbours", [1, 7, 500])
@pytest.mark.parametrize("count", [3, None])
@pytest.mark.parametrize("searched", [0, 1], ids=["dense", "searched"])
def test_candidates_equal_the_reference(device, neighbours, count, searched, monkeypatch):
    monkeypatch.setattr("hsface.ksrvs.ranking._MOST_SEARCHED", searched)
    rng = np.random.default_rng(0)
    X, probes, y = rng.random((120, 30)), rng.random((25, 30)), rng.permutation(120) % 9
    model = KSRVS(neighbours, device=device).fit(X, y + 10)
    ranking, scores = model.rank(probes, count), model.decision_function(probes)
    distances, order = hk.reference.nearest(unit(probes), unit(X), len(X))
    near = order[:, :neighbours]
    weights, residuals = hk.reference.represent(unit(probes), unit(X), near, y, 0.01)
    for q in range(len(probes)):
        left = dict(zip(y[near[q]], residuals[q], strict=True))
        expected = [*dict.fromkeys([*sorted(left, key=left.get), *y[order[q]]])]
        assert np.argsort(-scores[q]).tolist() == expected
        assert (ranking.labels[q] - 10).tolist() == expected[:count]
        np.testing.assert_allclose(
            ranking.residuals[q], [left.get(c, np.nan) for c in expected[:count]]
        )
        np.testing.assert_allclose(scores[q, list(left)], [-r for r in left.values()])
        best, rival = [*sorted(left.values()), 1][:2]
        own = distances[q, :neighbours]
        others = own[y[near[q]] != expected[0]]
        away = max(others[0], others.mean() / 2) if len(others) else own[-1]
        assert ranking.match[q] == pytest.approx(np.log(min(rival, 1) / best) / away)
        weightiest = near[q][np.argsort(-weights[q])]
        for images, candidate in zip(ranking.images[q], expected, strict=False):
            np.testing.assert_array_equal(images, weightiest[y[weightiest] == candidate])


def test_a_virtual_sample_is_credited_to_its_image(faces):
    ranking = KSRVS().fit(*faces).rank(faces[0][:, :, ::-1], 1)
    assert [images[0][0] for images in ranking.images] == list(range(len(faces[0])))


def test_batches_of_probes_do_not_show(faces, monkeypatch):
    images, names = faces
    model = KSRVS(6).fit(images[::2], names[::2])
    whole, scores = model.rank(images), model.decision_function(images)
    monkeypatch.setattr("hsface.ksrvs.ranking._MOST_PAIRS", 2000)
    pieces = model.rank(images)
    np.testing.assert_array_equal(pieces.labels, whole.labels)
    np.testing.assert_allclose(pieces.match, whole.match, atol=1e-5)
    np.testing.assert_allclose(model.decision_function(images), scores, atol=1e-5)
    with pytest.raises(ValueError, match="sample 72 of X is blank"):
        model.predict(np.concatenate([images, 0 * images[:1]]))


def test_a_list_of_numbers_and_text_keeps_its_labels_apart():
    X, y = np.eye(3), [1, "1", "a"]
    model = KSRVS().fit(X, y)
    assert model.predict(X).tolist() == y and model.score(X, y) == 1


def test_short_vectors_get_fewer_neighbours_than_would_span_them():
    X = np.random.default_rng(0).random((200, 8))
    assert KSRVS().fit(X, np.arange(200)).score(X, np.arange(200)) > 0.95


def test_tuples_are_labels():
    X, y = np.eye(3), [("Ann", 1), ("Ann", 2), ("Bob", 1)]
    model = KSRVS().fit(X, y)
    assert model.predict(X).tolist() == y and model.score(X, y) == 1
