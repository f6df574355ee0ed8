"""Searches through a sketch give the bits of searches without one."""

import numpy as np
import pytest
import torch

import hsface_kernels as hk
from hsface_kernels.backends import cpu, cpu_sketch
from ops.contract import assert_neighbours, assert_same
from ops.inputs import HARD, hard_rows


@pytest.fixture(params=cpu.instruction_sets())
def every_set(request):
    with cpu.using(request.param):
        yield


def near_a_subspace(count, width, spread=0.05):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(count, 6)) @ rng.normal(size=(6, width))
    return torch.from_numpy(rows + spread * rng.normal(size=rows.shape) + 100).float()


def check(sketch, queries, rows, k):
    *found, alarm = sketch.search(queries, rows, None, k)
    assert not alarm
    assert_neighbours(found, queries, rows, k)


@pytest.mark.parametrize("kind", [k for k in HARD if k not in ("shifted_integers", "many_ties")])
def test_hard_inputs(every_set, kind, monkeypatch):
    monkeypatch.setattr(cpu_sketch, "_MOST_OUTSIDE", 1)
    queries, rows = map(torch.from_numpy, hard_rows(kind, 20, 1500, 130))
    sketch = cpu_sketch.Sketch.of(rows)
    assert (sketch is None) == (kind in ("1e-30", "1e25"))
    if sketch:
        check(sketch, queries, rows, 9)


@pytest.mark.parametrize("spread", [0, 0.05, 0.8])
@pytest.mark.parametrize(("count", "k"), [(1, 1), (70, 35)])
def test_rows_near_a_subspace(every_set, spread, count, k):
    queries, rows = near_a_subspace(4070, 257, spread).tensor_split([70])
    check(cpu_sketch.Sketch.of(rows), queries[:count], rows, k)


def test_rows_whose_sketches_equal_the_query_can_still_be_far(every_set):
    rows = near_a_subspace(4000, 256, 0)
    sketch = cpu_sketch.Sketch.of(rows)
    away = torch.randn(256, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    away = (away - sketch.axes @ (away @ sketch.axes)).float()
    query = rows[:1] + away
    rows[100:110] = rows[0] - away
    sketches = cpu_sketch._sketches(rows, sketch.centre, sketch.axes)
    packed = sketch.packed._replace(parts=cpu.pack(sketches, sketch.packed.frame)[0])
    check(sketch._replace(packed=packed, rests=sketches[:, -1].clone()), query, rows, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_queries_of_another_kind(every_set, dtype):
    rows = near_a_subspace(3000, 256)
    scales = torch.tensor([0, 1e-40, 1, 100, 1e18], dtype=dtype)[:, None]
    check(cpu_sketch.Sketch.of(rows), scales * (rows[:5] - 100), rows, 4)


def test_float64_queries_in_several_batches(every_set, monkeypatch):
    queries, rows = near_a_subspace(4070, 257).tensor_split([70])
    sketch, queries = cpu_sketch.Sketch.of(rows), queries.double() + 1e-9
    given = queries.clone()
    monkeypatch.setattr(cpu_sketch, "_MOST_BYTES", 10_000)
    assert_same(sketch.search(queries, rows, None, 5)[:2], hk.nearest(given, rows, 5))
    assert_same(queries, given)
    queries[0, 0] = np.nan
    assert sketch.search(queries, rows, None, 5)[2]


def test_noise_is_not_sketched():
    assert cpu_sketch.Sketch.of(torch.from_numpy(hard_rows("gaussian", 0, 2000, 256)[1])) is None


def test_a_busy_gallery_sketches_itself_and_never_goes_stale(monkeypatch):
    monkeypatch.setattr(cpu_sketch, "_PRICE", 40)
    monkeypatch.setattr(cpu_sketch, "_if_quicker", lambda q, rows, *_: cpu_sketch.Sketch.of(rows))
    queries, rows = near_a_subspace(6120, 1024).tensor_split([20])
    gallery = hk.Gallery(rows)
    for change in (
        len,
        lambda g: g.add(queries),
        lambda g: g.add(queries),
        lambda g: g.remove([0]),
    ):
        change(gallery)
        before = gallery.search(queries, 5)
        assert gallery._sketcher.sketch is None
        assert_same(gallery.search(queries, 5), before)
        assert gallery._sketcher.sketch is not None
    assert torch.equal(gallery.search(queries.double(), 5)[1], before[1])
    queries[3, 7] = np.nan
    with pytest.raises(ValueError, match="row 3"):
        gallery.search(queries, 5)


def test_trying_a_sketch_changes_no_result(monkeypatch):
    monkeypatch.setattr(cpu_sketch, "_PRICE", 0)
    queries, rows = near_a_subspace(6020, 1024).tensor_split([20])
    rows[17] = np.nan
    found = hk.Gallery(rows, check=False).search(queries, 5, check=False)
    assert_same(found, hk.nearest(queries, rows, 5, check=False))
