"""`KSRVS.predict` at the paper's settings, against the fastest peers chained."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

import hsface_kernels as hk
from benches import data, peers_ksrvs
from benches.peers_ksrvs import MU, N
from benches.workload import Case, Error, Function, Peer, Setup, Workload, each, host, on_cpus
from hsface import KSRVS

SAMPLE = 16


def predict(setup: Setup, images: int, probes: int) -> Workload:
    """From 56 x 46 images to labels. The gallery has a noise copy of each image."""
    images, probes = setup.size(images, 400), setup.size(probes, 50)
    found = data.vectors("faces", images, 2576, probes, "cpu")
    model = KSRVS(N, mu=MU, virtual="noise", features="pixels", device=setup.device)
    model.fit(found.gallery.view(-1, 56, 46).numpy(), found.labels.numpy())
    rows, labels = model.gallery_.vectors, found.labels.repeat_interleave(2)

    def unit(batch: Any) -> torch.Tensor:
        return normalize(batch.flatten(1).to(setup.device))

    def peers() -> Iterator[Peer]:
        chain = peers_ksrvs.fastest(
            unit(found.queries[0]), rows, labels.to(rows.device), setup, True
        )
        ready = chain(rows, labels.to(rows.device), probes)
        yield Peer("best chain", lambda batch: ready(unit(batch)))

    def error(answers: Any) -> Error:
        z, gallery = host(unit(found.queries[0][:SAMPLE])), host(rows)
        near = hk.reference.nearest(z, gallery, N)[1]
        residuals = hk.reference.represent(z, gallery, near, labels.numpy(), MU)[1]
        truth = labels.numpy()[near[np.arange(len(z)), residuals.argmin(axis=1)]]
        return Error(0, float(np.mean(answers[:SAMPLE] != truth)))

    return Workload(
        found.description,
        [(batch.view(-1, 56, 46),) for batch in found.queries],
        model.predict,
        peers,
        error,
        0,
        {"int8": 2 * probes * rows.numel()},
        checks=False,
        numpy=True,
    )


@each(
    [Case("ksrvs-predict-10k-q1000", partial(predict, images=10_000, probes=1000), on_cpus(5, 4))]
)
def bench_ksrvs(case: Case, run: Function) -> None:
    run(case)
