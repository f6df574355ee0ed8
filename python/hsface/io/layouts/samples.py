"""Samples that are files or folders, found but not yet read."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hsface.io.bands import Bands, check_same_bands
from hsface.io.cube import Cube
from hsface.io.dataset import Dataset
from hsface.io.errors import sides
from hsface.io.options import Progress, Sizing
from hsface.io.reader import Reader
from hsface.io.stack import stack

Box = tuple[int, int, int, int]  # left, top, right, bottom; the last two just outside


class Sample(NamedTuple):
    path: Path
    label: str = ""
    group: str = ""
    box: Box | None = None
    bands: Bands | None = None  # if it is a folder of bands


@dataclass
class Found:
    layout: str
    samples: list[Sample] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_samples(
    found: Found, reader: Reader, sizing: Sizing, progress: Progress | None
) -> Dataset:
    def read(n: int) -> Cube:
        sample = found.samples[n]
        cube = reader.read(sample.bands or sample.path)
        return _cropped(cube, sample.box, sample.path) if sample.box else cube

    paths, labels, groups, *_ = zip(*found.samples, strict=True)
    data = stack(read, paths, np.array(labels), sizing, progress)
    if data.wavelengths is None:
        check_same_bands([sample.bands for sample in found.samples if sample.bands])
    return replace(
        data,
        skipped=tuple(found.skipped),
        reasons=tuple(found.skipped.values()),
        groups=np.array(groups) if any(groups) else None,
        layout=found.layout,
        notes=(*found.notes, *data.notes),
    )


def _cropped(cube: Cube, box: Box, path: Path) -> Cube:
    left, top, right, bottom = (max(0, edge) for edge in box)
    face = cube.data[:, top:bottom, left:right]
    if not face.size:
        raise ValueError(
            f"the face box from x {box[0]}, y {box[1]} to x {box[2]}, y {box[3]} lies outside "
            f"{path}, which is {sides(cube.data.shape[1:])} (height x width)"
        )
    return replace(cube, data=face)
