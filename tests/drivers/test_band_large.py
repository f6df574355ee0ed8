"""Data sets that are memory-mapped, and larger than the memory that a fit may take."""

import re
import resource
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from drivers.planted import PLANTED, patterned, planted
from hsface import BandSelector, DeepSSL, _large, study_bands
from hsface.bands import trial
from hsface.bands.inputs import Standardiser
from scale.ranks import on_ranks

CAP = 96 * 2**20


def mapped(path, X):
    np.save(path, X)
    return np.load(path, mmap_mode="r")


def counts(size):
    X, y = planted(size, count=120)
    return (60000 * (X - X.min(axis=0)) / np.ptp(X, axis=0)).astype(np.uint16), y


def results(X, y, filter_width):
    selector = BandSelector(3, shortlist=6, n_steps=5, filter_width=filter_width).fit(X, y)
    paper = DeepSSL(3, backbone="small", side=None, epochs=1).fit(X, y)
    found = study_bands(selector, X, y, sizes=[3], resamples=1)
    selected = selector.descent_.norms, selector.transform(X), selector.embed(X)
    return *selected, paper.embed(X), found.chosen[3].hits, found.frequency


@pytest.mark.parametrize(
    ("size", "dtype", "filter_width"), [((), "f4", None), ((4, 3), "u2", None), ((4, 3), ">u2", 1)]
)
def test_files_give_the_same_bits_as_memory(tmp_path, monkeypatch, size, dtype, filter_width):
    monkeypatch.setattr(_large, "_PIECE_SAMPLES", 50)
    X, y = counts(size)
    expected = results(X.astype(np.float32), y, filter_width)
    monkeypatch.setattr(_large, "MOST_BYTES_IN_MEMORY", 0)
    found = results(mapped(tmp_path / "set.npy", X.astype(dtype)), y, filter_width)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_statistics_in_pieces_are_exact_far_from_the_origin():
    X = 1e9 + np.random.default_rng(0).normal(size=(3000, 3, 2, 2))
    X[:, 1] = 0.1
    found = Standardiser.of(_large.pieces(X), 32)
    np.testing.assert_allclose(found.mean[::2], (X[:, ::2] - 1e9).mean((0, 2, 3)) + 1e9, 1e-15)
    np.testing.assert_allclose(found.scale[::2], (X[:, ::2] - 1e9).std(axis=(0, 2, 3)), 1e-12)
    assert (found.mean[1], found.scale[1]) == (0.1, 0)


def test_a_nan_in_a_late_piece_is_named():
    X, y = planted(count=3000)
    X[2500, 4] = np.nan
    with pytest.raises(ValueError, match=r"sample 2500, at \(4,\)"):
        BandSelector(3).fit(X, y)


def test_a_thinned_gallery_keeps_every_class(monkeypatch):
    monkeypatch.setattr(trial, "_MOST_GALLERY_VALUES", 1)
    found = study_bands(BandSelector(1, n_steps=20), *patterned(10, 6), resamples=0)
    assert found.chosen[1].accuracy.share > 0.8


def under_a_cap(path, y):
    """The cap is on private memory, and comes after a small fit has loaded every library."""
    _large.MOST_BYTES_IN_MEMORY, trial._MOST_GALLERY_VALUES = 2**22, 2**20
    X, selector = np.load(path, mmap_mode="r"), BandSelector(3, shortlist=8, n_steps=5)
    study_bands(selector, X[:100], y[:100], sizes=[3], resamples=0)
    used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (used + CAP, resource.RLIM_INFINITY))
    with pytest.raises(RuntimeError, match="allocate"):
        torch.empty(X.nbytes // 2, dtype=torch.uint8)
    vectors = selector.fit(X, y).embed(X)
    found = study_bands(selector, X, y, sizes=[3], resamples=0)
    return selector.sets_[3].tolist(), len(vectors), found.chosen[3].accuracy.share


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on private memory")
def test_a_set_four_times_a_cap_on_memory(tmp_path):
    rng, shape = np.random.default_rng(0), (16, 128, 8)
    count = 4 * CAP // (2 * np.prod(shape))
    y, noise = rng.integers(8, size=count), rng.integers(200, size=(61, *shape), dtype=np.uint16)
    X = np.lib.format.open_memmap(tmp_path / "set.npy", "w+", np.uint16, (int(count), *shape))
    for sample, label in zip(X, y, strict=True):
        levels = rng.integers(100, size=16, dtype=np.uint16)
        levels[PLANTED] += 300 * (label >> np.arange(3) & 1).astype(np.uint16)
        sample[:] = noise[rng.integers(61)] + levels[:, None, None]
    [(bands, embedded, accuracy)] = on_ranks(1, under_a_cap, tmp_path / "set.npy", y)
    (tmp_path / "set.npy").unlink()
    assert bands == PLANTED and embedded == count and accuracy > 0.9
