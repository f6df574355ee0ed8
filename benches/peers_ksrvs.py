"""The paper's KSRVS as a chain of the fastest search and the fastest representation of any peer."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benches import peers_ridge, peers_search
from benches.race import Runner
from benches.workload import Error, Function, Peer, Setup

N, MU = 35, 0.01


def _bound(peer: Peer, *inputs: Tensor) -> Any:
    return peer.function(*(tensor.numpy() if peer.numpy else tensor for tensor in inputs))


def _quickest(peers: Iterable[Peer], device: str, *inputs: Tensor) -> int:
    def seconds(peer: Peer) -> float:
        runner = Runner(peer.name, partial(_bound, peer, *inputs), device)
        runner.audition(lambda _: Error(0)).turn(0.05)
        return runner.seconds if peer.rival else np.inf

    return int(np.argmin([seconds(peer) for peer in peers]))


def _chain(search: Peer, represent: Peer, rows: Tensor, labels: Tensor, probes: Tensor) -> Any:
    near = torch.as_tensor(_bound(search, probes)[1])
    residuals = torch.as_tensor(_bound(represent, probes, near, rows, labels)[1])
    return labels[near.gather(1, residuals.argmin(dim=1, keepdim=True))[:, 0]].numpy(force=True)


def fastest(probes: Tensor, rows: Tensor, labels: Tensor, setup: Setup, prepared: bool) -> Function:
    """Audition the peers. Returns `chain(rows, labels, count)`, a function of `count` probes."""

    def searches(gallery: Tensor, count: int) -> list[Peer]:
        return list(peers_search.peers(gallery, count, N, setup, prepared))

    auditioned = searches(rows, len(probes))
    search = _quickest(auditioned, setup.device, probes)
    near = torch.as_tensor(_bound(auditioned[search], probes)[1])
    solve, size = partial(peers_ridge.represent, mu=MU), N * rows.shape[1]
    solvers = list(peers_ridge.peers(solve, len(probes), size, rows.dtype, setup))
    solver = solvers[_quickest(solvers, setup.device, probes, near, rows, labels)]
    return lambda g, y, count: partial(_chain, searches(g, count)[search], solver, g, y)
