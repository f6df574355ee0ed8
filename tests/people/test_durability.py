"""Kills, full disks, rival writers and damaged files."""

import errno
import os
import resource
import shutil
import signal
import stat
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

import hsface_kernels as hk
from hsface import KSRVS
from hsface.people import FaceGallery, store, summarise
from people.conftest import beside, exit_code, forked


def stepped(work, on_step):
    """Run `work`, and report each call and return in it, of Python and C functions alike."""
    sys.setprofile(lambda frame, event, arg: on_step(arg if event == "c_call" else frame.f_code))
    try:
        work()
    finally:
        sys.setprofile(None)


def killed_at(mark, delay, work):
    """Whether a process was killed `delay` steps after `work` reached the function `mark`."""
    since = []

    def on_step(step):
        if since or step is mark:
            since.append(None)
        if len(since) > delay:
            os.kill(os.getpid(), signal.SIGKILL)

    return exit_code(forked(partial(stepped, work, on_step))) == -signal.SIGKILL


def drafts(path):
    return [file for file in beside(path) if file.parent != path.parent]


@pytest.mark.parametrize("change", ["enroll", "remove"])
def test_a_kill_leaves_the_gallery_as_it_was_before_or_after(gallery, path, faces, rng, change):
    work = {
        "enroll": partial(gallery.enroll, faces[0][66:68], "Ann"),
        "remove": partial(gallery.remove, "synthetic-2"),
    }[change]
    before, steps, outcomes = path.read_bytes(), [], Counter()
    for _ in range(2):  # the first run also imports and fills caches
        steps.clear()
        path.write_bytes(before)
        stepped(work, steps.append)
    after, marks = path.read_bytes(), [steps[0], store.write.__code__, os.replace]
    lengths = np.diff([*map(steps.index, marks), len(steps)])
    while outcomes.total() < 100:
        for draft in drafts(path):
            shutil.rmtree(draft.parent)
        path.write_bytes(before)
        stage = rng.choice(3, p=[0.2, 0.55, 0.25])
        if killed_at(marks[stage], rng.integers(lengths[stage]), work):
            now = path.read_bytes()
            assert now in (before, after)
            assert {stat.S_IMODE(file.stat().st_mode) for file in beside(path)} == {0o600}
            outcomes["after" if now == after else "writing" if drafts(path) else "before"] += 1
    print(outcomes)
    assert min(outcomes[moment] for moment in ("before", "writing", "after")) >= 10
    path.write_bytes(before)
    work()  # no dead writer holds the lock
    assert sorted(beside(path).values()) == [b"", after]


@pytest.mark.parametrize("enrolled", [True, False])
def test_remove_also_erases_what_a_killed_writer_left(gallery, path, faces, enrolled):
    def die_at_the_commit():
        os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        gallery.enroll(faces[0][67:], "Quentin")

    without = path.read_bytes()
    if enrolled:
        gallery.enroll(faces[0][66:67], "Quentin")
    assert exit_code(forked(die_at_the_commit)) == -signal.SIGKILL
    assert b"Quentin" in drafts(path)[0].read_bytes()
    if enrolled:
        gallery.remove("Quentin")
    else:
        with pytest.raises(ValueError, match="nobody named"):
            gallery.remove("Quentin")
    assert sorted(beside(path).values()) == [b"", without]


@pytest.mark.parametrize("room", [0, 0.01, 0.5, 0.85])
def test_a_full_disk_changes_nothing(gallery, path, faces, room):
    def without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(room * path.stat().st_size),) * 2)
        for work in (
            partial(gallery.enroll, faces[0][66:], "Ann"),
            partial(gallery.remove, "synthetic-1"),
        ):
            with pytest.raises(OSError, match=r"too large: .*people\.gallery") as error:
                work()
            assert error.value.errno == errno.EFBIG

    before = beside(path)
    assert exit_code(forked(without_room)) == 0
    assert beside(path) == before


@pytest.mark.parametrize("kind", ["processes", "threads"])
def test_writers_at_once_lose_nothing(path, faces, tmp_path, kind):
    images, names = faces
    (link := tmp_path / "link").symlink_to(path)  # to nothing yet: they all race to create it
    shared = [FaceGallery(path), FaceGallery(link)]

    def write(writer):
        gallery = shared[writer % 2]
        gallery.enroll(images[60 + writer, None], f"guest {writer}")
        for n in range(writer, 24, 4):
            gallery.enroll(images[n, None], names[n], sources=[n])
            assert gallery.identify(images[n, None], 1)[0].name == names[n]
        gallery.remove(f"guest {writer}")

    if kind == "threads":
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, range(4)))
    else:
        assert list(map(exit_code, [forked(partial(write, n)) for n in range(4)])) == [0] * 4
    found = {int(source): name for name, some in shared[0].people.items() for source in some}
    assert found == dict(enumerate(names[:24]))
    assert link.is_symlink()


def test_two_creators_settle_on_one_size(path, faces, tmp_path, monkeypatch):
    both_have_read, locked = threading.Barrier(2, timeout=60), store.locked
    monkeypatch.setattr(store, "locked", lambda path: (both_have_read.wait(), locked(path))[1])

    def create(n):
        Image.fromarray(faces[0][6 * n]).resize((40 + 6 * n, 56)).save(tmp_path / f"{n}.png")
        FaceGallery(path).enroll_files(tmp_path / f"{n}.png", f"p{n}")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(create, range(2)))
    assert summarise(path)["people"] == {"p0": 1, "p1": 1}


def assert_refused(path, X, message):
    before, gallery = beside(path), FaceGallery(path)
    for work in (
        partial(gallery.enroll, X, "Bob"),
        partial(gallery.identify, X, 1),
        partial(gallery.remove, "Ann"),
    ):
        with pytest.raises(ValueError, match=f"people.gallery .*{message}"):
            work()
    assert beside(path) == before


def test_any_flipped_byte_or_cut_is_refused(path, rng):
    X = rng.normal(size=(3, 5))
    FaceGallery(path).enroll(X[:2], "Ann")
    whole = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for place, byte in enumerate(whole):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << rng.integers(8)]), place)
            with pytest.raises(ValueError, match=r"people\.gallery"):
                summarise(path)
            if place % 200 == 0:
                assert_refused(path, X[2:], "")
            os.pwrite(file.fileno(), bytes([byte]), place)
    for damaged in (whole + b"\0", *(whole[:end] for end in (0, 7, 100, -70, -1))):
        path.write_bytes(damaged)
        assert_refused(path, X[2:], "damaged")


def test_foreign_and_newer_files_are_refused(path, tmp_path, faces):
    X = faces[0][:1]
    FaceGallery(tmp_path / "real").enroll(X, "Ann")
    real = hk.Gallery.open(tmp_path / "real")
    own = dict(real.metadata)
    for make, message in [
        (partial(Image.fromarray(X[0]).save, path, "PNG"), "not a gallery"),
        (partial(hk.FileFormat("model", "1").write, path, {}), "not a gallery"),
        (partial(real.save, path, {}), "not a gallery of people"),
        (partial(real.save, path, own | {"people_version": "2"}), "version 2 .* version 1"),
        (partial(real.save, path, own | {"setup": "{}"}), "damaged"),
        (partial(real.save, path, own | {"entries": "[]"}), "0 names for 1 vectors"),
    ]:
        make()
        assert_refused(path, X, message)
    path.unlink()
    path.mkdir()
    assert_refused(path, X, "not a file")


def test_a_missing_gallery_or_folder_is_named(path, faces):
    with pytest.raises(FileNotFoundError, match="no gallery"):
        FaceGallery(path).remove("Ann")
    with pytest.raises(FileNotFoundError, match="no folder"):
        FaceGallery(path / "deeper").enroll(faces[0][:1], "Ann")
    assert not list(path.parent.iterdir())


def test_the_file_is_the_documented_one(gallery, path, faces):
    with safe_open(path, "np") as file:
        assert file.metadata()["format"] == "hsface-gallery"
        first = file.get_tensor("vectors")[:3]
    np.testing.assert_array_equal(first, KSRVS().describe(faces[0][:3]))
