"""The paper's protocol on ORL: 637 splits at once, against a chain of peers once per split.

The chain would take many seconds, so it runs on a sample of the splits, and its time is scaled up
by the number of probes. For each P it takes the fastest search and the fastest representation of
any library, and its unit rows and noise copies are made before the clock starts.
"""

import time
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benches import data
from benches.peers_ksrvs import N, fastest
from benches.race import PAUSE, Runner, meets
from benches.report import Report, judged
from benches.workload import Case, Error, Function, Peer, Setup, Workload, each, on_cpus
from hsface.ksrvs.methods import Trials, sweep
from hsface.ksrvs.protocol import Protocol, Split

[PAPER] = sweep(["paper"])
STRIDE, TURNS = 12, 5


def _chains(rows: Tensor, labels: Tensor, splits: list[Split], device: str) -> list[Function]:
    """A call for each of one P's splits. `rows` is (samples, 2, d): each with its noise copy."""
    inputs = [
        (rows[probes, 0], rows[gallery].flatten(0, 1), labels[gallery].repeat_interleave(2))
        for gallery, probes in splits
    ]
    uncompiled = Setup(device, quick=True)  # each P has its own shapes
    chain = fastest(*inputs[0], uncompiled, prepared=False)
    return [partial(chain(gallery, owners, len(z)), z) for z, gallery, owners in inputs]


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
