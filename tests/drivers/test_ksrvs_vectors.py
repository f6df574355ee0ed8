"""The default on plain vectors, where each probe's neighbours set its mu."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hsface import KSRVS, load_dataset
from hsface_kernels import reference


def clusters(spreads, count=60, width=40):
    """Unit vectors of ten classes around one point for each spread."""
    rng = np.random.default_rng(0)
    X = np.concatenate([rng.random(width) + s * rng.normal(size=(count, width)) for s in spreads])
    return X / np.linalg.norm(X, axis=1, keepdims=True), np.arange(len(X)) % 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_probe_takes_the_documented_mu(dtype):
    X, y = clusters([1, 0.05, 0.01, 1e-4])
    gallery, labels, probes = X[1::2].astype(dtype), y[1::2], X[::2].astype(dtype)
    found = KSRVS().fit(gallery, labels).rank(probes, 1)
    # Scaling them again rounds them, which the closest cluster would magnify.
    gallery, probes = (KSRVS().fit(v, labels).gallery_.vectors.numpy() for v in (gallery, probes))
    taken = set()
    for z, distances, near, residual in zip(
        probes, *reference.nearest(probes, gallery, 20), found.residuals[:, 0], strict=True
    ):
        mu = 0.01 / 3 ** np.clip(np.ceil(np.log2(0.02 / distances[10])), 0, 9)
        expected = reference.represent([z], gallery, [near], labels, mu)[1].min()
        assert_allclose(residual, expected, rtol=1e-4, atol=1e-5)
        taken.add(mu)
    assert len(taken) >= 4


def test_a_probe_s_answer_depends_on_no_other_probe():
    X, y = clusters([1, 0.05, 0.01])
    model, probes = KSRVS().fit(X[1::2], y[1::2]), X[::6]
    alone = [model.decision_function(probe[None])[0] for probe in probes]
    assert_array_equal(model.decision_function(probes), alone)


def test_equal_vectors_stay_solvable():
    X, y = np.eye(80, dtype=np.float32)[:2].repeat(200, axis=0), np.arange(2).repeat(200)
    assert KSRVS().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("settings", [{"features": "pixels"}, {"mu": 0.01}])
def test_the_paper_s_settings_keep_one_mu(settings):
    assert KSRVS(**settings).fit(*clusters([1e-3])).mu_ == 0.01


def test_skin_spectra_are_named_far_better_than_with_the_paper_s_mu(data_folder):
    skin = load_dataset(data_folder / "nist_skin_reflectance.csv")
    X, y, probes = skin.images, skin.labels, np.arange(len(skin.labels)) % 3 == 0
    ours, fixed = (
        1 - KSRVS(mu=mu).fit(X[~probes], y[~probes]).score(X[probes], y[probes])
        for mu in (None, 0.01)
    )
    assert ours < fixed / 2
