"""A few numbers that stand for one band's image: its mean, and any telling pattern."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hsface.bands.inputs import band_levels
from hsface.bands.metric import class_means

_MOST_PATTERNS = 8
_MOST_SPECTRA, _SAMPLES_PER_SPECTRUM = 16, 20
# A pattern counts if its class means carry over to unseen samples as well as the band's level
# does, within these limits, and beyond chance. Weaker ones mislead more than they help.
_LEAST_CORRELATION, _LEAST_SIGMAS = (0.4, 0.65), 3.0
_PAIRED = 200


def describe(
    inputs: Tensor, used: Tensor, gallery_codes: Tensor, probe_codes: Tensor
) -> list[Tensor]:
    """Each band's descriptors (n, m) for the `used` samples: the gallery's, then the probes'.

    Patterns are learnt from the gallery alone, and kept only if the probes confirm them.
    """
    levels = band_levels(inputs, used)
    if inputs[0, 0].numel() == 1:
        return list(levels.split(1, dim=1))
    count = min(_MOST_SPECTRA, len(used) // _SAMPLES_PER_SPECTRUM)
    spectra = torch.linalg.svd(levels - levels.mean(dim=0), full_matrices=False).U[:, :count]
    found = []
    for band, level in zip(inputs.unbind(1), levels.split(1, dim=1), strict=True):
        traits = _traits(band[used], gallery_codes).double()
        # What the mean spectra already tell is no reason to prefer this band.
        news = _without(_without(traits, spectra), normalize(_without(level, spectra), dim=0))
        bar = _correlations(level, gallery_codes, probe_codes).clamp(*_LEAST_CORRELATION)
        kept = traits[:, _confirmed(news, bar, gallery_codes, probe_codes)]
        found.append(torch.cat([level, _calibrated(kept, gallery_codes, probe_codes)], dim=1))
    return found


def _traits(images: Tensor, gallery_codes: Tensor) -> Tensor:
    """The axes along which the gallery's classes differ, then measures of texture."""
    relief = images - images.mean(dim=(1, 2), keepdim=True)
    means = class_means(relief.flatten(1)[: len(gallery_codes)], gallery_codes)
    axes = torch.linalg.svd(means - means.mean(dim=0), full_matrices=False).Vh
    patterns = relief.flatten(1) @ axes[: min(_MOST_PATTERNS, len(means) - 1)].T
    # A texture shows in contrast, and in the steps down and across, wherever it lies.
    parts = (relief, images.diff(dim=1), images.diff(dim=2))
    textures = [part.abs().mean(dim=(1, 2))[:, None] for part in parts if part.numel()]
    return torch.cat([patterns, *textures], dim=1)


def _without(values: Tensor, axes: Tensor) -> Tensor:
    """The part of the centred columns that these orthonormal ones do not explain."""
    values = values - values.mean(dim=0)
    return values - axes @ (axes.T @ values)


def _centred(traits: Tensor, gallery_codes: Tensor, probe_codes: Tensor) -> tuple[Tensor, ...]:
    """The gallery, the probes, and what the gallery expects of each probe."""
    gallery, probes = traits.tensor_split([len(gallery_codes)])
    expected = class_means(gallery, gallery_codes)[probe_codes]
    centre = expected.mean(dim=0)
    return gallery - centre, probes - probes.mean(dim=0), expected - centre


def _correlations(traits: Tensor, gallery_codes: Tensor, probe_codes: Tensor) -> Tensor:
    _, probes, expected = _centred(traits, gallery_codes, probe_codes)
    return torch.cosine_similarity(expected, probes, dim=0)


def _confirmed(traits: Tensor, bar: Tensor, gallery_codes: Tensor, probe_codes: Tensor) -> Tensor:
    """The traits that foretell a probe, and that beat chance alone or, on few samples, together."""
    _, probes, expected = _centred(traits, gallery_codes, probe_codes)
    correlations = _correlations(traits, gallery_codes, probe_codes)
    alone = correlations > math.tanh(_LEAST_SIGMAS / math.sqrt(max(len(probes) - 3, 1e-3)))
    # Every pairing of a probe with an expectation shows what chance gives.
    likeness = normalize(probes[:_PAIRED]) @ normalize(expected[:_PAIRED]).T
    together = likeness.trace() > _LEAST_SIGMAS * (likeness.square().mean() * len(likeness)).sqrt()
    return (correlations > bar) & (alone | together)


def _calibrated(traits: Tensor, gallery_codes: Tensor, probe_codes: Tensor) -> Tensor:
    """The gallery's own noise went into the patterns, which widens its classes' spacing."""
    gallery, probes, expected = _centred(traits, gallery_codes, probe_codes)
    slope = (expected * probes).sum(dim=0) / expected.square().sum(dim=0)
    return torch.cat([gallery * slope, probes]) / probes.square().mean(dim=0).sqrt()
