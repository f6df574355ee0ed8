"""A gallery file, described for `hsface inspect`."""

import os
from pathlib import Path
from typing import Any

from hsface.people.store import VERSION, Contents, by_person


def summarise(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What a gallery holds, in plain values. It checks every byte, and needs no model.

    Raises ValueError for a file that is damaged, not a gallery of people, or newer.
    """
    setup, entries, _ = Contents.read(Path(path).expanduser())
    numbered = setup.spectrum == list(range(len(setup.spectrum)))
    model = {"fingerprint": setup.model, "path": next(reversed(setup.model_paths), None)}
    return {
        "version": VERSION,
        "images": len(entries),
        "people": {name: len(sources) for name, sources in by_person(entries).items()},
        "size": setup.size or None,
        "bands": len(setup.bands),
        "wavelengths": None if numbered else [setup.spectrum[band] for band in setup.bands],
        "filter_width": setup.filter_width,
        "model": model if setup.model else None,
        "settings": setup.settings,
        "feature_version": setup.feature_version,
    }
