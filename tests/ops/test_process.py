"""Threads, forks, import order and missing packages."""

import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import hsface_kernels as hk
from hsface_kernels.backends import cpu
from ops.calls import CALLS
from ops.contract import assert_neighbours, assert_same
from ops.inputs import hard_rows, normal

# Defines `work()`, which is large enough for every kernel to use threads, and checks a search.
WORK = """
import numpy as np, torch, hsface_kernels as hk
torch.set_num_threads(2)
rows = np.random.default_rng(0).standard_normal((6000, 64), dtype=np.float32)
expected = hk.reference.nearest(rows[:3], rows, 20)[1]

def work():
    _, indices = hk.Gallery(rows).search(rows[:300], 20)
    hk.represent(rows[:300], rows, indices, np.arange(6000), 0.1)
    hk.gaussian_kernel(rows[:300], rows, 3.0)
    hk.group_prox(rows, 1.0)
    assert (indices[:3] == expected).all()
"""


def run(*parts):
    """Run these pieces of code in a new Python. If it hangs, its children are ended with it."""
    command = [sys.executable, "-c", "\n".join(map(textwrap.dedent, parts))]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            output, _ = process.communicate(timeout=180)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, output
    return output


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_search_gives_the_same_bits_on_any_thread_count(dtype):
    queries, rows = (torch.tensor(x, dtype=dtype) for x in hard_rows("gaussian", 300, 20_000, 45))
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            found.append([hk.nearest(batch, rows, 9) for batch in (queries, queries[-1:])])
    finally:
        torch.set_num_threads(before)
    assert_same(found[1:], found[:-1])


@pytest.mark.parametrize("size", [2300, 9000])
@pytest.mark.parametrize("threads", [2, 3])
def test_search_when_only_some_threads_need_the_finer_scan(rng, size, threads):
    """Few queries split the gallery among threads, and int8 cannot resolve its first part."""
    rows = torch.from_numpy(normal(rng, size, 92))
    rows[: size * 2 // 5] += 5000
    gallery, before = hk.Gallery(rows), torch.get_num_threads()
    try:
        torch.set_num_threads(threads)
        for queries in rows[: size * 2 // 5 : size // 50].split(7):
            assert_neighbours(gallery.search(queries, 30), queries, rows, 30)
    finally:
        torch.set_num_threads(before)


def test_a_gallery_outlives_a_change_of_instruction_set():
    queries, rows = map(torch.from_numpy, hard_rows("gaussian", 70, 3000, 45))
    expected = hk.nearest(queries, rows, 9)[1]
    for first in cpu.instruction_sets():
        for second in cpu.instruction_sets():
            with cpu.using(first):
                gallery = hk.Gallery(rows[:2000])
                gallery.add(rows[2000:2500])
            with cpu.using(second):
                gallery.add(rows[2500:])
                assert_same(gallery.search(queries, 9)[1], expected)


@pytest.mark.per_device
@pytest.mark.at_scale
def test_every_op_from_several_threads_at_once(backend, rng):
    pairs = [[backend.put(normal(rng, n, 70)) for n in (40 + i, 200 + 9 * i)] for i in range(8)]

    def everything(pair):
        return [call(*pair, 9.0) for call in CALLS.values()]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(everything, pairs))
    torch.testing.assert_close(found, list(map(everything, pairs)))


@pytest.mark.parametrize(
    "order",
    [
        "hsface_kernels, faiss, sklearn.neighbors, torch",
        "faiss, sklearn.neighbors, hsface_kernels, torch",
        "sklearn.neighbors, torch, faiss, hsface_kernels",
    ],
)
def test_import_order(order):
    if not importlib.util.find_spec("faiss"):
        pytest.skip("faiss is not installed")
    peers = """
        work()
        assert (faiss.knn(rows[:300], rows, 20)[1][:, 0] == range(300)).all()
        sklearn.neighbors.NearestNeighbors(algorithm="brute").fit(rows).kneighbors(rows[:300])
        work()
    """
    run(f"import {order}", WORK, peers)


def test_forks_and_dataloader_workers_after_a_threaded_call():
    forks = """
        import multiprocessing
        work()
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
        assert child.exitcode == 0
        loader = torch.utils.data.DataLoader(
            range(2), num_workers=2, collate_fn=lambda _: work(), multiprocessing_context="fork"
        )
        assert list(loader) == [None, None]
        work()
    """
    run(WORK, forks)


@pytest.mark.skipif(sys.platform != "linux", reason="AMX permission is a Linux matter")
def test_amx_permission_refused():
    """Linux refuses AMX to a process whose signal stack is too small for the tile registers."""
    small_stack = """
        import ctypes
        room = ctypes.create_string_buffer(8192)
        stack = (ctypes.c_size_t * 3)(ctypes.addressof(room), 0, len(room))
        assert ctypes.CDLL(None).sigaltstack(stack, None) == 0
    """
    run(small_stack, WORK, "work()")


def test_ctrl_c_interrupts_long_calls():
    """Each call would outlast `run`'s patience."""
    calls = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        many = torch.randn(4_000_000, 16)
        wide, stack = many.view(-1, 2000), many.expand(10**6, -1, -1)
        chosen, labels = torch.arange(2000).expand(len(wide), -1), torch.arange(len(wide))
        for op, *arguments in [
            (hk.nearest, many, many, 1),
            (hk.Gallery(many).search, many, 1),
            (hk.ridge_solve, stack, stack[..., 0], 1.0),
            (hk.represent, wide, wide, chosen, labels, 1.0),
        ]:
            try:
                threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
                op(*arguments)
            except KeyboardInterrupt:
                print("interrupted")
        work()
    """
    assert run(WORK, calls).count("interrupted") == 4


def test_without_the_gpu_extra():
    hide = """
        import sys
        sys.modules.update(triton=None, cupy=None)
    """
    cuda = """
        heavy = {"sklearn", "scipy", "safetensors", "rich", "hsface", "xxhash"}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
        work()
        try:
            hk.backends.load("cuda")
        except ImportError as error:
            print(error)
    """
    assert "'gpu' extra" in run(hide, WORK, cuda)
