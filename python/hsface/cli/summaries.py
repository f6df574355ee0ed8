"""What `hsface inspect` tells of each kind of thing. Only models and galleries need torch."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface._large import pieces, slices
from hsface.io import Cube, Dataset
from hsface.report.text import counted, short

_LISTED = 12
_START_BYTES = 256


class Summary(NamedTuple):
    """Named lines for a reader, and the same facts in full for a program."""

    title: str
    lines: dict[str, object]
    facts: dict[str, Any]


def saved_kind(path: Path) -> str | None:
    """Whether the file starts as a model or a gallery does, whatever its name."""
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    # A safetensors file: the header's length in 8 bytes, then JSON.
    if start[5:10] != b'\0\0\0{"':
        return None
    return "gallery" if b'"hsface-gallery"' in start else "model"


def of_set(data: Dataset) -> Summary:
    """Samples, with or without labels."""
    images, classes = data.images, Counter(filter(None, data.labels.tolist()))
    noun = {2: "spectrum", 3: "photograph", 4: "cube"}[images.ndim]
    noun = noun if data.positions is None else "labelled pixel"
    title = counted(len(images), noun, "spectra" if noun == "spectrum" else None)
    groups = Counter(() if data.groups is None else data.groups.tolist())
    lines: dict[str, object] = {"Layout": data.layout, "Classes": _tally(classes) or "no labels"}
    if groups:
        lines["Groups"] = _tally(groups)
    if data.sizes:
        sizes = Counter(data.sizes).most_common()
        lines["Height x width"] = _some(f"{h} x {w} ({count})" for (h, w), count in sizes)
    bands, facts = _bands(data.wavelengths, data.good_bands)
    values, warnings = _survey(data)
    if lonely := [name for name, count in classes.items() if count == 1 and len(images) > 1]:
        warnings.append(f"A class with one sample cannot be tested: {_some(lonely)}")
    if classes and (unlabelled := len(images) - classes.total()):
        warnings.append(f"Samples with no label: {unlabelled}")
    facts |= {
        "layout": data.layout,
        "samples": len(images),
        "shape": images.shape[1:],
        "sizes": [{"size": size, "samples": count} for size, count in data.sizes.items()],
        "classes": classes,
        "groups": groups,
        "values": values,
        "notes": data.notes,
        "warnings": warnings,
        "skipped": [
            {"path": p, "reason": r} for p, r in zip(data.skipped, data.reasons, strict=True)
        ],
    }
    lines |= bands | {"Values": "{:g} to {:g}".format(*values)}
    return Summary(title, lines, {"kind": "set", **facts})


def of_cube(cube: Cube) -> Summary:
    """One file. Its values are those of the good bands, less the pixels to ignore."""
    count, height, width = cube.data.shape
    low, high, ignored, good = np.inf, -np.inf, 0, cube.good_bands
    for rows in slices(height, (count, width)):
        values, missing = cube.data[:, rows][good], cube.missing(rows)[good]
        ignored += int(missing.sum())
        if (values := values[~missing]).size:
            low, high = min(low, float(values.min())), max(high, float(values.max()))
    plain = count == 1 and cube.wavelengths is None
    bands, facts = _bands(cube.wavelengths, None if plain else good)
    lines = {"Height x width": f"{height} x {width}", **bands, "Type": cube.data.dtype.name}
    lines["Values"] = f"{low:g} to {high:g}" if low <= high else "none was measured"
    if ignored:
        lines["Not measured"] = counted(ignored, "value")
    facts |= {"shape": cube.data.shape, "dtype": cube.data.dtype.name, "values": (low, high)}
    facts |= {"not_measured": ignored, "notes": cube.notes}
    return Summary("one photograph" if plain else "one cube", lines, {"kind": "cube", **facts})


def of_model(path: Path) -> Summary:
    """A file of `hsface select`."""
    from hsface.bands import BandModel

    model = BandModel.open(path)
    facts: dict[str, Any] = {
        "kind": "model",
        "bands": len(model.bands),
        "wavelengths": None if model.camera.numbered else model.wavelengths,
        "band_numbers": model.bands,
        "filter_width": model.filter_width,
        "size": model.standardiser.size or None,
        "backbone": model.backbone.kind,
        "classes": model.classes,
    }
    lines = _camera(facts) | {
        "Band numbers": f"{_some(model.bands)}, from 0, of {len(model.spectrum)}",
        "Backbone": model.backbone.kind,
        "Trained on": counted(len(model.classes), "class", "classes"),
    }
    return Summary(f"a {len(model.bands)}-band model", lines, facts)


def of_gallery(path: Path) -> Summary:
    """A file of `hsface enroll`, with every byte checked."""
    from hsface.people import summarise

    facts = summarise(path)
    lines = {"People": _tally(facts["people"]) or "nobody", **_camera(facts)}
    lines["Model"] = facts["model"]["path"] if facts["model"] else "none"
    title = f"a gallery of {counted(facts['images'], 'image')}, with sound checksums"
    return Summary(title, lines, {"kind": "gallery", **facts})


def _survey(data: Dataset) -> tuple[tuple[float, float], list[str]]:
    """The range of the good bands' values, and what would spoil a run."""
    cubes = data.images[:, None] if data.images.ndim == 3 else data.images
    good = np.ones(1, bool) if data.good_bands is None else data.good_bands
    low, high = np.full(len(good), np.inf), np.full(len(good), -np.inf)
    flat: list[bool] = []
    for piece in pieces(cubes):
        values = piece.reshape(*piece.shape[:2], -1)
        least, most = values.min(axis=2), values.max(axis=2)
        low, high = np.minimum(low, least.min(axis=0)), np.maximum(high, most.max(axis=0))
        flat.extend(least[:, good].min(1, initial=np.inf) == most[:, good].max(1, initial=-np.inf))
    warnings = []
    if blank := dict.fromkeys(str(data.paths[n]) for n in np.flatnonzero(flat)):
        warnings.append(f"{counted(sum(flat), 'sample')} of one value throughout: {_some(blank)}")
    if len(cubes) > 1 and len(constant := np.flatnonzero(good & (low == high))):
        warnings.append(f"Constant bands, numbered from 0: {_some(constant)}")
    return (low[good].min(initial=np.inf), high[good].max(initial=-np.inf)), warnings


def _bands(
    wavelengths: NDArray[np.float64] | None, good: NDArray[np.bool_] | None
) -> tuple[dict[str, object], dict[str, Any]]:
    if good is None:
        return {"Bands": "1, grey"}, {"bands": 1, "wavelengths": None, "bad_bands": []}
    if wavelengths is None:
        text = "with no wavelengths; --wavelengths gives them"
    elif len(good) <= _LISTED:
        text = f"at {', '.join(map(short, wavelengths))} nm"
    else:
        text = f"from {short(wavelengths.min())} to {short(wavelengths.max())} nm"
    lines: dict[str, object] = {"Bands": f"{len(good)}, {text}"}
    if len(bad := np.flatnonzero(~good)):
        lines["Bad bands"] = f"{len(bad)}, numbered from 0: {_some(bad)}"
    return lines, {"bands": len(good), "wavelengths": wavelengths, "bad_bands": bad}


def _camera(facts: Mapping[str, Any]) -> dict[str, object]:
    """What a model or a gallery takes."""
    lines: dict[str, object] = {"Bands": facts["bands"]}
    if facts["wavelengths"] is not None:
        lines["Bands"] = f"{facts['bands']}, at {_some(map(short, facts['wavelengths']))} nm"
    if facts["filter_width"]:
        lines["Filter width"] = short(facts["filter_width"])
    if facts["size"]:
        lines["Height x width"] = " x ".join(map(str, facts["size"]))
    return lines


def _tally(counts: Mapping[str, int]) -> str:
    if not counts:
        return ""
    least, most = min(counts.values()), max(counts.values())
    each = f"{least} to {most}" if least < most else least
    return f"{len(counts):,}, with {each} each: {_some(counts)}"


def _some(values: Iterable[object]) -> str:
    texts = list(map(str, values))
    more = f" and {len(texts) - _LISTED:,} more" if len(texts) > _LISTED else ""
    return ", ".join(texts[:_LISTED]) + more
