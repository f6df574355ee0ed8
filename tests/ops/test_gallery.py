import copy
import pickle
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import hsface_kernels as hk
from ops.contract import assert_neighbours, assert_same
from ops.inputs import NOT_FINITE, extent, normal, pick


def assert_holds(gallery, rows):
    """The gallery has these rows, and finds neighbours at both of its ends."""
    assert len(gallery) == len(rows)
    assert_same(gallery.vectors, rows)
    queries, k = rows[[0, -1]] * 1.01, min(5, len(rows))
    assert_neighbours(gallery.search(queries, k), queries, rows, k)


@pytest.fixture
def rows(backend, rng):
    return backend.put(normal(rng, backend.size(700, 70), 19))


@pytest.mark.sanitize
def test_adds_that_end_inside_a_block(backend, rows):
    gallery = hk.Gallery(rows[:0])
    for end in (1, 2, 37, 38, 55, len(rows)):
        gallery.add(rows[len(gallery) : end])
        assert_holds(gallery, rows[:end])


def test_any_sequence_of_adds_and_removes(backend):
    for rng in backend.generators(8, 1):
        width = extent(rng, backend.size(140, 20))
        rows = backend.put(normal(rng, extent(rng, backend.size(3000, 100)), width))
        gallery = hk.Gallery(rows)
        for _ in range(backend.size(12, 5)):
            if rng.random() < 0.7:
                new = normal(rng, extent(rng, backend.size(600, 40)), width)
                new = backend.put(new * pick(rng, (1, 1, 0.01, 100)) + pick(rng, (0, 0, 50)))
                gallery.add(new)
                rows = torch.cat([rows, new])
            else:
                gone = rng.integers(0, len(rows), len(rows) // 3)
                gallery.remove(gone)
                rows = rows[np.setdiff1d(np.arange(len(rows)), gone).tolist()]
            assert_holds(gallery, rows)


@pytest.mark.parametrize("scale", [1e-30, 1e-4, 1e4, 1e25])
def test_rows_added_later_at_another_scale(backend, rng, rows, scale):
    """The second add fits the spare room, so it is packed in the frame of the earlier rows."""
    new = backend.put(normal(rng, len(rows) // 3, 19) * np.float32(scale))
    gallery = hk.Gallery(rows[:-1])
    gallery.add(rows[-1:])
    gallery.add(new)
    assert_holds(gallery, torch.cat([rows, new]))


def test_float64_rows_widen_the_gallery(rows):
    gallery, new = hk.Gallery(rows), rows[:1].double() + 1e-12
    gallery.add(new)
    gallery.add(rows[1:2].half())
    assert_holds(gallery, torch.cat([rows, new, rows[1:2].half()]))


def test_the_caller_may_change_its_arrays(rows):
    first, second = rows[:40].clone(), rows[40:].clone()
    gallery = hk.Gallery(first)
    first.zero_()
    assert_holds(gallery, rows[:40])
    gallery.add(second)
    second.zero_()
    gallery.vectors.zero_()
    assert_holds(gallery, rows)


@pytest.mark.at_scale
def test_threads_search_while_others_add_and_remove(backend, rng, rows):
    """The changing rows are far away, so every search has the same right answer."""
    gallery, queries = hk.Gallery(rows), backend.put(normal(rng, 40, 19))

    def change():
        for _ in range(30):
            gallery.add(rows[:17] + 100)
            gallery.remove([len(rows)])

    with ThreadPoolExecutor(4) as pool:
        changes = [pool.submit(change) for _ in range(2)]
        searches = [pool.submit(gallery.search, queries, 5) for _ in range(60)]
    assert [job.result() for job in changes] == [None, None]
    assert len(gallery) == len(rows) + 2 * 30 * 16
    for job in searches:
        assert_neighbours(job.result(), queries, rows, 5)


@pytest.mark.per_device
class TestChanges:
    def test_bad_input_changes_nothing(self, backend, rows):
        gallery = hk.Gallery(rows[:-1])
        gallery.add(rows[-1:])
        for value in NOT_FINITE:
            bad = rows[:4].double()
            bad[2:, 5] = value
            with pytest.raises(ValueError, match=r"vectors .* row 2$"):
                gallery.add(bad)
        for bad in (rows[:, 1:], rows[0]):
            with pytest.raises(ValueError, match="vectors"):
                gallery.add(bad)
        for index in (-1, len(rows)):
            with pytest.raises(ValueError, match=f"indices has {index},"):
                gallery.remove([0, index])
        for indices in ([0.0], [True], ["0"]):
            with pytest.raises(TypeError, match="indices"):
                gallery.remove(indices)
        assert_holds(gallery, rows)

    def test_empty_changes(self, rows):
        gallery = hk.Gallery(rows)
        gallery.add(rows[:0])
        gallery.remove([])
        assert_holds(gallery, rows)

    def test_removing_everything_and_starting_again(self, rows):
        gallery = hk.Gallery(rows)
        gallery.remove(0)
        gallery.remove(range(len(rows) - 1))
        with pytest.raises(ValueError, match="gallery has no rows"):
            gallery.search(rows, 1)
        gallery.add(rows[:9])
        assert_holds(gallery, rows[:9])

    def test_copies_are_independent(self, rows):
        gallery = hk.Gallery(rows)
        for twin in (
            copy.copy(gallery),
            copy.deepcopy(gallery),
            pickle.loads(pickle.dumps(gallery)),
        ):
            twin.remove([0])
            assert_holds(twin, rows[1:])
        assert_holds(gallery, rows)

    def test_in_and_out_of_inference_mode(self, rows):
        with torch.inference_mode():
            gallery = hk.Gallery(rows[:40])
            gallery.add(rows[40:41])
        gallery.add(rows[41:42].clone().requires_grad_())
        assert not gallery.vectors.requires_grad
        assert_holds(gallery, rows[:42])

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
    def test_save_open_change_and_save_again(self, backend, rows, tmp_path, dtype):
        rows, path = rows.to(dtype), tmp_path / "Zoë's gallery"
        hk.Gallery(rows[:40]).save(path)
        saved = path.read_bytes()
        first, second = (hk.Gallery.open(name, backend.device) for name in (path, str(path)))
        first.add(rows[40:])
        first.remove([0])
        assert path.read_bytes() == saved
        first.save(path)
        assert_holds(second, rows[:40])
        assert_holds(hk.Gallery.open(path, backend.device), rows[1:])
        assert list(tmp_path.iterdir()) == [path]


class TestFiles:
    HEADER = (("format", "hsface-gallery"), ("version", "2"))

    @pytest.fixture
    def path(self, rng, tmp_path):
        hk.Gallery(normal(rng, 30, 7)).save(tmp_path / "gallery")
        return tmp_path / "gallery"

    def test_only_its_owner_can_read_it(self, path):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600

    def test_no_rows(self, path):
        hk.Gallery(np.empty((0, 7), np.float32)).save(path)
        assert hk.Gallery.open(path).vectors.shape == (0, 7)

    def test_saving_over_the_mapped_file(self, path):
        gallery = hk.Gallery.open(path)
        rows = gallery.vectors
        gallery.save(path)
        assert_holds(gallery, rows)
        assert_holds(hk.Gallery.open(path), rows)

    def test_a_failed_save_keeps_the_old_file(self, path, monkeypatch):
        def full_disk(descriptor):
            raise OSError("No space left on device")

        saved = path.read_bytes()
        monkeypatch.setattr("os.fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            hk.Gallery([[1.0]]).save(path)
        assert path.read_bytes() == saved and list(path.parent.iterdir()) == [path]

    @pytest.mark.parametrize(
        "damage",
        [
            lambda data: b"",
            lambda data: data[:20],
            lambda data: data[:-1],
            lambda data: data + b"more",
            lambda data: b"name,age\n" * 20,
            lambda data: data[:-4] + np.float32(np.nan).tobytes(),
        ],
        ids=["empty", "header cut", "rows cut", "too long", "text", "nan"],
    )
    def test_damaged(self, path, damage):
        path.write_bytes(damage(path.read_bytes()))
        with pytest.raises(ValueError, match=path.parent.name):
            hk.Gallery.open(path)

    @pytest.mark.parametrize(
        ("tensors", "header", "message"),
        [
            ({"vectors": torch.ones(2, 3)}, {"format": "pt"}, "not a gallery"),
            ({"vectors": torch.ones(2, 3)}, {"version": "10"}, "version 10.*upgrade"),
            ({"vectors": torch.ones(2, 3)}, {"version": "1"}, "version 1.*make the file again"),
            ({"other": torch.ones(2, 3)}, {}, "damaged"),
            ({"vectors": torch.ones(3)}, {}, "damaged"),
            ({"vectors": torch.ones(2, 3).long()}, {}, "damaged"),
        ],
    )
    def test_other_contents(self, path, tensors, header, message):
        save_file(tensors, path, dict(self.HEADER, **header))
        with pytest.raises(ValueError, match=message):
            hk.Gallery.open(path)

    def test_errors_name_the_path_given(self, path):
        missing = path.parent / "absent" / "gallery"
        for action in (hk.Gallery.open, hk.Gallery([[1.0]]).save):
            with pytest.raises(FileNotFoundError, match=r"absent(/gallery)?'?$"):
                action(missing)
            with pytest.raises(IsADirectoryError, match=path.parent.name):
                action(path.parent)


def test_unchecked_nan_never_replaces_a_good_file(tmp_path):
    gallery, path = hk.Gallery(torch.ones(2, 3)), tmp_path / "gallery"
    gallery.save(path)
    gallery.add(torch.full((1, 3), torch.nan), check=False)
    with pytest.raises(ValueError, match="row 2"):
        gallery.save(path)
    assert len(hk.Gallery.open(path)) == 2
    assert len(copy.deepcopy(gallery)) == 3
