"""Data that needs no download: a real hyperspectral scene, and synthetic faces and cubes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsface.io.layouts.scene import patches

_FACE_SHAPE = (56, 46)
# Soft blobs on a face from -1 to 1: row, column, height, width and brightness.
_FACE_PARTS = np.array([
    [0.0, 0.0, 0.85, 0.7, 130],  # head
    [-0.75, 0.0, 0.25, 0.6, -80],  # hair
    [-0.35, -0.3, 0.05, 0.18, -50], [-0.35, 0.3, 0.05, 0.18, -50],  # brows
    [-0.15, -0.3, 0.08, 0.14, -70], [-0.15, 0.3, 0.08, 0.14, -70],  # eyes
    [0.15, 0.0, 0.2, 0.1, 40],  # nose
    [0.5, 0.0, 0.07, 0.3, -60],  # mouth
])  # fmt: skip
_SPREAD_BETWEEN_PEOPLE = np.array([0.04, 0.04, 0.015, 0.025, 12])


class Patches(NamedTuple):
    """The square patch around each labelled pixel of a scene."""

    cubes: NDArray[np.float32]  # (n, bands, side, side)
    labels: NDArray[np.integer]
    wavelengths: NDArray[np.float64]  # in nm
    positions: NDArray[np.intp]  # (n, 2): the centre's row and column


def indian_pines() -> Patches:
    """5 x 5 patches of the AVIRIS Indian Pines scene, which the tensorly package ships.

    200 bands and 16 kinds of land cover. Baumgardner, Biehl and Landgrebe 2015, CC BY 3.0.
    """
    from tensorly.datasets import load_indian_pines

    scene = load_indian_pines()
    classes, wavelengths = scene.ticks
    positions = np.argwhere(classes > 0)
    cubes = patches(np.moveaxis(scene.tensor.astype(np.float32), 2, 0), positions)
    return Patches(cubes, classes[classes > 0], np.array(wavelengths), positions)


def synthetic_faces(
    people: int, each: int, seed: int
) -> tuple[NDArray[np.uint8], NDArray[np.str_]]:
    """Drawn faces of nobody, and their labels. Pose, expression, light and noise vary by image."""
    generator = np.random.default_rng(seed)
    shape = _FACE_PARTS.shape
    faces = generator.normal(_FACE_PARTS, _SPREAD_BETWEEN_PEOPLE, (people, *shape))
    images = [_draw(face, generator) for face in faces for _ in range(each)]
    return np.array(images), np.repeat([f"synthetic-{n + 1}" for n in range(people)], each)


def synthetic_face_cubes(
    people: int, each: int, seed: int, bands: int = 33
) -> tuple[NDArray[np.float32], NDArray[np.str_], NDArray[np.float64]]:
    """`synthetic_faces` under a smooth spectrum for each person, with labels and wavelengths."""
    images, names = synthetic_faces(people, each, seed)
    generator, wavelengths = np.random.default_rng(seed), np.linspace(400, 720, bands)
    bumps = np.exp(-(((wavelengths - np.array([[450], [560], [670]])) / 50) ** 2))
    spectra = 0.7 + generator.normal(0, 0.08, (people, len(bumps))).repeat(each, axis=0) @ bumps
    cubes = generator.normal(images[:, None] * spectra[..., None, None], 2)
    return cubes.astype(np.float32), names, wavelengths


def _draw(face: NDArray[np.float64], generator: np.random.Generator) -> NDArray[np.uint8]:
    parts = generator.normal(face, _SPREAD_BETWEEN_PEOPLE / 3)
    row, column, height, width, brightness = parts.T[..., None, None]
    y, x = (np.linspace(-1, 1, side) + generator.normal(0, 0.03) for side in _FACE_SHAPE)
    distance = ((y[:, None] - row) / height) ** 2 + ((x - column) / width) ** 2
    light = generator.uniform(0.8, 1.2) + generator.normal(0, 0.08) * x
    image = (50 + (brightness * np.exp(-(distance**2))).sum(axis=0)) * light
    return np.asarray(generator.normal(image, 4).clip(0, 255), np.uint8)


def planted_cubes(
    seed: int, count: int = 480, bands: int = 48, side: int = 8
) -> tuple[NDArray[np.float32], NDArray[np.intp], NDArray[np.intp]]:
    """Synthetic cubes of 16 classes, their labels, and the four bands that tell them apart.

    Each of those quiet bands holds one bit of the class: two in their level, one in a fixed pattern
    and one in the direction of stripes that lie anywhere. The last two have no level at all. Each
    has three noisier copies, and the other bands are loud decoys.
    """
    generator = np.random.default_rng(seed)
    labels = generator.permutation(count) % 16
    signs = (labels >> np.arange(4)[:, None] & 1)[..., None, None] * 2.0 - 1

    def noise(level: float, pixels: float) -> NDArray[np.float64]:
        shared = generator.normal(0, level, (count, 1, 1))
        return shared + generator.normal(0, pixels, (count, side, side))

    wave = np.sin(2 * np.arange(side) + generator.uniform(0, 7, (count, 1, 1))) + np.zeros(
        (side, 1)
    )
    signals = [
        signs[0] + noise(0.4, 1),
        signs[1] + noise(0.4, 1),
        signs[2] * generator.normal(0, 0.35, (side, side)) + noise(0, 1),
        np.where(signs[3] > 0, wave, wave.mT) + noise(0, 0.7),
    ]
    planted = []
    for bit, signal in enumerate(signals):
        for image in (signal, *(signal + noise(0.4, 0.7) for _ in range(3))):
            planted.append(0.01 * (image - (bit > 1) * image.mean(axis=(1, 2), keepdims=True)))
    decoys = [5000 + noise(1000, 1000) for _ in range(bands - len(planted))]
    order = generator.permutation(bands)
    cubes = np.stack(planted + decoys, axis=1)[:, order].astype(np.float32)
    return cubes, labels, np.flatnonzero(np.isin(order, (0, 4, 8, 12)))
