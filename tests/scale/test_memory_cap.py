"""Galleries under RLIMIT_DATA, which caps all the private writable memory of a process."""

import multiprocessing
import re
import resource
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import hsface_kernels as hk
from hsface_kernels.backends.cpu_sketch import Sketch
from ops.contract import assert_same
from scale.ranks import in_process

WIDTH, PIECE, HEADROOM = 512, 2048, 64 << 20
NO_ROOM = 77  # an exit code


class Sums:
    """Piece p holds base + shifts[p]. All are small integers, so products give exact distances."""

    def __init__(self, size):
        rng = np.random.default_rng(0)
        self.base = rng.integers(-50, 50, (PIECE, WIDTH)).astype(np.float32)
        count = -(-size // self.base.nbytes)
        self.shifts = rng.integers(-50, 50, (count, WIDTH)).astype(np.float32)
        near_both_ends = self.base[[0, -1]] + self.shifts[[0, -1]] + 1
        self.queries = np.concatenate([near_both_ends, self.base[:2] - self.shifts[:2]])

    def pieces(self):
        return (self.base + shift for shift in self.shifts)

    def nearest(self, k):
        base, found = self.base.astype(float), []
        for query in self.queries:
            moved = self.shifts.astype(float) - query
            squares = (moved**2).sum(1)[:, None] + 2 * moved @ base.T + (base**2).sum(1)
            indices = np.argsort(squares, axis=None, kind="stable")[:k].copy()
            found.append((squares.flat[indices].astype(np.float32), indices))
        return tuple(map(np.stack, zip(*found, strict=True)))


def own_memory():
    return 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def cap_memory(cap):
    resource.setrlimit(resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))
    with pytest.raises(MemoryError):
        np.empty(cap - own_memory() + (64 << 20), np.uint8)


def write_open_and_search(path):
    torch.set_num_threads(1)
    cap = own_memory() + HEADROOM
    if shutil.disk_usage(path.parent).free < 6 * cap:
        sys.exit(NO_ROOM)
    data = Sums(4 * cap)
    cap_memory(cap)
    hk.Gallery.write(path, data.pieces())
    gallery = hk.Gallery.open(path)
    assert len(gallery) * data.base[0].nbytes >= 4 * cap
    found = gallery.search(data.queries, 10)
    resource.setrlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)  # for the reference
    np.testing.assert_equal(found, data.nearest(10))


def grow_and_shrink(path):
    torch.set_num_threads(1)
    data = Sums(4 * HEADROOM)
    distances, indices = data.nearest(11)
    cap_memory(own_memory() + HEADROOM)
    hk.Gallery(data.base[:0]).save(path)
    gallery = hk.Gallery.open(path)
    for number, piece in enumerate(data.pieces()):
        gallery.add(piece)
        if number % 24 == 23:
            gallery.save(path)
            gallery = hk.Gallery.open(path)
    assert_same(gallery.search(data.queries, 11), (distances, indices))
    gallery.remove([indices[0, 0]])
    gallery.save(path)
    found = hk.Gallery.open(path, verify=True).search(data.queries[:1], 10)
    assert_same(found, (distances[:1, 1:], indices[:1, 1:] - (indices[:1, 1:] > indices[0, 0])))


def sketch_wide_rows():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows = torch.randn(1100, 4) @ torch.randn(4, 1 << 15)
    # Two copies of the axes and the pieces fit. A third copy, or holes in the heap, do not.
    cap_memory(own_memory() + (160 << 20))
    assert Sketch.of(rows).search(rows[:3], rows, None, 1)[1].tolist() == [[0], [1], [2]]


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "gallery"
    shutil.rmtree(tmp_path)  # pytest keeps its folders for a few runs


@pytest.mark.large
def test_a_gallery_four_times_the_cap_is_written_opened_and_searched(path, monkeypatch):
    """The libraries take most of the cap, so the process imports few, and starts no threads."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    code = in_process(write_open_and_search, path, context=multiprocessing.get_context("spawn"))
    if code == NO_ROOM:
        pytest.skip("the temporary folder needs about 5 GB free")
    assert code == 0


def test_open_add_remove_and_save_need_little_memory(path):
    assert in_process(grow_and_shrink, path) == 0


def test_sketching_stays_within_a_search_s_memory():
    assert in_process(sketch_wide_rows) == 0
