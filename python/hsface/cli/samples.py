"""What `hsface demo --write` writes: synthetic face cubes, as a camera's ENVI files."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spectral.io import envi

from hsface.cli.terminal import emit_json, say
from hsface.io.examples import synthetic_face_cubes

# Enough for a gallery to calibrate a false accept rate of 1%, also after a few are removed.
_PEOPLE, _EACH = 24, 6
_PROBED = 3
_COUNTS_PER_GREY = 10


def write_samples(folder: Path, model: Path | None, seed: int, json: bool) -> None:
    """People to enrol, new cubes of some of them, and a stranger. The seed decides who they are."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists: name a new or empty folder")
    cubes, names, wavelengths = synthetic_face_cubes(_PEOPLE + 1, _EACH + 1, seed)
    if model:
        cubes, wavelengths = _through(model, cubes, wavelengths)
    written = Counter[Path]()
    for number, (cube, name) in enumerate(zip(cubes, names, strict=True)):
        if place := _place(name, *divmod(number, _EACH + 1)):
            write_envi(folder / place, cube, wavelengths)
            written[folder / place.parts[0]] += 1
    if json:
        emit_json({"cubes": written, "wavelengths": wavelengths})
        return
    say(f"Wrote synthetic cubes of {len(wavelengths)} bands. They are drawn faces of nobody.")
    say(f"{folder / 'people'}: {_EACH} cubes of each of {_PEOPLE} people")
    say(f"{folder / 'probes'}: a new cube of {_PROBED} of them")
    say(f"{folder / 'stranger'}: a cube of somebody else")


def write_envi(header: Path, cube: NDArray[Any], wavelengths: NDArray[np.float64]) -> None:
    """Write grey values (bands, H, W) as 16-bit counts."""
    header.parent.mkdir(parents=True, exist_ok=True)
    counts = (cube * _COUNTS_PER_GREY).round().clip(0, None).astype(np.uint16)
    metadata = {
        "description": "Synthetic",
        "wavelength": wavelengths.tolist(),
        "wavelength units": "nm",
    }
    envi.save_image(str(header), counts.transpose(1, 2, 0), metadata=metadata, interleave="bil")


def _place(name: str, person: int, take: int) -> Path | None:
    if person == _PEOPLE:
        return None if take else Path("stranger", f"{name}.hdr")
    if take < _EACH:
        return Path("people", name, f"{take + 1}.hdr")
    return Path("probes", f"{name}.hdr") if person < _PROBED else None


def _through(
    path: Path, cubes: NDArray[Any], wavelengths: NDArray[np.float64]
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """What a camera with the model's filters would record."""
    from hsface.bands import BandModel

    model = BandModel.open(path)
    if not np.array_equal(model.spectrum, wavelengths):
        raise ValueError(f"{path} was not chosen from the demo's {len(wavelengths)} wavelengths")
    return model.camera.record(cubes, model.bands), model.wavelengths
