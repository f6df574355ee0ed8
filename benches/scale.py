"""Galleries in a file and on several ranks, on synthetic Gaussian rows.

python -m benches.scale [file] [ranks]    # both by default; TMPDIR should be on a disk
"""

import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from torch import Tensor

import hsface_kernels as hk

ROWS, WIDTH, K, PIECE = 500_000, 512, 10, 10_000
BATCHES = (1, 256)
RANKS, SHARD_ROWS = 2, 100_000
# The job of the estimate, and the network that it assumes.
BILLION, MANY_RANKS, BYTES_PER_SECOND, SECONDS_PER_HOP = 10**9, 64, 1.25e9, 50e-6


def gaussian(count: int, seed: int) -> Tensor:
    return torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(seed))


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    """The median time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def bytes_read_by(call: Callable[[], object]) -> float:
    """What the disk delivers during the call."""

    def so_far() -> int:
        return int(re.findall(r"^read_bytes: (\d+)", Path("/proc/self/io").read_text(), re.M)[0])

    before = so_far()
    call()
    return so_far() - before


def cold(path: Path) -> Path:
    """Drop the file, which nothing may have mapped, from the page cache."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def file(folder: Path) -> None:
    """Writing, opening, what a search reads from the disk, and its time beside one in memory."""
    path, rows = folder / "gallery", gaussian(ROWS, 0)
    print(f"{ROWS} x {WIDTH} float32, k = {K}, {torch.get_num_threads()} threads")
    writing = seconds(partial(hk.Gallery.write, path, rows.split(PIECE)))
    print(f"write in pieces: {writing:.2f} s for {path.stat().st_size / 1e6:.0f} MB")
    for name, verify in (("open", False), ("open, verify=True", True)):
        call = partial(hk.Gallery.open, path, verify=verify)
        call()
        print(f"{name}: {seconds(call, 5) * 1e3:.2f} ms, file cached")
    cold(path)
    print(f"open reads {bytes_read_by(partial(hk.Gallery.open, path)) / 1e6:.2f} MB")
    mapped = hk.Gallery.open(cold(path))
    for seed, name in enumerate(("the first search", "the next search"), 1):
        read = bytes_read_by(partial(mapped.search, gaussian(1, seed), K))
        print(f"{name} reads {read / 1e6:.2f} MB")
    in_memory = hk.Gallery(rows)
    for count in BATCHES:
        calls = [partial(each.search, gaussian(count, 3), K) for each in (mapped, in_memory)]
        turns = [[seconds(call) for call in calls] for _ in range(41 if count == 1 else 9)]
        ours, theirs = (statistics.median(times) * 1e3 for times in zip(*turns, strict=True))
        print(f"{count} queries: mapped {ours:.1f} ms, in memory {theirs:.1f} ms")


def _measure(rank: int, folder: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    large, small = (hk.ShardedGallery(gaussian(size, rank)) for size in (SHARD_ROWS, K))
    found = []
    for count in BATCHES:
        queries, repeats = gaussian(count, RANKS), 101 if count == 1 else 11
        searches = {
            "shard": large.shard.search,
            "sharded": large.search,
            "small shard": small.shard.search,
            "small sharded": small.search,
        }
        times = {
            name: seconds(partial(search, queries, K), repeats) for name, search in searches.items()
        }
        before = large.ranks.bytes_sent
        large.search(queries, K)
        found.append(times | {"bytes": large.ranks.bytes_sent - before})
    (folder / f"rank{rank}").write_text(json.dumps(found))
    dist.destroy_process_group()


def ranks(folder: Path) -> None:
    """The merge's cost is taken on shards of k rows, where no scan's jitter hides it."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.spawn(_measure, (folder,), RANKS)  # type: ignore[attr-defined, no-untyped-call]
    print(f"{RANKS} ranks of one thread on loopback, each {SHARD_ROWS} x {WIDTH}, k = {K}")
    for count, found in zip(BATCHES, json.loads((folder / "rank0").read_text()), strict=True):
        merge = found["small sharded"] - found["small shard"]
        print(
            f"{count} queries: one shard alone {found['shard'] * 1e3:.2f} ms, sharded "
            f"{found['sharded'] * 1e3:.2f} ms; agreeing and merging {merge * 1e3:.2f} ms, "
            f"{found['bytes']} bytes from each rank"
        )
        print(*estimate(count, found["shard"], merge, found["bytes"]), sep="\n")


def estimate(count: int, scan: float, merge: float, sent: int) -> Iterator[str]:
    """Scans scale with the rows, merges with the ranks, and a search makes two ring all-gathers."""
    scan *= BILLION / MANY_RANKS / SHARD_ROWS
    received = (MANY_RANKS - 1) * sent
    merge = merge * MANY_RANKS / RANKS + received / BYTES_PER_SECOND
    merge += 2 * (MANY_RANKS - 1) * SECONDS_PER_HOP
    yield (
        f"  ESTIMATE, not measured: a billion rows on {MANY_RANKS} ranks of one such core, each "
        f"with {BILLION / MANY_RANKS * (WIDTH + 20) / 1e9:.1f} GB of packed copy in memory, over "
        f"{8 * BYTES_PER_SECOND / 1e9:.0f} Gbit/s at {SECONDS_PER_HOP * 1e6:.0f} us a hop"
    )
    yield (
        f"  scan {scan:.2f} s, merge {merge * 1e3:.0f} ms, {received / count / 1e3:.1f} kB to each "
        "rank per query; survivors read from a disk come on top"
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("file", "ranks"):
        with tempfile.TemporaryDirectory() as scratch:
            {"file": file, "ranks": ranks}[part](Path(scratch))
