"""A large gallery's thresholds, kept beside it so that only the first search calibrates."""

import contextlib
import json
from pathlib import Path

import xxhash

import hsface_kernels as hk
from hsface.ksrvs import KSRVS
from hsface.people.store import Contents, companion

# Fewer images calibrate in less time than Python takes to start.
_LEAST_IMAGES = 2000
_FILE = hk.FileFormat("thresholds", "1")


class Thresholds:
    """Those of one state of a gallery. A file that does not match it exactly is ignored."""

    def __init__(self, path: Path, contents: Contents, recogniser: KSRVS) -> None:
        self._recogniser = recogniser
        self._file = companion(path, "thresholds")
        self._state = _hashed([hk.__version__, contents.rows.metadata])
        self._large = len(contents.entries) >= _LEAST_IMAGES
        self._known = self._read() if self._large else {}

    def at(self, rate: float) -> float:
        """`KSRVS.threshold`."""
        if not self._large or rate == 1:
            return self._recogniser.threshold(rate)
        if (key := str(rate)) not in self._known:
            self._known = known = self._known | {key: self._recogniser.threshold(rate)}
            with contextlib.suppress(OSError):  # searching needs no right or room to write
                check = _hashed([self._state, known])
                _FILE.write(self._file, {}, rates=json.dumps(known), check=check)
        return self._known[key]

    def _read(self) -> dict[str, float]:
        with contextlib.suppress(OSError, ValueError, KeyError):
            metadata = _FILE.read(self._file)[1]
            known: dict[str, float] = json.loads(metadata["rates"])
            if metadata["check"] == _hashed([self._state, known]):
                return known
        return {}


def _hashed(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())
