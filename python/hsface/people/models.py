"""Which `BandModel` a gallery belongs to, and where its file is."""

import os
from pathlib import Path
from typing import NamedTuple, Self

import torch
import xxhash

from hsface.bands import BandModel
from hsface.people.store import Setup


class KnownModel(NamedTuple):
    """A model, its fingerprint, and its file if it came from one."""

    model: BandModel
    fingerprint: str
    path: Path | None

    @classmethod
    def of(cls, model: BandModel | str | os.PathLike[str]) -> Self:
        """From a model or its file."""
        if isinstance(model, BandModel):
            return cls(model, fingerprint(model), None)
        path = Path(model).expanduser()
        return cls.of(BandModel.open(path))._replace(path=path.resolve())

    def __str__(self) -> str:
        return _named(self.fingerprint, self.path)

    def paths_from(self, gallery: Path) -> list[str]:
        """Paths that still find the file after the gallery has moved, with it or alone."""
        if self.path is None:
            return []
        return [os.path.relpath(self.path, gallery.resolve().parent), str(self.path)]


def fingerprint(model: BandModel) -> str:
    """A hash of all that decides the model's embeddings. Saving and opening keeps it."""
    parts = {
        **model.network.state_dict(),
        **{name: part for name, part in model.embedder._asdict().items() if part is not None},
        "wavelengths": model.wavelengths,
        "mean": model.standardiser.mean,
        "scale": model.standardiser.scale,
        "size": model.standardiser.size,
        "filter_width": model.filter_width or 0,
    }
    digest = xxhash.xxh3_64()
    for name in sorted(parts):
        digest.update(torch.as_tensor(parts[name]).cpu().double().numpy().tobytes())
    return digest.hexdigest()


def model_of(gallery: Path, setup: Setup, given: KnownModel | None) -> KnownModel | None:
    """The gallery's model: the one given, or else the file that it remembers.

    Raises ValueError, naming both sides, for another model, and if the file is gone.
    """
    if given is None and setup.model is None:
        return None
    if setup.model is None:
        raise ValueError(f"{gallery} was made without a model, but {given} was given")
    own = _named(setup.model, setup.model_paths[-1] if setup.model_paths else None)
    if given is not None:
        if given.fingerprint != setup.model:
            raise ValueError(f"{gallery} belongs to {own}, but {given} was given")
        return given
    problem = "which is no longer there" if setup.model_paths else "whose file it does not know"
    for place in setup.model_paths:
        if (path := gallery.resolve().parent / place).is_file():
            if (found := KnownModel.of(path)).fingerprint == setup.model:
                return found
            problem = f"but found {found} in its place"
    raise ValueError(f"{gallery} belongs to {own}, {problem}: pass the right one with --model")


def _named(fingerprint: str, path: Path | str | None) -> str:
    return f"the model {f'{path} ' if path else ''}(fingerprint {fingerprint})"
