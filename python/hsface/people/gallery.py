"""People enrolled in one file."""

import itertools
import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_scalar

from hsface._estimator import usable_device
from hsface._large import collect
from hsface.bands import BandModel
from hsface.io import Dataset, load_dataset, load_samples
from hsface.io.options import Progress
from hsface.ksrvs import KSRVS
from hsface.ksrvs.samples import LEAST_SIDE
from hsface.people import store
from hsface.people.answers import Answer, answers
from hsface.people.inputs import Samples
from hsface.people.intake import Intake, Wishes, storable
from hsface.people.models import KnownModel
from hsface.people.roll import Roll, person, remove_people
from hsface.people.store import Contents, Entry
from hsface.people.thresholds import Thresholds

FilePath = str | os.PathLike[str]
Named = tuple[Samples, list[str]]

_STEPS = 1000


class Enrolment(NamedTuple):
    """What one enrolment did."""

    added: list[Entry]
    repeated: list[tuple[Entry, Entry]]  # an image that was passed over, and its enrolled twin
    people: dict[str, list[str]]  # the whole gallery afterwards
    read: list[Dataset]  # for `enroll_files`: the notes and skipped files


class _Fitted(NamedTuple):
    stamp: tuple[int, ...]
    intake: Intake
    entries: list[Entry]
    recogniser: KSRVS
    thresholds: Thresholds


class FaceGallery:
    """The gallery in the file at `path`, which the first enrolment creates.

    Every change is written at once and whole, or not at all, and every call sees the file as it
    is then. Any number of threads and processes may share it.

    Parameters
    ----------
    model : a `BandModel` or its file. A gallery remembers the file, so later calls can omit it.
    max_side : a new gallery shrinks its first files to fit this; by default 64.
    device : "cpu" or a CUDA device, to search on.
    settings : those of `KSRVS`.

    A new gallery records all but `device`. For one that exists, any that are given must match.
    """

    def __init__(
        self,
        path: FilePath,
        model: BandModel | FilePath | None = None,
        *,
        max_side: int | None = None,
        device: torch.device | str = "cpu",
        **settings: Any,
    ) -> None:
        if max_side is not None:
            max_side = int(check_scalar(max_side, "max_side", Integral, min_val=1))
        self.path = Path(path).expanduser().absolute()
        self.device = usable_device(device)
        known = None if model is None else KnownModel.of(model)
        self._wishes = Wishes(known, max_side, storable(settings))
        self._fitted: _Fitted | None = None

    def __repr__(self) -> str:
        return f"FaceGallery({str(self.path)!r})"

    @property
    def people(self) -> dict[str, list[str]]:
        """Each person's name, with the sources of their images."""
        return store.by_person(Contents.read(self.path).entries)

    @property
    def sizing(self) -> dict[str, Any]:
        """The options with which `load_dataset` and `load_samples` read files for this gallery."""
        if not self.path.exists():
            return {"max_side": self._wishes.side}
        return _sizing(Contents.read(self.path, verify=False).setup.size)

    def enroll(
        self,
        X: ArrayLike | Dataset,
        y: str | Sequence[Any] | NDArray[Any] | None = None,
        *,
        wavelengths: ArrayLike | None = None,
        sources: Sequence[Any] | None = None,
        progress: Progress | None = None,
    ) -> Enrolment:
        """Add the samples X under one name, or one name each; for a Dataset, its labels.

        An image that its person has already is passed over, and listed in the result. Raises
        ValueError, and adds nothing, if another person has it, or if any sample is unusable.
        """
        named = _named(X, y, Samples.of(X, wavelengths, sources))
        if isinstance(y, str) and not isinstance(X, Dataset) and not self.path.exists():
            _check_is_batch(np.shape(X))
        self._check_place()
        with store.locked(self.path):
            return self._add([named], progress)

    def enroll_files(
        self,
        paths: FilePath | Sequence[FilePath],
        name: str | None = None,
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> Enrolment:
        """`enroll` labelled sets or, given a name, one person's files, at the gallery's size.

        `options` are those of `load_dataset`.
        """
        self._check_place()
        places = _listed(paths)
        reading, adding = _stages(progress, 2)
        read = _read(places, name, self.sizing, reading, options)
        named = [_named(data, name, Samples.of(data)) for data in read]
        with store.locked(self.path):
            # Another writer may have created the gallery meanwhile, at another size.
            if self.path.exists() and (sizing := self.sizing) != _sizing(named[0][0].size):
                read = _read(places, name, sizing, reading, options)
                named = [_named(data, name, Samples.of(data)) for data in read]
            return self._add(named, adding)._replace(read=read)

    def remove(self, *names: str) -> dict[str, int]:
        """Erase these people, and count the images that each had. It needs no model.

        Raises ValueError, and removes nobody, if any of them is not enrolled.
        """
        self._fitted = None
        return remove_people(self.path, names)[0]

    def threshold(self, false_accept_rate: float = 0.01) -> float:
        """`KSRVS.threshold`, for the gallery as it is now."""
        return self._current().thresholds.at(false_accept_rate)

    def identify(
        self,
        X: ArrayLike | Dataset,
        false_accept_rate: float = 0.01,
        n_candidates: int | None = 5,
        *,
        wavelengths: ArrayLike | None = None,
        progress: Progress | None = None,
    ) -> list[Answer]:
        """Name each probe, or refuse it as a stranger. Raises as `KSRVS.identify` does."""
        samples = Samples.of(X, wavelengths)
        _, intake, entries, recogniser, thresholds = self._current()
        pieces = map(intake.embedded, intake.pieces(samples, progress))
        probes = collect(pieces, len(samples.values))
        threshold, ranking = thresholds.at(false_accept_rate), recogniser.rank(probes, n_candidates)
        return list(answers(ranking, threshold, samples.sources, entries))

    def identify_files(
        self,
        paths: FilePath | Sequence[FilePath],
        false_accept_rate: float = 0.01,
        n_candidates: int | None = 5,
        **options: Any,
    ) -> list[Answer]:
        """`identify` files, at the gallery's size. `options` are those of `load_samples`."""
        sizing = _sizing(self._current().intake.setup.size)
        probes = load_samples(_listed(paths), **sizing, **options)
        return self.identify(probes, false_accept_rate, n_candidates)

    def _check_place(self) -> None:
        """Refuse early, before long work and before a lock file appears."""
        if self.path.exists():
            Intake.recorded(self.path, self._wishes, Contents.read(self.path, verify=False).setup)
        elif not (folder := self.path.resolve().parent).is_dir():
            raise FileNotFoundError(f"there is no folder {folder} to hold {self.path.name}")

    def _add(self, named: list[Named], progress: Progress | None) -> Enrolment:
        """Describe the images that are new, and write. The caller holds the lock."""
        old = Contents.read(self.path) if self.path.exists() else None
        if old is None:
            intake = Intake.first(self.path, self._wishes, named[0][0])
        else:
            intake = Intake.recorded(self.path, self._wishes, old.setup)
        roll = Roll(old, intake.describe)
        for (samples, names), stage in zip(named, _stages(progress, len(named)), strict=True):
            labels = zip(names, samples.sources, strict=True)
            for piece in intake.pieces(samples, stage):
                roll.add(piece, itertools.islice(labels, len(piece)))
        if old is None or roll.added or intake.setup != old.setup:
            store.write(self.path, intake.setup, roll.entries, store.extended(old, roll.vectors))
        return Enrolment(roll.added, roll.repeated, store.by_person(roll.entries), [])

    def _current(self) -> _Fitted:
        """The recogniser, fitted again if the file has changed."""
        stamp, fitted = store.stamp(self.path), self._fitted
        if fitted is None or fitted.stamp != stamp:
            self._fitted = fitted = None
            setup, entries, rows = contents = Contents.read(self.path)
            intake = Intake.recorded(self.path, self._wishes, setup)
            if not entries:
                raise ValueError(f"{self.path} is empty: enrol somebody first")
            names = np.array([entry.name for entry in entries], object)
            recogniser = intake.recogniser(self.device)
            recogniser.fit_described(rows.vectors.numpy(), names, setup.sample_shape)
            thresholds = Thresholds(self.path, contents, recogniser)
            self._fitted = fitted = _Fitted(stamp, intake, entries, recogniser, thresholds)
        return fitted


def _named(X: ArrayLike | Dataset, y: Any, samples: Samples) -> Named:
    count = len(samples.values)
    if y is None and not isinstance(X, Dataset):
        raise ValueError("y must give one name, or one name for each sample")
    if isinstance(y, np.ma.MaskedArray):
        y = y.tolist()  # with None for what is masked
    given = np.asarray(X.labels if y is None and isinstance(X, Dataset) else y, object)
    if given.ndim and given.size != count:
        raise ValueError(f"y has {given.size} names, but X has {count} samples")
    if "" in (names := list(map(person, np.broadcast_to(given.ravel(), count)))):
        raise ValueError(f"{samples.sources[names.index('')]} has no name to be enrolled under")
    return samples, names


def _check_is_batch(shape: tuple[int, ...]) -> None:
    """The rows of a single picture would pass for samples, and found a gallery of nonsense."""
    if min(shape[:2]) >= LEAST_SIDE and shape[2:] in ((), (1,), (3,), (4,)):
        raise ValueError(
            f"X of shape {shape} may be one image or {shape[0]} samples: pass images as "
            "(n, H, W) or (n, bands, H, W), or give one name for each sample"
        )


def _read(
    paths: list[Path],
    name: str | None,
    sizing: dict[str, Any],
    progress: Progress | None,
    options: dict[str, Any],
) -> list[Dataset]:
    """One person's files, or each set in turn at the size of the first."""
    if name is not None:
        data = load_samples(paths, **sizing, **options, progress=progress)
        if len(labels := sorted(set(data.labels.tolist()) - {""})) > 1:
            raise ValueError(
                f"these files seem to show {len(labels)} people, such as {labels[0]!r} and "
                f"{labels[1]!r}: give no name or, if all show {name!r}, list the files themselves"
            )
        return [data]
    read = []
    for path, stage in zip(paths, _stages(progress, len(paths)), strict=True):
        read.append(load_dataset(path, **sizing, **options, progress=stage))
        sizing = _sizing(Samples.of(read[0]).size)
    return read


def _sizing(size: Sequence[int]) -> dict[str, Any]:
    return {"size": tuple(size)} if size else {}


def _listed(paths: FilePath | Sequence[FilePath]) -> list[Path]:
    listed = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    if not listed:
        raise ValueError("paths is empty")
    return listed


def _stages(progress: Progress | None, count: int) -> list[Progress | None]:
    """Callbacks for equal stages of one piece of work."""

    def stage(number: int, report: Progress) -> Progress:
        return lambda done, total: report(
            number * _STEPS + _STEPS * done // max(total, 1), count * _STEPS
        )

    return [progress and stage(number, progress) for number in range(count)]
