"""The quality and cost of band selection. Selection sees training data only.

python -m benches.bands [pines] [skin] [planted] [vgg] [step]    # all by default
"""

import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import hsface_kernels as hk
from hsface import KSRVS, BandSelector, DeepSSL
from hsface.bands import block_split, scene_blocks
from hsface.bands.backbones import Backbone, outputs
from hsface.bands.run import Run
from hsface.bands.training import Recipe, Trainer
from hsface.io.examples import indian_pines, planted_cubes, synthetic_face_cubes
from hsface.paper.experiments import Protocol

SEEDS = (0, 1, 2)
LISTS = {
    "IBRA-GSS": [11, 25, 34, 39, 67],
    "FNGBS": [28, 70, 92, 107, 129],
    "even spacing": [20, 60, 100, 140, 180],
}


def pines(splits: tuple[str, ...] = ("random", "block")) -> None:
    """Five bands of Indian Pines. Each list gets the same small CNN, trained anew."""
    cubes, labels, _, positions = indian_pines()
    for split in splits:
        found = defaultdict(list)
        for seed in SEEDS:
            half = np.random.default_rng(seed).permutation(len(labels)) % 2 == 0
            train, test = (half, ~half) if split == "random" else block_split(positions, 15, 5)
            X, y = cubes[train], labels[train]
            blocks = {"groups": scene_blocks(positions[train], 15)}
            methods: dict[str, Any] = {
                "default": (BandSelector(5), {}),
                "without the network": (BandSelector(5, shortlist=None), {}),
                "the paper's method": (DeepSSL(5, backbone="small", side=None, epochs=30), {}),
                **(
                    {"default, groups=blocks": (BandSelector(5), blocks)}
                    if split == "block"
                    else {}
                ),
            }
            lists = {name: (bands, 0.0) for name, bands in LISTS.items()}
            for name, (selector, options) in methods.items():
                start = time.perf_counter()
                selector.set_params(random_state=seed).fit(X, y, **options)
                lists[name] = selector.get_support(indices=True), time.perf_counter() - start
            for name, (bands, seconds) in lists.items():
                right = _refitted(X[:, bands], y, cubes[test][:, bands], seed) == labels[test]
                found[name].append((100 * right.mean(), seconds, np.array(bands).tolist()))
        for name, runs in found.items():
            shares, seconds, bands = zip(*runs, strict=True)
            each = " ".join(f"{share:.1f}" for share in shares)
            print(f"{split}, {name}: {np.mean(shares):.2f}% ({each}), {max(seconds):.0f} s", bands)


def _refitted(X: Any, y: Any, probes: Any, seed: int) -> Any:
    run = Run(seed, torch.device("cpu"))
    with run.repeatably():
        task = BandSelector(1)._source(X, y).task(run)
        model = task.refit(np.arange(X.shape[1]), None, run)
    return task.classes[outputs(model.network, model.standardiser(probes)).argmax(dim=1)]


def nist_spectra(folder: Path) -> tuple[Any, Any]:
    """(100 people, 3 scans, bands) from 400 to 1090 nm, and the wavelengths."""
    path = folder / "nist_skin_reflectance.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=8, usecols=range(401), encoding="latin-1")
    table = table[(table[:, 0] >= 400) & (table[:, 0] <= 1090)]
    return table[:, 1:].T.reshape(100, 4, -1)[:, :3], table[:, 0]


def nist_scores(selector: BandSelector, spectra: Any, probe: int) -> tuple[float, float]:
    """The nearest class mean after within-class whitening, and the model with KSRVS."""
    chosen, people = spectra[..., selector.support_], np.arange(100)
    gallery, probes = np.delete(chosen, probe, axis=1), chosen[:, probe]
    means = gallery.mean(axis=1)
    errors = (gallery - means[:, None]).reshape(200, -1)
    whitening = np.linalg.inv(np.linalg.cholesky(errors.T @ errors)).T
    nearest = hk.nearest(probes @ whitening, means @ whitening, 1)[1][:, 0]
    embed = selector.model_.embed
    recogniser = KSRVS().fit(embed(gallery.reshape(200, -1)), people.repeat(2))
    return float(np.mean(nearest == people)), recogniser.score(embed(probes), people)


def skin() -> None:
    """NIST skin spectra: each of a person's three scans in turn probes the other two."""
    spectra, nm = nist_spectra(Path(os.environ["HSFACE_DATA"]))
    for k in (4, 8):
        for seed in SEEDS:
            scores = []
            for probe in range(3):
                X, y = np.delete(spectra, probe, axis=1).reshape(200, -1), np.arange(200) // 2
                selector = BandSelector(k, wavelengths=nm, random_state=seed).fit(X, y)
                scores.append(nist_scores(selector, spectra, probe))
            whitened, shipped = np.mean(scores, axis=0)
            print(f"skin, {k} bands, seed {seed}: {whitened:.1%}, the model {shipped:.1%}")


def planted() -> None:
    """Synthetic cubes. Each seed draws its own data and order of bands."""
    found = 0
    for seed in range(1000, 1020):
        X, y, bands = planted_cubes(seed)
        found += np.array_equal(BandSelector(4, random_state=seed).fit(X, y).sets_[4], bands)
    print(f"planted: the exact set for {found} of 20 seeds")


def vgg() -> None:
    """The paper's preset at 32 x 32. Every eighth band holds a synthetic face; the rest, noise."""
    cubes, names, nm = synthetic_face_cubes(8, 24, seed=0)
    cubes, faces = cubes / cubes.std(), np.arange(33) % 8 == 0
    cubes[:, ~faces] = np.random.default_rng(0).normal(size=cubes[:, ~faces].shape)
    model = DeepSSL(strength=10, penalty="prox", epochs=40, wavelengths=nm, side=32)
    accuracies, norms = Protocol(model, cubes, names, enrolled=16, seed=0).epochs()
    for epoch in (0, *range(4, len(norms), 5)):
        alive = norms[epoch] > 0
        kept = f"{alive[faces].sum()} of 5 face bands, {alive[~faces].sum()} of 28 others"
        print(f"vgg, epoch {epoch + 1}: {accuracies[epoch]}; {kept}")


def _median_seconds(call: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def step() -> None:
    """One step of VGG-19 on 33 bands at 224 x 224, and the penalty's share of it."""
    run = Run(0, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    batch = 32 if run.device.type == "cuda" else 4
    inputs, codes = torch.randn(batch, 33, 224, 224), torch.arange(batch)
    trainer = Trainer(Backbone("vgg19").build((33, 224, 224), batch), inputs, codes, Recipe(), run)
    trainer.network.train()
    whole = _median_seconds(lambda: trainer.step(0, 0.003), 3)
    print(f"step, batch {batch}, bfloat16 {trainer.bfloat16}: {whole:.3f} s")
    prox = hk.GroupLassoAdam([trainer.weight], group_lasso=0.003).step
    for name, call in (("prox", prox), ("loss", lambda: hk.group_lasso(trainer.weight).backward())):
        seconds = _median_seconds(call, 200)
        print(f"penalty as {name}: {seconds * 1e6:.0f} us, {seconds / whole:.4%} of the step")
    trainer._forward.autocast = False
    for layout in (torch.channels_last, torch.contiguous_format):
        trainer.network.to(memory_format=layout)
        print(
            f"step, float32, {layout}: {_median_seconds(lambda: trainer.step(0, 0.003), 3):.3f} s"
        )


if __name__ == "__main__":
    for part in (pines, skin, planted, vgg, step):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
