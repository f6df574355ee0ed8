"""The methods under comparison, their settings, and their answers on many splits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hsface._estimator import Floats, Integers, Mask, draw_seed, usable_device
from hsface.ksrvs import baselines
from hsface.ksrvs.classifier import KSRVS
from hsface.ksrvs.many_splits import LEAST_MU, SharedRows
from hsface.ksrvs.protocol import Split
from hsface.ksrvs.samples import Recipe

# Up to this many samples and values, one float64 copy and all inner products are worth keeping.
_SMALL_SET, _SMALL_VALUES = 2500, 2**25
# The baselines hold a few float64 matrices of gallery rows by gallery rows.
_MOST_BASELINE_ROWS = 8000
_VALUES_AT_ONCE = 2**24
# Preparing for all splits is quicker than fitting each from this many, or one per so many samples.
_MANY_SPLITS, _SAMPLES_PER_SPLIT = 30, 50
# Beyond this factor from 1, a setting would measure rounding or overflow.
_WIDEST = 1e12


class _Kind(NamedTuple):
    title: str
    rows: str  # unit pixels with "noise" copies or "none"; "raw" values; or KSRVS's "own"
    settings: Mapping[str, Any]  # None leaves the choice to KSRVS
    baseline: Callable[..., Tensor] | None = None


METHODS = {
    "default": _Kind("KSRVS, default", "own", {"n_neighbors": None, "mu": None}),
    "paper": _Kind("KSRVS, paper", "noise", {"n_neighbors": 35, "mu": 0.01}),
    "kbsrm": _Kind("KBSRM", "none", {"n_neighbors": 35, "mu": 0.01}),
    "srmvs": _Kind("SRMVS", "noise", {"mu": 0.01}, baselines.srmvs),
    "tptssr": _Kind("TPTSSR", "none", {"mu": 0.01}, baselines.tptssr),
    "feature-space": _Kind(
        "Feature space", "raw", {"mu": 0.01, "sigma": 1.0}, baselines.feature_space
    ),
    "crc-rls": _Kind("CRC_RLS", "none", {"mu": 0.001, "dimensions": 100}, baselines.crc_rls),
}


@dataclass(frozen=True)
class Method:
    """A key of `METHODS`, with a value for each of its settings."""

    name: str
    settings: Mapping[str, Any]

    @property
    def title(self) -> str:
        """Its name and settings, for a table."""
        given = [(key, value) for key, value in self.settings.items() if value is not None]
        listed = ", ".join(f"{key.replace('n_neighbors', 'N')} {value:g}" for key, value in given)
        return METHODS[self.name].title + (f" ({listed})" if listed else "")

    @property
    def is_baseline(self) -> bool:
        """Whether no `KSRVS` can run it."""
        return METHODS[self.name].baseline is not None

    def classifier(self, seed: int, device: torch.device | str) -> KSRVS:
        """The unfitted `KSRVS` of a method that is no baseline."""
        rows = METHODS[self.name].rows
        kind: dict[str, Any] = {} if rows == "own" else {"virtual": rows, "features": "pixels"}
        return KSRVS(**self.settings, **kind, random_state=seed, device=device)


def sweep(names: Sequence[str], **values: Sequence[float]) -> list[Method]:
    """Each named method at every combination of the `values` of the settings that it has."""
    if not names or any(name not in METHODS for name in names):
        raise ValueError(f"methods must be among {', '.join(METHODS)}, not {list(names)}")
    for setting, given in values.items():
        if bad := [value for value in given if not 1 / _WIDEST <= value <= _WIDEST]:
            raise ValueError(f"{setting} must be from {1 / _WIDEST:g} to {_WIDEST:g}, not {bad[0]}")
        if len(given) and not any(setting in METHODS[name].settings for name in names):
            raise ValueError(f"{setting} has no effect on {', '.join(names)}")
    methods = []
    for name in dict.fromkeys(names):
        usual = METHODS[name].settings
        choices = [list(dict.fromkeys(values.get(key, ()))) or [usual[key]] for key in usual]
        methods += [Method(name, dict(zip(usual, one, strict=True))) for one in product(*choices)]
    return methods


def in_chunks(mask: Mask, width: int) -> Iterator[Integers]:
    """The indices of a mask, few enough at a time that rows of this width stay small."""
    indices, step = np.flatnonzero(mask), max(_VALUES_AT_ONCE // width, 1)
    return (indices[start : start + step] for start in range(0, len(indices), step))


class Trials:
    """Runs methods on splits of one set. If it is `small`, the splits share most of the work."""

    def __init__(
        self, samples: NDArray[Any], classes: Integers, seed: int, device: torch.device | str
    ) -> None:
        self._samples, self._classes = samples, classes
        self._seed, self._device = seed, usable_device(device)
        self.small = len(samples) <= _SMALL_SET and samples.size <= _SMALL_VALUES
        self._shared: dict[str, SharedRows] = {}
        self._short: dict[str, Tensor] = {}

    def answers(
        self,
        method: Method,
        splits: Sequence[Split],
        tick: Callable[[float], None] = lambda splits: None,
    ) -> Iterator[Integers]:
        """The class numbers given to each split's probes. `tick` is told of splits done."""
        kind = METHODS[method.name]
        many = max(_MANY_SPLITS, len(self._samples) // _SAMPLES_PER_SPLIT)
        share = self.small and len(splits) >= many
        found = self._all_at_once(method, splits, tick) if share and not kind.baseline else None
        if found is not None:
            yield from (row[split.probes] for row, split in zip(found, splits, strict=True))
            return
        if share and kind.baseline and kind.rows not in self._short:
            self._short[kind.rows] = _in_their_span(self._rows(kind.rows).double())
        for split in splits:
            yield self._baseline(method, split) if kind.baseline else self._fitted(method, split)
            tick(1)

    def _all_at_once(
        self, method: Method, splits: Sequence[Split], tick: Callable[[float], None]
    ) -> Integers | None:
        """None unless one mu serves every probe, and is large enough for shared rows."""
        # A sample's gallery rows depend on no other sample, so one fit has every split's rows.
        model = method.classifier(self._seed, self._device).fit(self._samples, self._classes)
        if model.mu_ is None or model.mu_ < LEAST_MU:
            return None
        if method.name not in self._shared:
            self._shared = {method.name: SharedRows(model.gallery_.vectors, self._classes)}
        return self._shared[method.name].answers(splits, model.n_neighbors_, model.mu_, tick)

    def _fitted(self, method: Method, split: Split) -> Integers:
        model = method.classifier(self._seed, self._device)
        model.fit(self._samples[split.gallery], self._classes[split.gallery])
        chunks = in_chunks(split.probes, self._samples[0].size)
        return np.concatenate([model.predict(self._samples[chunk]) for chunk in chunks])

    def _baseline(self, method: Method, split: Split) -> Integers:
        kind, enrolled = METHODS[method.name], np.flatnonzero(split.gallery)
        assert kind.baseline
        copies = 2 if kind.rows == "noise" else 1
        classes = self._classes[enrolled].repeat(copies)
        if len(classes) > _MOST_BASELINE_ROWS:
            raise ValueError(
                f"{kind.title} solves over the whole gallery, which may have "
                f"{_MOST_BASELINE_ROWS} rows, but this one has {len(classes)}"
            )
        gallery, owners = self._chosen(kind.rows, enrolled), torch.from_numpy(classes)
        answers = []
        for chunk in in_chunks(split.probes, max(gallery.shape)):
            probes = self._chosen(kind.rows, chunk)[::copies]
            answers += [kind.baseline(gallery, owners.to(self._device), probes, **method.settings)]
        return torch.cat(answers).numpy(force=True)

    def _chosen(self, rows: str, indices: Integers) -> Tensor:
        """`_rows` of some samples in float64, and shortened if all the samples have been."""
        if (short := self._short.get(rows)) is None:
            return self._rows(rows, indices).double()
        return short.view(len(self._samples), -1, short.shape[1])[indices].flatten(0, 1)

    def _rows(self, rows: str, indices: Integers | slice = slice(None)) -> Tensor:
        """The samples as they are, or as KSRVS stores pixels, each before its noise copy."""
        samples = self._samples[indices]
        if rows == "raw":
            values: Floats = np.array(samples, np.float64).reshape(len(samples), -1)
        else:
            recipe = Recipe.chosen(samples.shape[1:], "pixels", rows)
            values = recipe.gallery_rows(recipe.describe(samples), draw_seed(self._seed))
        return torch.from_numpy(values).to(self._device)


def _in_their_span(rows: Tensor) -> Tensor:
    """The rows with the same inner products, in no more dimensions than there are rows."""
    short: Tensor = torch.linalg.qr(rows.T, mode="r").R.T if len(rows) < rows.shape[1] else rows
    return short.contiguous()
