"""`ShardedGallery` on real processes, against one `Gallery`."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

import hsface_kernels as hk
from hsface_kernels.backends import cpu
from ops.contract import assert_same
from ops.inputs import normal
from scale.ranks import LOOPBACK, PATIENCE, on_ranks


def own(rows, cuts):
    return rows.tensor_split(list(cuts))[dist.get_rank()]


def even(rows):
    return rows.tensor_split(dist.get_world_size())[dist.get_rank()]


def tied_rows(rng, kind, count, width):
    """Data full of exact ties, or of distances that only float64 tells apart."""
    if kind == "repeats":
        return normal(rng, 7, width)[rng.integers(0, 7, count)]
    if kind == "permuted":
        return rng.permuted(np.tile(normal(rng, 1, width), (count, 1)), axis=1)
    rows = normal(rng, count, width) * np.float32(1e-6 if kind == "rounded together" else 1)
    rows[:, 0] = 1000
    return rows


def match_one_process():
    for seed, kind in enumerate(["repeats", "permuted", "rounded together", "plain"] * 6):
        rng = np.random.default_rng(seed)
        count, width = int(rng.choice([3, 40, 1500])), int(rng.choice([2, 16, 70]))
        rows = torch.from_numpy(tied_rows(rng, kind, count, width))
        rows = rows.double() if seed % 5 == 0 else rows
        queries = torch.cat([rows[:3], torch.zeros(1, width), torch.ones(1, width)])
        cuts = rng.choice([0, 1, count // 3, count], dist.get_world_size() - 1)
        sharded, whole = hk.ShardedGallery(own(rows, sorted(cuts))), hk.Gallery(rows)
        assert len(sharded) == count
        for k in (1, min(count, 20), count):
            for batch in (queries, queries[:0], queries.double().numpy()):
                assert_same(sharded.search(batch, k), whole.search(batch, k))
        indices = whole.search(queries, 3)[1]
        assert_same(sharded.take(indices), rows[indices])
        assert_same(sharded.take(indices[:0]), rows[indices[:0]])


def raise_together():
    rows, last = torch.eye(9), dist.get_rank() == dist.get_world_size() - 1
    sharded, culprit = hk.ShardedGallery(even(rows)), f"rank {dist.get_world_size() - 1}: "
    for call, error, message in [
        (lambda: hk.ShardedGallery(rows / 0 if last else rows), ValueError, culprit + "vectors"),
        (lambda: hk.ShardedGallery("text" if last else rows), TypeError, culprit + "vectors"),
        (lambda: hk.ShardedGallery(rows[:, last:]), ValueError, "columns must be the same"),
        (lambda: hk.ShardedGallery(rows[:0]).search(rows, 1), ValueError, "no rows"),
        (lambda: sharded.search(rows / 0 if last else rows, 1), ValueError, culprit + "queries"),
        (lambda: sharded.search(rows + last, 1), ValueError, "queries must be the same"),
        (lambda: sharded.search(rows[last:], 1), ValueError, "queries must be the same"),
        (lambda: sharded.search(rows, 1 + last), ValueError, "k must be the same"),
        (lambda: sharded.search(rows, 10), ValueError, "gallery's 9 rows"),
        (lambda: sharded.take([9 * last]), ValueError, culprit + "indices has 9"),
        (lambda: sharded.take([0]) if last else sharded.search(rows, 1), RuntimeError, "different"),
    ]:
        with pytest.raises(error, match=message):
            call()
    with pytest.raises(RuntimeError, match=culprit + "ZeroDivision"), sharded.ranks.step("divide"):
        assert 1 / (not last)
    if len(sets := cpu.instruction_sets()) > 1:
        with cpu.using(sets[last]), pytest.raises(ValueError, match="HSFACE_ISA"):
            hk.ShardedGallery(rows)
    assert sharded.search(rows, 1)[1].flatten().tolist() == list(range(9))
    sharded.shard.add(rows[:last])
    with pytest.raises(ValueError, match=culprit + "the shard has changed"):
        sharded.search(rows, 1)


def count_traffic():
    def sent(size, queries, k):
        sharded = hk.ShardedGallery(torch.randn(size, 32))
        before = sharded.ranks.bytes_sent
        sharded.search(torch.ones(queries, 32), k)
        return sharded.ranks.bytes_sent - before

    assert sent(20, 5, 10) == sent(20_000, 5, 10) == 128 + 5 * 10 * 16


def search_from_threads():
    """The ranks' threads may take their turns in any order, which must never mix two answers."""
    rows = torch.eye(12)
    sharded = hk.ShardedGallery(even(rows))

    def find(row):
        with contextlib.suppress(ValueError):
            assert sharded.search(rows[[row]], 1)[1].item() == row

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(find, list(range(12)) * 5))
    assert sharded.search(rows, 1)[1].flatten().tolist() == list(range(12))


def let_the_group_go():
    """If its threads outlived `destroy_process_group`, they could abort the process as it exits."""
    sharded, group = hk.ShardedGallery(torch.eye(2)), weakref.ref(dist.group.WORLD)
    dist.destroy_process_group()
    assert group() is None
    with pytest.raises(RuntimeError, match="destroyed"):
        sharded.search(torch.eye(2), 1)


def search_saved_shards_in_a_subgroup(folder):
    rows, members = torch.from_numpy(normal(np.random.default_rng(0), 90, 20)), [0, 2]
    group = dist.new_group(members)
    if dist.get_rank() not in members:
        with pytest.raises(ValueError, match="not a member"):
            hk.ShardedGallery(rows, group)
        return
    path = folder / str(dist.get_rank())
    hk.Gallery.write(path, [rows.chunk(2)[dist.get_rank(group)]])
    sharded = hk.ShardedGallery(hk.Gallery.open(path), group)
    assert_same(sharded.search(rows, 7), hk.nearest(rows, rows, 7))


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    "check",
    [match_one_process, raise_together, count_traffic, search_from_threads, let_the_group_go],
)
def test_ranks(count, check):
    on_ranks(count, check)


def test_a_subgroup(tmp_path):
    on_ranks(3, search_saved_shards_in_a_subgroup, tmp_path)


def lose_rank_1(ending, between_collectives):
    rows = torch.eye(9)
    sharded = hk.ShardedGallery(even(rows), timeout=10 * PATIENCE)
    if ending == signal.SIGSTOP:  # shortened only now, so that a busy machine is not taken for lost
        sharded.ranks._timeout = timedelta(seconds=1)
    if dist.get_rank() == 1:
        gather = sharded.ranks.gather

        def fail(tensor):
            if between_collectives and tensor.ndim == 1:
                return gather(tensor)
            os.kill(os.getpid(), ending)

        sharded.ranks.gather = fail
    for _ in range(2):
        with pytest.raises(RuntimeError, match="a rank was lost"):
            sharded.search(rows, 2)


@pytest.mark.parametrize(
    ("count", "ending", "between_collectives"),
    [(2, signal.SIGKILL, False), (3, signal.SIGKILL, True), (3, signal.SIGSTOP, False)],
)
def test_a_killed_or_frozen_rank_ends_the_call(count, ending, between_collectives):
    on_ranks(count, lose_rank_1, ending, between_collectives, lost=[1])


def test_without_a_process_group():
    with pytest.raises(RuntimeError, match="torchrun"):
        hk.ShardedGallery(torch.eye(2))


def test_torchrun_starts_the_program_in_the_manual(tmp_path):
    """The processes meet in files, since torch's TCP store listens on every interface."""
    manual = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text()
    program = re.search(r"```py\n(.*?)```", manual, re.DOTALL)[1]
    meeting = f'"gloo", "file://{tmp_path}/store", rank=int(os.environ["RANK"]), world_size=2'
    assert '("gloo")' in program
    (tmp_path / "program.py").write_text("import os\n" + program.replace('"gloo"', meeting))
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meet = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-endpoint=meeting"]
    logs = ["--log-dir=logs", "--redirects=1"]
    subprocess.run(
        [*launch, *meet, *logs, "--local-addr=127.0.0.1", "program.py"],
        cwd=tmp_path,
        env=os.environ | LOOPBACK | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
        timeout=PATIENCE,
        check=True,
    )
    answers = [log.read_text().splitlines()[-1] for log in tmp_path.rglob("stdout.log")]
    assert answers == ["[  0 199] ['person 0-0' 'person 1-24']"] * 2
