"""Real processes in one gloo group, on loopback. All are forks of one that has imported torch."""

import multiprocessing
import os
import pickle
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
PATIENCE = 240  # seconds; only a hang takes this long

_CONTEXT = multiprocessing.get_context("forkserver")
# Any optimiser imports torch._dynamo, which takes a second.
_CONTEXT.set_forkserver_preload(
    ["pytest", "torch._dynamo", "hsface_kernels", "hsface.ksrvs", "hsface.bands"]
)


def in_process(function, *args, context=_CONTEXT):
    """The exit code of a process of its own that runs `function(*args)`, outside any group."""
    process = context.Process(target=function, args=args)
    process.start()
    process.join(PATIENCE)
    code = process.exitcode
    process.kill()
    process.join()
    return code


def on_ranks(count, function, *args, lost=()):
    """What `function(*args)` returns on each of `count` ranks. It must be a module's function.

    An exception on any rank fails the test, with its traceback. The ranks in `lost` may die or
    freeze; their result is None.
    """
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            _CONTEXT.Process(target=_serve, args=(rank, count, folder, function, args))
            for rank in range(count)
        ]
        try:
            for process in processes:
                process.start()
            deadline = time.monotonic() + PATIENCE
            for rank in set(range(count)) - set(lost):
                processes[rank].join(max(0, deadline - time.monotonic()))
            exits = [process.exitcode for process in processes]
        finally:
            for process in processes:
                if process.is_alive():
                    process.kill()
                    process.join()
        failures = [path.read_text() for path in sorted(Path(folder).glob("*.error"))]
        assert not failures, "\n".join(failures)
        assert all(code == 0 or rank in lost for rank, code in enumerate(exits)), exits
        return [
            None if rank in lost else pickle.loads(Path(folder, str(rank)).read_bytes())
            for rank in range(count)
        ]


def _serve(rank, count, folder, function, args):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    try:
        # Longer than the test waits, so that no test passes through this timeout.
        timeout = timedelta(seconds=10 * PATIENCE)
        dist.init_process_group("gloo", f"file://{folder}/store", timeout, count, rank)
        Path(folder, str(rank)).write_bytes(pickle.dumps(function(*args)))
        if dist.is_initialized():
            dist.destroy_process_group()
    except BaseException:
        Path(folder, f"{rank}.error").write_text(f"rank {rank}: {traceback.format_exc()}")
        raise
