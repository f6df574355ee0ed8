"""Band selection on large synthetic sets, and on two ranks. Linux only.

python -m benches.training [cubes] [spectra] [ranks]    # all by default
"""

import re
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from hsface import BandSelector
from hsface._large import on_disk, slices
from hsface.io.examples import synthetic_face_cubes

PLANTED = [2, 7, 11]
LARGE_BYTES = 4 * 10**9


def _own_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _large_set(shape: tuple[int, ...], dtype: Any) -> tuple[Any, Any]:
    """Noise around random levels. Each planted band's level holds one bit of the class."""
    rng, count = np.random.default_rng(0), LARGE_BYTES // np.empty(shape, dtype).nbytes
    X, y = on_disk((count, *shape), dtype), rng.integers(8, size=count)
    noise = rng.integers(100, size=(61, *shape)).astype(dtype)
    for part in slices(count, shape):
        levels = rng.integers(100, size=(len(y[part]), shape[0]), dtype=np.uint16)
        levels[:, PLANTED] += 300 * (y[part, None] >> np.arange(3) & 1).astype(np.uint16)
        drawn = noise[rng.integers(len(noise), size=len(levels))]
        X[part] = drawn + levels.reshape(*levels.shape, *[1] * (len(shape) - 1))
    return X, y


def _fit_large(shape: tuple[int, ...], dtype: Any) -> None:
    """The growth of the process's own memory, sampled every 5 ms, after a small fit."""
    X, y = _large_set(shape, dtype)
    BandSelector(1, n_steps=1).fit(X[:32, :4], y[:32])
    sizes, done = [_own_bytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(_own_bytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    bands = BandSelector(3, n_steps=300).fit(X, y).sets_[3].tolist()
    done.set()
    print(
        f"{X.shape} {X.dtype}, {X.nbytes / 1e9:.1f} GB: {time.perf_counter() - start:.0f} s, own "
        f"memory grew by {(max(sizes) - sizes[0]) / 1e6:.0f} MB, planted found: {bands == PLANTED}"
    )


def cubes() -> None:
    """Cubes of a face camera's size."""
    _fit_large((33, 128, 128), np.uint16)


def spectra() -> None:
    """Millions of spectra."""
    _fit_large((200,), np.float32)


def _rank(rank: int, count: int, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=count)
    X, y, _ = synthetic_face_cubes(32, 8, seed=0)
    BandSelector(1, n_steps=1, distributed=True).fit(X[:16, :2], y[:16])
    start = time.perf_counter()
    bands = BandSelector(5, shortlist=15, n_steps=200, distributed=True).fit(X, y).sets_[5]
    if rank == 0:
        print(f"{count} rank(s) of one thread: {time.perf_counter() - start:.1f} s, bands {bands}")
    dist.destroy_process_group()


def ranks() -> None:
    """One fit on 256 synthetic face cubes."""
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(_rank, (count, folder), count)


if __name__ == "__main__":
    for part in (cubes, spectra, ranks):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
