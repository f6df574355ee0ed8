"""How a gallery takes samples in: the same bands, size, model and features every time."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hsface.bands.camera import Camera
from hsface.io.options import Progress
from hsface.ksrvs import FEATURE_VERSION, KSRVS
from hsface.people.inputs import Samples, embedded, level_of, reading_side
from hsface.people.matching import Bands
from hsface.people.models import KnownModel, model_of
from hsface.people.store import Setup


class Wishes(NamedTuple):
    """What the caller asked of a gallery. A new one adopts it, and an old one must agree."""

    model: KnownModel | None
    max_side: int | None
    settings: dict[str, Any]

    @property
    def side(self) -> int:
        """What a new gallery shrinks its first files to fit."""
        return self.max_side or reading_side(self.model.model if self.model else None)


def storable(settings: dict[str, Any]) -> dict[str, Any]:
    """KSRVS's settings as the file holds them. Raises for any that would not repeat."""
    KSRVS(**settings)
    if not isinstance(settings.get("random_state", 0), int | np.integer):
        raise ValueError("random_state must be an integer, so that the gallery can keep it")
    return dict(json.loads(json.dumps(settings, default=np.generic.item)))


class Intake(NamedTuple):
    """A gallery's setup, with its model at hand."""

    path: Path
    setup: Setup
    model: KnownModel | None

    @classmethod
    def first(cls, path: Path, wishes: Wishes, samples: Samples) -> Self:
        """For a new gallery, from its first samples."""
        model = wishes.model.model if wishes.model else None
        bands = samples.bands_for(model)
        piece, level = next(samples.pieces(bands, "the model")), bands.level
        if model is None and len(bands.chosen) > 1:
            # A power of two, which says nothing of the first people once they are removed.
            level = 2.0 ** math.frexp(level_of(piece) / math.sqrt(2))[1]
        settings = KSRVS(**wishes.settings).get_params()
        del settings["device"]
        setup = Setup(
            settings=settings,
            feature_version=FEATURE_VERSION,
            size=list(samples.size),
            max_side=wishes.side,
            spectrum=bands.camera.wavelengths.tolist(),
            good_bands=bands.camera.good.tolist(),
            bands=bands.chosen.tolist(),
            filter_width=bands.camera.filter_width,
            level=level,
            model=wishes.model.fingerprint if wishes.model else None,
            model_paths=wishes.model.paths_from(path) if wishes.model else [],
            sample_shape=list(embedded(piece[:1], model).shape[1:]),
        )
        return cls(path, setup, wishes.model)

    @classmethod
    def recorded(cls, path: Path, wishes: Wishes, setup: Setup) -> Self:
        """For a gallery that exists. Raises ValueError, naming both sides, for any mismatch."""
        if setup.feature_version != FEATURE_VERSION:
            raise ValueError(
                f"{path} holds features of version {setup.feature_version}, but this release "
                f"computes version {FEATURE_VERSION}: enrol the images again into a new gallery"
            )
        own = setup.settings | {"max_side": setup.max_side}
        asked = wishes.settings | {"max_side": wishes.max_side or setup.max_side}
        for name, value in asked.items():
            if own[name] != value:
                raise ValueError(f"{path} was made with {name}={own[name]!r}, not {value!r}")
        model = model_of(path, setup, wishes.model)
        if model and model.path:
            setup = replace(setup, model_paths=model.paths_from(path))
        return cls(path, setup, model)

    @property
    def bands(self) -> Bands:
        """Those that the gallery uses."""
        setup = self.setup
        camera = Camera(np.array(setup.spectrum), np.array(setup.good_bands), setup.filter_width)
        return Bands(camera, np.array(setup.bands, np.intp), setup.level)

    def recogniser(self, device: Any) -> KSRVS:
        """One with the gallery's settings, not yet fitted."""
        return KSRVS(**self.setup.settings, device=device)

    def pieces(self, samples: Samples, progress: Progress | None) -> Iterator[NDArray[Any]]:
        """The gallery's bands of a few samples at a time."""
        if list(samples.size) != self.setup.size:
            raise ValueError(
                f"{samples.sources[0]} holds {_kind(samples.size)}, "
                f"but {self.path} holds {_kind(self.setup.size)}"
            )
        samples.check_proportions(str(self.path))
        owner = f"the model of {self.path}" if self.model else str(self.path)
        return samples.pieces(self.bands, owner, progress)

    def embedded(self, piece: NDArray[Any]) -> NDArray[Any]:
        """What KSRVS takes of one of the `pieces`."""
        return embedded(piece, self.model.model if self.model else None)

    def describe(self, piece: NDArray[Any]) -> NDArray[Any]:
        """The vectors to store for one of the `pieces`."""
        return self.recogniser("cpu").describe(self.embedded(piece))


def _kind(size: tuple[int, ...] | list[int]) -> str:
    return "images of {} x {} pixels".format(*size) if size else "spectra or other vectors"
