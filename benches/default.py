"""The default KSRVS: its error, its strangers, and its cost. Run as `python -m benches.default`.

HSFACE_DATA names a folder with orl/, yale_100x100.mat, yale_b_32x32.mat and
nist_skin_reflectance.csv.
"""

import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benches import data
from benches.bands import nist_spectra
from hsface import KSRVS, load_dataset
from hsface.io.examples import indian_pines
from hsface.ksrvs.protocol import Protocol

ROOT = Path(os.environ.get("HSFACE_DATA", "."))
CASES = [
    ("orl", 56, 35, 1, 10),
    ("orl", 56, 35, 5, 252),
    ("yale_100x100.mat", None, 55, 3, 165),
    ("yale_b_32x32.mat", None, 35, 5, 10),
]


def errors() -> None:
    """The default beside pixels without virtual samples, on the same splits."""
    for name, side, neighbours, each, count in CASES:
        faces = load_dataset(ROOT / name, max_side=side)
        X, y = faces.images, np.unique(faces.labels, return_inverse=True)[1]
        models = KSRVS(neighbours, virtual="none", features="pixels"), KSRVS()
        splits = Protocol(y, each).draw(count, 0)
        found = [[1 - m.fit(X[g], y[g]).score(X[p], y[p]) for m in models] for g, p in splits]
        (plain, ours), spread = 100 * np.mean(found, axis=0), 100 * np.std(found, axis=0, ddof=1)
        print(
            f"{name}, P {each}, {len(splits)} splits: pixels {plain:.2f} ± {spread[0]:.2f}, "
            f"default {ours:.2f} ± {spread[1]:.2f}, ratio {ours / plain:.2f}"
        )


def spectra() -> None:
    """Bare spectra: each probe's own mu, beside 0.01 for all."""
    patches, crops, *_ = indian_pines()
    sets = {
        "skin": (nist_spectra(ROOT)[0].reshape(300, -1), np.arange(100).repeat(3), 2),
        "pines": (patches[:, :, 2, 2], np.unique(crops, return_inverse=True)[1], 15),
    }
    for name, (X, y, each) in sets.items():
        models, splits = (KSRVS(mu=0.01), KSRVS()), Protocol(y, each).draw(10, 0)
        found = [[1 - m.fit(X[g], y[g]).score(X[p], y[p]) for m in models] for g, p in splits]
        fixed, ours = 100 * np.mean(found, axis=0)
        print(f"{name}, P {each}, {len(splits)} splits: mu 0.01 {fixed:.1f}, default {ours:.1f}")


def strangers() -> None:
    """20 of ORL's people enrolled with five images each, over 100 draws."""
    faces, rng = load_dataset(ROOT / "orl", max_side=56), np.random.default_rng(0)
    X, y = faces.images, np.unique(faces.labels, return_inverse=True)[1]
    found: dict[float, list[tuple[float, float]]] = {0.01: [], 0.05: []}
    for gallery, _ in Protocol(y, 5).draw(100, 0):
        enrolled = np.isin(y, rng.choice(40, 20, replace=False))
        model = KSRVS().fit(X[gallery & enrolled], y[gallery & enrolled])
        for rate, draws in found.items():
            answer = model.identify(X, rate)
            named = answer.known & (answer.labels == y)
            draws.append((answer.known[~enrolled].mean(), named[enrolled & ~gallery].mean()))
    for rate, draws in found.items():
        (accepted, named), worst = np.mean(draws, axis=0), np.max(draws, axis=0)[0]
        print(f"asked {rate:.0%}: accepted {accepted:.1%} (worst {worst:.0%}), named {named:.1%}")


def _timed(call: Callable[..., Any], *arguments: Any) -> str:
    start = time.perf_counter()
    call(*arguments)
    return f"{call.__name__} {time.perf_counter() - start:.3f} s"


def sketching() -> None:
    """The paper's settings, call by call, while the gallery sketches itself."""
    faces = data.vectors("faces", 10_000, 2576, 1000, "cpu")
    X, probes = (part.view(-1, 56, 46).numpy() for part in (faces.gallery, faces.queries[0]))
    model = KSRVS(virtual="noise", features="pixels").fit(X, faces.labels.numpy())
    print(", ".join(_timed(model.predict, probes) for _ in range(6)))


def cost() -> None:
    """Shifted faces of 56 x 46, five to a name. Memory is the whole process's peak, input too."""
    for count in (500, 5000, 50_000):
        faces = data.vectors("faces", count, 2576, 1000, "cpu")
        X, probes = (part.view(-1, 56, 46).numpy() for part in (faces.gallery, faces.queries[0]))
        model = KSRVS()
        steps = [_timed(model.fit, X, np.arange(count) // 5), _timed(model.threshold)]
        steps += [_timed(model.predict, probes[:1]), _timed(model.predict, probes)]
        steps += [_timed(model.identify, probes), _timed(model.decision_function, probes[:100])]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{count} images: {', '.join(steps)}; peak {peak:.2f} GiB")


if __name__ == "__main__":
    for part in (cost, sketching, errors, spectra, strangers):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
