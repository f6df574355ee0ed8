"""The two ways in: a labelled set, and loose samples."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from hsface.io.dataset import Dataset
from hsface.io.errors import NoLabels, Reading
from hsface.io.files import list_folder
from hsface.io.formats import envi, variables
from hsface.io.layouts import folders
from hsface.io.layouts.archive import holds_a_set, read_archive
from hsface.io.layouts.manifest import lists_people, manifest_header, read_manifest
from hsface.io.layouts.samples import Found, read_samples
from hsface.io.layouts.scene import read_scene
from hsface.io.layouts.spectra import read_spectra, spectra_header
from hsface.io.layouts.whole import finish_set
from hsface.io.options import FOLDER_LAYOUTS, LAYOUTS, PathLike, Progress, Sizing, Values
from hsface.io.reader import Reader, existing
from hsface.io.text import TABLE_SUFFIXES, Table

_UNREAD = dict.fromkeys((".xlsx", ".xls", ".ods"), "save it as CSV") | {".zip": "unpack it"}


def load_dataset(
    path: PathLike,
    *,
    layout: str | None = None,
    max_side: int | None = None,
    size: tuple[int, int] | None = None,
    wavelengths: Values | None = None,
    white: Values | None = None,
    dark: Values | None = None,
    variable: str | None = None,
    band_axis: str | None = None,
    label_map: Values | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """Read a labelled set as one finite float32 array, which maps a private file when large.

    `path` is a folder of people, a UWA, PolyU or Yale folder, a manifest, a table of spectra, an
    NPZ or MAT set, or a scene with a `label_map`. `layout`, one of `LAYOUTS`, overrides the guess.
    Images above `max_side` shrink by a whole factor, and all then take the commonest size, or
    `size` (H, W). `progress(done, total)` follows the reading. The rest is as for `read_cube`.
    Raises FileNotFoundError, or ValueError (`NoLabels` among them) naming the file and the cause.
    """
    reader = Reader(wavelengths, white, dark, variable, band_axis)
    loader = _Loader(layout, reader, Sizing(max_side, size), label_map, progress)
    root = existing(path)
    if label_map is None and root.is_dir():
        found = folders.find_people(root, loader.folder_layout(root))
        advice = f"It needs one folder per person, as in {root / 'NAME' / '1.jpg'}, or a manifest."
        if found.layout == "sessions" and layout is None:
            advice += (
                " If its folders are people and not sessions, give the layout option `people`."
            )
        if not found.samples and folders.LOOSE in found.skipped.values():
            raise NoLabels(f"the files in {root} have no labels. {advice}")
        return loader.samples(found, str(root), advice)
    data = loader.one_file(root)
    if data.labels[0] == "":
        raise NoLabels(f"{root} has no labels: it needs a column `label` or an array `labels`")
    return data


def load_samples(
    paths: PathLike | Iterable[PathLike],
    *,
    layout: str | None = None,
    max_side: int | None = None,
    size: tuple[int, int] | None = None,
    wavelengths: Values | None = None,
    white: Values | None = None,
    dark: Values | None = None,
    variable: str | None = None,
    band_axis: str | None = None,
    label_map: Values | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """Read files, folders of bands, folders of either, or one set, in the order given.

    As `load_dataset`, but a sample needs no label, and then has "".
    """
    reader = Reader(wavelengths, white, dark, variable, band_axis)
    loader = _Loader(layout, reader, Sizing(max_side, size), label_map, progress)
    names = [paths] if isinstance(paths, str | os.PathLike) else paths
    given = [existing(name) for name in names]
    # Among several files, a .txt is someone's notes.
    tried = [path for path in given if len(given) == 1 or path.suffix.lower() != ".txt"]
    if sets := [path for path in tried if label_map is not None or _is_set(path, layout)]:
        if len(given) > 1:
            raise ValueError(f"{sets[0]} is a whole set, so give it alone")
        return loader.one_file(sets[0])
    found = folders.find_samples(given, loader.folder_layout(given[0]) if given else None)
    return loader.samples(found, ", ".join(map(str, given[:3])) or "an empty list", "")


def is_one_cube(path: PathLike, layout: str | None = None) -> bool:
    """Whether `path` is for `read_cube`, a file or a folder of bands, and not a set."""
    found = existing(path)
    if not found.is_dir():
        return not _is_set(found, layout)
    return folders.is_band_folder(list_folder(found), layout)


def _is_set(path: Path, layout: str | None) -> bool:
    """Whether it is one file that holds or lists many samples."""
    suffix = path.suffix.lower()
    if layout in ("manifest", "spectra", "arrays") or suffix in TABLE_SUFFIXES:
        return not path.is_dir()
    with Reading(path):
        return suffix in (".npz", ".mat") and path.is_file() and holds_a_set(path)


@dataclass
class _Loader:
    layout: str | None
    reader: Reader
    sizing: Sizing
    label_map: Values | None
    progress: Progress | None

    def __post_init__(self) -> None:
        if self.layout not in (None, *LAYOUTS):
            raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not {self.layout!r}")
        if self.layout is not None and (self.layout == "scene") != (self.label_map is not None):
            raise ValueError("the layout `scene` and the label_map option go together")

    def folder_layout(self, path: Path) -> str | None:
        if self.layout not in (None, *FOLDER_LAYOUTS):
            raise ValueError(f"the layout `{self.layout}` is one file, but {path} is a folder")
        return self.layout

    def samples(self, found: Found, where: str, advice: str) -> Dataset:
        for reference in self.reader.reference_paths:
            reference = envi.header_beside(reference) or reference
            for sample in [s for s in found.samples if s.path.name == reference.name]:
                if sample.path.samefile(reference):
                    found.samples.remove(sample)
                    found.skipped[sample.path] = "a white or dark reference"
        if not found.samples:
            last = [f"Skipped {path}: {why}." for path, why in found.skipped.items()][-1:]
            problem = f"found no photographs or cubes in {where}."
            raise ValueError(" ".join([problem, *last, advice]).strip())
        return read_samples(found, self.reader, self.sizing, self.progress)

    def one_file(self, path: Path) -> Dataset:
        if self.label_map is not None:
            data = read_scene(self.reader.read(path), self.label_map)
            return replace(self._finished(data, "scene", path, Reader()), sizes={})
        if self.layout in FOLDER_LAYOUTS:
            raise NotADirectoryError(f"{path} is a file, but layout `{self.layout}` is a folder")
        if self.layout in ("manifest", "spectra") or path.suffix.lower() in TABLE_SUFFIXES:
            return self._table(path)
        if advice := _UNREAD.get(path.suffix.lower()):
            raise ValueError(f"{path} is not read as it is: {advice}")
        if path.suffix.lower() not in variables.SUFFIXES:
            raise NoLabels(
                f"{path} is a file, not a folder of people, a CSV table or an NPZ or MAT set. "
                "If it is one scene, give the label_map option"
            )
        with Reading(path):
            data = read_archive(path, self.reader.hints)
            return self._finished(data, "arrays", path, self.reader)

    def _table(self, path: Path) -> Dataset:
        with Reading(path):
            table = Table(path)
            spectra = None if self.layout == "manifest" else spectra_header(table)
            # Columns such as x1 and x2 beside paths are a face box, not bands.
            sure = self.layout == "spectra" or (spectra is not None and spectra.in_nm)
            if not sure and (header := manifest_header(table)):
                found = read_manifest(path, table, header)
            elif spectra:
                if not self.layout and spectra.axis is not None and lists_people(spectra.row):
                    raise ValueError(
                        "it lists a file for each band, but a manifest has one row for each cube: "
                        "list folders of bands, or give the layout option `manifest` if each file "
                        "is a sample"
                    )
                return self._finished(read_spectra(table, spectra), "spectra", path, self.reader)
            else:
                raise ValueError(
                    "found no header with rows below it. Spectra need one such as label,400,410 "
                    "or wavelength,ann,bob, and a manifest needs path,label"
                )
        return self.samples(found, str(path), "")

    def _finished(self, data: Dataset, layout: str, path: Path, reader: Reader) -> Dataset:
        return replace(finish_set(data, path, reader, self.sizing, self.progress), layout=layout)
