"""What `hsface demo` runs: both drivers, on data that needs no download."""

from typing import Any

from hsface.bands import BandSelector, block_split, study_bands
from hsface.cli.terminal import emit_json, progress, say, share, table
from hsface.io.examples import indian_pines, synthetic_faces
from hsface.ksrvs import KSRVS, first_per_class

_BANDS, _BLOCK = 5, 15
_PEOPLE, _IMAGES, _ENROLLED = 40, 10, 3


def tour(device: str, seed: int, json: bool) -> None:
    """Run both parts, and print what they found."""
    trials, named = _choose_wavelengths(device, seed), _identify_people(device, seed)
    if json:
        emit_json({"indian_pines": trials, "synthetic_people": named})
        return
    say(f"1. Choosing {_BANDS} of {len(trials['All']['wavelengths'])} wavelengths", "bold")
    say("Real data: the Indian Pines scene (Baumgardner, Biehl and Landgrebe 2015, CC BY 3.0).")
    say("Some patches chose the bands. Others, which share no pixel with them, test them.")
    rows = [
        [name, " ".join(f"{nm:.0f}" for nm in t["wavelengths"]), share(t["right"], t["total"])]
        for name, t in trials.items()
    ]
    rows[-1][1] = ""
    table(["Bands", "Wavelengths, nm", "Held-out accuracy"], rows)
    say("2. Enrolling and identifying people", "bold")
    say("Synthetic data: drawn faces, which say nothing about accuracy on real ones.")
    say(f"Enrolled {_PEOPLE} people from {_ENROLLED} images each, then identified their others.")
    say(f"Named correctly: {share(named['right'], named['total'])}")
    say("For cubes to try the other commands on: hsface demo --write demo")


def _choose_wavelengths(device: str, seed: int) -> dict[str, dict[str, Any]]:
    """Choose bands on one part of Indian Pines, and judge them on another."""
    cubes, labels, wavelengths, positions = indian_pines()
    train, test = block_split(positions, _BLOCK, cubes.shape[-1])
    selector = BandSelector(_BANDS, wavelengths=wavelengths, random_state=seed, device=device)
    used = train | test
    with progress("Choosing wavelengths on Indian Pines") as advance:
        selector.set_params(progress=advance)
        study = study_bands(
            selector, cubes[used], labels[used], test=test[used], sizes=[_BANDS], resamples=0
        )
    trials = {
        "Chosen": study.chosen[_BANDS],
        "Evenly spaced": study.even[_BANDS],
        "All": study.all_bands,
    }
    return {
        name: {"wavelengths": t.wavelengths, "right": t.accuracy.right, "total": t.accuracy.total}
        for name, t in trials.items()
    }


def _identify_people(device: str, seed: int) -> dict[str, int]:
    """Enrol a few synthetic images of each person, and identify the others."""
    images, names = synthetic_faces(_PEOPLE, _IMAGES, seed)
    enrolled = first_per_class(names, _ENROLLED)
    model = KSRVS(random_state=seed, device=device).fit(images[enrolled], names[enrolled])
    right = model.predict(images[~enrolled]) == names[~enrolled]
    return {"right": int(right.sum()), "total": len(right)}
