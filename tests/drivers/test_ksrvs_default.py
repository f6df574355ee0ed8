"""The default description of faces, and what it gains on real ones."""

import numpy as np
import pytest
import scipy.io
import torch

from hsface import KSRVS, load_dataset
from hsface.io.examples import synthetic_face_cubes


@pytest.fixture(scope="module")
def real(data_folder):
    orl = load_dataset(data_folder / "orl", max_side=56)
    yale = scipy.io.loadmat(data_folder / "yale_100x100.mat")
    lit = scipy.io.loadmat(data_folder / "yale_b_32x32.mat")
    return {
        "orl": (orl.images, orl.labels),
        "yale": (yale["x"].transpose(2, 0, 1), yale["label"].ravel()),
        "yale b": (lit["fea"].reshape(-1, 32, 32).mT, lit["gnd"].ravel()),
    }


def draw(labels, each, rng):
    chosen = [rng.choice(np.flatnonzero(labels == c), each, False) for c in np.unique(labels)]
    return np.isin(np.arange(len(labels)), chosen)


@pytest.mark.parametrize(
    ("name", "each", "draws", "share"),
    [("orl", 5, 10, 0.5), ("yale", 3, 10, 0.5), ("orl", 1, 5, 0.7), ("yale b", 5, 2, 0.7)],
)
def test_the_default_cuts_the_error_of_pixels(real, name, each, draws, share):
    (X, y), rng = real[name], np.random.default_rng(2027)
    models = KSRVS(), KSRVS(55 if name == "yale" else 35, virtual="none", features="pixels")
    errors = np.zeros(2)
    for train in (draw(y, each, rng) for _ in range(draws)):
        errors += [1 - m.fit(X[train], y[train]).score(X[~train], y[~train]) for m in models]
    assert errors[0] <= share * errors[1]


def test_strangers_on_orl(real):
    (X, y), rng = real["orl"], np.random.default_rng(2027)
    rates = []
    for _ in range(10):
        enrolled = np.isin(y, rng.choice(np.unique(y), 20, False))
        train = draw(y, 5, rng) & enrolled
        found = KSRVS().fit(X[train], y[train]).identify(X, false_accept_rate=0.05)
        named = found.known & (found.labels == y)
        rates.append([found.known[~enrolled].mean(), named[enrolled & ~train].mean()])
    accepted, named = np.mean(rates, axis=0)
    assert accepted <= 0.075 and named >= 0.85


def test_one_person_from_another_camera_does_not_admit_its_strangers(real):
    (X, y), (others, z), rng = real["orl"], real["yale"], np.random.default_rng(2027)
    others, rates = others[:, 2::2, 4:-4:2][:, :46, :46], []
    for person in np.unique(z)[:8]:
        train, own = draw(y, 5, rng), draw(z, 5, rng) & (z == person)
        images = np.concatenate([X[train, 5:51], others[own]])
        known = KSRVS().fit(images, [*y[train], *"aaaaa"]).identify(others).known
        rates.append([known[z != person].mean(), known[(z == person) & ~own].mean()])
    accepted, named = np.mean(rates, axis=0)
    assert accepted <= 0.1 and named >= 0.5


@pytest.mark.parametrize("shape", [(12, 12), (56, 46), (13, 200), (3, 31, 17), (1500, 12, 15)])
@pytest.mark.parametrize("features", ["gradients", "pixels"])
def test_the_virtual_sample_is_the_mirror_image(shape, features):
    X = np.random.default_rng(0).normal(size=(3, *shape))
    model = KSRVS(features=features, virtual="mirror")
    rows, mirrored = (model.fit(x, [0, 1, 2]).gallery_.vectors for x in (X, X[..., ::-1]))
    torch.testing.assert_close(rows[1::2], mirrored[::2], atol=1e-5, rtol=0)


@pytest.mark.parametrize("shape", [(56, 46), (33, 17), (5, 40, 30), (3, 33, 31), (33, 63, 50)])
def test_a_vector_does_not_depend_on_its_batch_or_layout(shape):
    X = np.random.default_rng(0).integers(256, size=(70, *shape), dtype=np.uint8)
    whole = KSRVS().describe(X)
    for part in (slice(1), slice(67, 70), slice(None, None, -3)):
        np.testing.assert_array_equal(KSRVS().describe(X[part]), whole[part])
    for same in (np.asfortranarray(X), X.astype(">f4"), X.astype(np.int64)):
        np.testing.assert_array_equal(KSRVS().describe(same), whole)


@pytest.mark.parametrize(
    ("shape", "chosen"),
    [
        ((500,), ("pixels", "none")),
        ((33, 5, 5), ("pixels", "none")),
        ((12, 14), ("gradients", "mirror")),
        ((2, 14, 12), ("gradients", "mirror")),
    ],
)
def test_what_auto_chooses(shape, chosen):
    model = KSRVS().fit(np.random.default_rng(0).random((2, *shape)), [0, 1])
    assert (model.features_, model.virtual_) == chosen
    assert (model.n_neighbors_, model.mu_) == ((35, None) if "pixels" in chosen else (100, 0.01))


def test_cubes_of_one_face_are_told_apart_by_their_spectra():
    cubes, _, _ = synthetic_face_cubes(1, 4, seed=0, bands=8)
    tints = 1 + 0.2 * np.cos(np.outer([1, 2, 3], np.arange(8)))
    X, y = np.concatenate([cubes * tint[:, None, None] for tint in tints]), np.arange(12) // 4
    assert KSRVS().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) == 1


def test_rounding_in_a_flat_cube_does_not_become_a_pattern():
    spectra = np.random.default_rng(0).uniform(0.5, 1, (6, 9))
    X = np.tile(spectra[..., None, None], (1, 1, 21, 19))
    assert KSRVS().fit(X, range(6)).predict(X * 0.37).tolist() == list(range(6))


@pytest.mark.parametrize("shape", [(56, 46, 1), (56, 46, 3), (32, 32, 8)])
def test_colours_last_are_refused(shape):
    X = np.random.default_rng(0).random((2, *shape))
    with pytest.raises(ValueError, match=r"colours last.*moveaxis"):
        KSRVS().fit(X, [0, 1])
    assert KSRVS(features="pixels").fit(X, [0, 1]).score(X, [0, 1]) == 1


def test_autocast_changes_nothing():
    X, y = np.random.default_rng(0).random((40, 23, 19), np.float32), np.arange(40) // 2
    with torch.autocast("cpu"):
        found = KSRVS().fit(X, y).identify(X[:, ::-1], 0.1)
    expected = KSRVS().fit(X, y).identify(X[:, ::-1], 0.1)
    assert found.threshold == expected.threshold
    np.testing.assert_array_equal(found.ranking.match, expected.ranking.match)
