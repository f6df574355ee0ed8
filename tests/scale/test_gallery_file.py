"""The saved gallery: its contents, its portability, damage, and saves that go wrong."""

import copy
import json
import os
import signal
import stat

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import hsface_kernels as hk
from hsface_kernels import _gallery_file, _memory
from hsface_kernels.backends import cpu
from ops.contract import assert_neighbours, assert_same
from ops.inputs import normal
from scale.ranks import in_process


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gallery"


@pytest.fixture
def rows(rng):
    return torch.from_numpy(normal(rng, 900, 37))


@pytest.fixture(autouse=True)
def _everything_is_large(monkeypatch):
    """Small galleries take the paths of large ones: pieces, file-backed room and late checks."""
    monkeypatch.setattr(_gallery_file, "_SMALL_FILE", 0)
    monkeypatch.setattr(_memory, "_PIECE_BYTES", 4096)


def span(path, name):
    """Where a tensor's bytes are."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return range(*(start + offset for offset in json.loads(data[8:start])[name]["data_offsets"]))


def flip(path, position, bit=0):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, position)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), position)


class TestContents:
    def test_metadata_is_kept_until_it_is_replaced(self, path, rows):
        metadata = {"format": "mine", "": 'Zoë "\\\n\0\udc80' * 500}
        hk.Gallery(rows).save(path, metadata)
        gallery = hk.Gallery.open(path, verify=True)
        gallery.add(rows[:1])
        copy.deepcopy(gallery).save(path)
        assert hk.Gallery.open(path).metadata == metadata
        gallery.save(path, {})
        assert gallery.metadata == hk.Gallery.open(path).metadata == {}
        for bad in ({"count": 3}, {1: "one"}, ["ab"]):
            with pytest.raises(TypeError, match="metadata"):
                gallery.save(path, bad)

    def test_the_default_device_is_not_used(self, path, rows):
        with torch.device("meta"):
            hk.Gallery(rows).save(path)
            found = hk.Gallery.open(path).search(rows[:3], 2)
        assert_neighbours(found, rows[:3], rows, 2)

    def test_safetensors_reads_it(self, path, rows):
        hk.Gallery(rows).save(path, {"a": "b"})
        assert_same(load_file(path)["vectors"], rows)
        with safe_open(path, "pt") as file:
            assert json.loads(file.metadata()["metadata"]) == {"a": "b"}
        assert span(path, "vectors").start % 64 == span(path, "codes").start % 64 == 0

    @pytest.mark.per_device
    def test_the_bytes_depend_on_the_remaining_rows_alone(self, backend, path, rows):
        hk.Gallery(rows[3:40]).save(path)
        expected = path.read_bytes()
        gallery = hk.Gallery(torch.cat([rows[:3] * 50, rows[3:20]]).to(backend.device))
        gallery.add(rows[20:40].to(backend.device))
        gallery.remove([2, 0, 1, 1])
        gallery.save(path)
        assert path.read_bytes() == expected

    def test_pieces_give_the_file_of_one_save(self, path, rows):
        rows = rows.half().float()
        hk.Gallery(rows).save(path, {"a": "b"})
        expected = path.read_bytes()
        pieces = [rows[:0], rows[:5].numpy(), rows[5:700].half(), rows[700:].T.contiguous().T]
        hk.Gallery.write(path, iter(pieces), {"a": "b"})
        assert path.read_bytes() == expected

    def test_bad_pieces_leave_the_old_file(self, path, rows):
        hk.Gallery.write(path, [rows])
        saved = path.read_bytes()
        for pieces, message in [
            ([], "pieces is empty"),
            (rows, "piece 0 must have shape"),
            ([rows, rows[:, 1:]], "piece 1 has 36 columns"),
            ([rows, rows.double()], "piece 1 needs float64"),
            ([rows, rows[:1] / 0], "NaN or infinity in row 900"),
        ]:
            with pytest.raises(ValueError, match=message):
                hk.Gallery.write(path, pieces)
        assert path.read_bytes() == saved and list(path.parent.iterdir()) == [path]

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
    def test_any_instruction_set_scans_any_other_one_s_file(self, rng, path, dtype):
        """Codes of full size would wrap the 16-bit sums of some sets."""
        rows = torch.from_numpy(rng.choice([-1.0, 1.0], (600, 133))).to(dtype)
        for writer in cpu.instruction_sets():
            with cpu.using(writer):
                hk.Gallery.write(path, [rows])
            codes = load_file(path)["codes"].double() - 128
            assert codes[:, :16, :, :2].square().sum((1, 3)).max() <= 206**2
            for reader in cpu.instruction_sets():
                with cpu.using(reader):
                    gallery = hk.Gallery.open(path)
                    assert_neighbours(gallery.search(rows[:3], 1), rows[:3], rows, 1)
                    assert gallery._file, "a row's checksum differs between the sets"


@pytest.mark.per_device
@pytest.mark.at_scale
def test_any_sequence_of_changes_to_an_opened_gallery(backend, path):
    for rng in backend.generators(4, 1):
        rows = backend.put(normal(rng, 300, int(rng.integers(1, 60))))
        hk.Gallery(rows).save(path)
        gallery = hk.Gallery.open(path, backend.device)
        for action in rng.integers(0, 4, 12):
            if action < 2:
                new = backend.put(normal(rng, int(rng.integers(0, 200)), rows.shape[1]))
                gallery.add(new)
                rows = torch.cat([rows, new])
            elif action == 2:
                gone = rng.integers(0, len(rows), len(rows) // 4)
                gallery.remove(gone)
                rows = rows[np.setdiff1d(np.arange(len(rows)), gone).tolist()]
            else:
                gallery.save(path)
                gallery = hk.Gallery.open(path, backend.device)
            assert_same(gallery.take(torch.tensor([[len(rows) - 1, 0]]))[0], rows[[-1, 0]])
            assert_neighbours(gallery.search(rows[-2:], 4), rows[-2:], rows, 4)
        assert list(path.parent.iterdir()) == [path]


def add_on_both_sides_of_a_fork(path):
    rows = torch.randn(30_000, 64, generator=torch.manual_seed(0))
    hk.Gallery.write(path, [rows])
    gallery = hk.Gallery.open(path)
    gallery.add(rows[:1])
    gallery.add(rows[:1] + 1)
    ready, go = os.pipe()
    if (child := os.fork()) == 0:
        os.read(ready, 1)
        gallery.add(rows[:1] + 3)
        os._exit(0)
    gallery.add(rows[:1] + 2)
    os.write(go, b".")
    assert os.waitpid(child, 0)[1] == 0
    assert_same(gallery.take([30_002]), (rows[:1] + 2).numpy())


def test_a_forked_process_does_not_write_in_its_parent_s_gallery(path):
    assert in_process(add_on_both_sides_of_a_fork, path) == 0


class TestDamage:
    def test_verify_finds_a_change_in_any_byte(self, path, rows):
        hk.Gallery(rows[:3, :5]).save(path, {"names": "Ann"})
        for position in range(path.stat().st_size):
            flip(path, position, position % 8)
            with pytest.raises(ValueError, match=path.parent.name):
                hk.Gallery.open(path, verify=True)
            flip(path, position, position % 8)

    @pytest.mark.parametrize("name", ["frame", "codes", "stats", "row_checksums"])
    def test_the_packed_copy_is_checked_before_it_is_scanned(self, path, rows, name):
        hk.Gallery.write(path, [rows])
        flip(path, span(path, name)[-1])
        with pytest.raises(ValueError, match=f"damaged.*{name}"):
            hk.Gallery.open(path).search(rows[:1], 1, check=False)

    @pytest.mark.at_scale
    @pytest.mark.parametrize(("width", "k"), [(37, 3), (37, 800), (5, 3)])
    def test_a_damaged_row_is_reported_by_whatever_reads_it(self, backend, path, rows, width, k):
        rows = rows[:, :width].to(backend.device)
        hk.Gallery.write(path, [rows])
        # In the sign: the row would drop out of the answer, not appear in it.
        flip(path, span(path, "vectors")[4 * width * 71 - 1], 7)
        for use in (
            lambda gallery: gallery.search(rows[70:71], k),
            lambda gallery: gallery.search(rows[70:71], k, check=False),
            lambda gallery: gallery.take([70]),
            lambda gallery: gallery.add(rows[:1]),
            lambda gallery: gallery.remove([0]),
            lambda gallery: gallery.save(path),
            lambda gallery: gallery.vectors,
        ):
            with pytest.raises(ValueError, match="damaged"):
                use(hk.Gallery.open(path, backend.device))

    def test_a_search_reads_no_row_that_the_scan_rules_out(self, path, rows):
        spoilt = rows.clone()
        rows[1::2] += 10  # throughout, since each thread finds the nearest of its own slice
        hk.Gallery.write(path, [rows])
        with path.open("r+b") as file:
            file.seek(span(path, "vectors")[0])
            file.write(spoilt.numpy().tobytes())
        gallery = hk.Gallery.open(path)
        assert_neighbours(gallery.search(rows[:40:2], 5), rows[:40:2], rows, 5)
        with pytest.raises(ValueError, match=r"queries .* row 0"):
            gallery.search(rows[:1] / 0, 5)

    @pytest.mark.at_scale
    def test_nonsense_with_good_checksums_stays_inside_the_gallery(
        self, backend, rng, path, rows, monkeypatch
    ):
        pack = cpu.pack

        def nonsense(*arguments):
            parts, alarm = pack(*arguments)
            for part in parts:
                noise = rng.integers(0, 256, part.nbytes, np.uint8)
                part.view(torch.uint8).view(-1)[:] = torch.from_numpy(noise)
            return parts, alarm

        with monkeypatch.context() as patch:
            patch.setattr(cpu, "pack", nonsense)
            hk.Gallery.write(path, [rows[:-3]])
        for k in (1, 9, 400):
            _, indices = hk.Gallery.open(path, backend.device).search(
                rows[:50].to(backend.device), k
            )
            assert indices.min() >= 0 and indices.max() < len(rows) - 3

    def test_a_header_that_claims_more_rows(self, path, rows):
        hk.Gallery.write(path, [rows])
        layout = _gallery_file._layout(2 * len(rows), 37, "F32")
        with path.open("r+b") as file:
            file.write(_gallery_file._header(layout, "{}", dict.fromkeys(layout, "0")))
        with pytest.raises(ValueError, match="bytes instead of"):
            hk.Gallery.open(path)


def die_while_writing(path):
    def pieces():
        yield torch.ones(9999, 4)
        os.kill(os.getpid(), signal.SIGKILL)

    hk.Gallery.write(path, pieces())


class TestDrafts:
    @pytest.mark.parametrize("sweep", [hk.Gallery([[1.0]]).save, hk.Gallery.discard_drafts])
    def test_the_draft_of_a_killed_save_is_private_and_swept(self, path, rows, sweep):
        hk.Gallery(rows).save(path)
        assert in_process(die_while_writing, path) == -signal.SIGKILL
        left = set(path.parent.rglob("*")) - {path}
        assert left and all(stat.S_IMODE(entry.stat().st_mode) & 0o77 == 0 for entry in left)
        assert len(hk.Gallery.open(path, verify=True)) == len(rows)
        sweep(path)
        assert list(path.parent.iterdir()) == [path]

    def test_a_save_spares_the_draft_of_one_under_way(self, path, rows):
        def pieces():
            yield rows
            hk.Gallery(rows[:1]).save(path)

        hk.Gallery.write(path, pieces())
        assert len(hk.Gallery.open(path, verify=True)) == len(rows)

    def test_a_save_does_not_replace_a_pipe(self, path, rows):
        os.mkfifo(path)
        with pytest.raises(ValueError, match="not an ordinary file"):
            hk.Gallery(rows).save(path)
        assert path.is_fifo()
