"""The paper's protocol on ORL: 637 splits at once, against a chain of peers once per split.

The chain would take many seconds, so it runs on a sample of the splits, and its time is scaled up
by the number of probes. For each P it takes the fastest search and the fastest representation of
any library, and its unit rows and noise copies are made before the clock starts.
"""

import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benches import data, peers_ridge, peers_search
from benches.race import PAUSE, Runner, meets
from benches.report import Report, judged
from benches.workload import Case, Error, Function, Peer, Setup, Workload, each, on_cpus
from hsface.ksrvs.methods import Trials, sweep
from hsface.ksrvs.protocol import Protocol, Split

[PAPER] = sweep(["paper"])
N, MU = PAPER.settings["n_neighbors"], PAPER.settings["mu"]
STRIDE, TURNS = 12, 5


def _bound(peer: Peer, *inputs: Tensor) -> Any:
    return peer.function(*(tensor.numpy() if peer.numpy else tensor for tensor in inputs))


def _fastest(peers: Iterable[Peer], device: str, *inputs: Tensor) -> int:
    def seconds(peer: Peer) -> float:
        runner = Runner(peer.name, partial(_bound, peer, *inputs), device)
        runner.audition(lambda _: Error(0)).turn(0.05)
        return runner.seconds if peer.rival else np.inf

    return int(np.argmin([seconds(peer) for peer in peers]))


def _chain(search: Peer, represent: Peer, probes: Tensor, rows: Tensor, labels: Tensor) -> Any:
    near = torch.as_tensor(_bound(search, probes)[1])
    residuals = torch.as_tensor(_bound(represent, probes, near, rows, labels)[1])
    return labels[near.gather(1, residuals.argmin(dim=1, keepdim=True))[:, 0]].numpy(force=True)


def _chains(rows: Tensor, labels: Tensor, splits: list[Split], device: str) -> list[Function]:
    """A call for each of one P's splits. `rows` is (samples, 2, d): each with its noise copy."""
    plain, chains = Setup(device, quick=True), list[Function]()  # no compiling for five shapes
    for split in splits:
        gallery, probes = rows[split.gallery].flatten(0, 1), rows[split.probes, 0]
        owners = labels[split.gallery].repeat_interleave(2)
        searches = list(peers_search.peers(gallery, len(probes), N, plain, prepared=False))
        if not chains:
            search = _fastest(searches, device, probes)
            near = torch.as_tensor(_bound(searches[search], probes)[1])
            solve, size = partial(peers_ridge.represent, mu=MU), N * rows.shape[2]
            solvers = list(peers_ridge.peers(solve, len(probes), size, rows.dtype, plain))
            solver = solvers[_fastest(solvers, device, probes, near, gallery, owners)]
        chains.append(partial(_chain, searches[search], solver, probes, gallery, owners))
    return chains


def protocol(setup: Setup) -> tuple[Workload, float]:
    """Every split for P = 1 to 5, from images to answers; and all probes over the sample's."""
    description, photos = data._photos(data.FACE_SIZES[2576], "cpu")
    images, classes = photos.numpy(), np.arange(len(photos)) % 40
    by_count = [Protocol(classes, count).draw(setup.size(252, 12), 0) for count in range(1, 6)]
    splits = [split for some in by_count for split in some]
    sample = [split for some in by_count for split in some[::STRIDE]]
    places = [place for place, split in enumerate(splits) if any(split is s for s in sample)]
    model = PAPER.classifier(0, setup.device)
    truth = np.concatenate([model.fit(images[g], classes[g]).predict(images[p]) for g, p in sample])
    probes = sum(int(split.probes.sum()) for split in splits)

    def ours() -> Any:
        answers = list(Trials(images, classes, 0, setup.device).answers(PAPER, splits))
        return [answers[place] for place in places]

    def peers() -> list[Peer]:
        rows = model.fit(images, classes).gallery_.vectors.unflatten(0, (-1, 2))
        labels = torch.from_numpy(classes).to(setup.device)
        calls = [
            c for some in by_count for c in _chains(rows, labels, some[::STRIDE], setup.device)
        ]
        name = f"best chain, scaled up from {len(sample)} of {len(splits)} splits"
        return [Peer(name, lambda: [call() for call in calls])]

    work = Workload(
        description.removeprefix("shifted "),
        [()],
        ours,
        peers,
        lambda answers: Error(0, float(np.mean(np.concatenate(answers) != truth))),
        0,
        {"float64": probes * N**3 / 3},
    )
    return work, probes / len(truth)


@each([Case("ksrvs-637-splits", lambda setup: protocol(setup)[0], on_cpus(10))])
def bench_splits(case: Case, benchmark: Any, setup: Setup, report: Report) -> None:
    work, scale = protocol(setup)
    [chain] = work.peers()
    ours = Runner("ours", work.call(), setup.device).audition(work.error)
    peer = Runner(chain.name, chain.function, setup.device).audition(work.error)
    ours.times.clear()
    peer.times.clear()

    def between_our_calls() -> None:
        peer.timed()
        time.sleep(PAUSE)

    benchmark.pedantic(ours.timed, setup=between_our_calls, rounds=1 if setup.quick else TURNS)
    peer.times = [seconds * scale for seconds in peer.times]
    row = judged(case, work, setup, [ours], [peer]) | {"failed peers": []}
    benchmark.extra_info.update(row)
    report.rows.append(row)
    assert meets(ours.error, work.tolerance), ours.error
