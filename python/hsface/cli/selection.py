"""The work of `hsface select`, and what it prints."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hsface._large import collect, pieces
from hsface.bands import Accuracy, BandSelector, Trial, study_bands
from hsface.cli.holdout import plan_holdout
from hsface.cli.terminal import emit_json, progress, say, table
from hsface.io import Dataset
from hsface.report.findings import Findings
from hsface.report.page import versions
from hsface.report.text import counted

_MOST_SIZES = 6
_SCOPE = (
    "Held-out samples had no say in the choice, but their classes were in training: "
    "the figures do not cover people or classes that are new."
)
_OPTIONS = {
    "n_bands": "--bands",
    "band_range": "--range",
    "exclude": "--exclude",
    "require": "--require",
    "min_spacing": "--min-spacing",
    "filter_width": "--filter-width",
    "`side`": "--side",
    "X": "the set",
}
_PARAMETER = re.compile(rf"(?<!\S)({'|'.join(_OPTIONS)})(?![^\s:,])")


def choose(selector: BandSelector, data: Dataset, resamples: int, block: int | None) -> Findings:
    """Choose the bands on part of the data, test them on the rest, and train their model."""
    _check_usable(data, selector.n_bands)
    holdout = plan_holdout(data, block)
    images, labels = data.images, data.labels[holdout.rows]
    if len(labels) < len(images):
        images = collect(pieces(images, holdout.rows), len(labels))
    selector.set_params(wavelengths=data.wavelengths, good_bands=data.good_bands)
    selector.set_params(shortlist=_shortlist(selector, data))
    plan: Any = {"test": holdout.test, "sizes": _sizes(selector), "resamples": resamples}
    with _in_options(), progress("Choosing and testing bands") as advance:
        selector.set_params(progress=advance)
        study = study_bands(selector, images, labels, holdout.groups, **plan, model=True)
    assert study.model is not None
    clusters, caveat = holdout.clusters(study.test, labels)

    def scored(trial: Trial) -> Trial:
        return trial._replace(accuracy=Accuracy.of(trial.hits, clusters))

    return Findings(
        chosen={k: scored(trial) for k, trial in study.chosen.items()},
        even={k: scored(trial) for k, trial in study.even.items()},
        all_bands=scored(study.all_bands),
        commonest=int(np.unique(labels[study.test], return_counts=True)[1].max()),
        frequency=study.frequency,
        resamples=resamples,
        descent=study.descent,
        model=study.model,
        in_nm=data.wavelengths is not None,
        method=f"{holdout.method} {caveat} {_SCOPE}",
    )


def print_text(result: Findings, model: Path, report: Path) -> None:
    """The answer, then the figures behind it."""
    say(result.headline, "bold")
    say(result.verdict, None if result.beats_chance else "bold red")
    rows = [[f"{k} chosen", result.listed(t), t.accuracy] for k, t in result.chosen.items()]
    even = result.even[result.k]
    rows += [
        [f"{result.k} evenly spaced", result.listed(even), even.accuracy],
        [f"All {len(result.all_bands.bands)}", "", result.all_bands.accuracy],
        ["Chance", "", result.chance],
    ]
    table(["Bands", result.axis, "Held-out accuracy (count; 95% interval)"], rows)
    say(result.method)
    if result.resamples:
        say(result.stability)
    say(f"Model: {model}")
    say(f"Report: {report}")


def print_json(result: Findings, model: Path, report: Path) -> None:
    """The same, for a program."""

    def entry(trial: Trial) -> dict[str, object]:
        wavelengths = trial.wavelengths if result.in_nm else None
        return {"bands": trial.bands, "wavelengths": wavelengths, "accuracy": trial.accuracy}

    emit_json(
        entry(result.best)
        | {
            "beats_chance": result.beats_chance,
            "verdict": result.verdict,
            "chance": {"right": result.commonest, "total": result.best.accuracy.total},
            "chosen": {k: entry(trial) for k, trial in result.chosen.items()},
            "even": {k: entry(trial) for k, trial in result.even.items()},
            "all_bands": entry(result.all_bands),
            "frequency": result.frequency if result.resamples else None,
            "method": result.method,
            "model": model,
            "report": report,
            "versions": versions(),
        }
    )


def _check_usable(data: Dataset, k: int) -> None:
    if data.images.ndim == 3 or data.images.shape[1] == 1:
        raise ValueError(
            "these are photographs, with one grey band, so there are no bands to choose from. "
            "`hsface evaluate` and `hsface enroll` take photographs; `select` needs cubes or "
            "spectra. If each image is one band of a cube, see --layout"
        )
    if len(set(data.labels)) < 2:
        raise ValueError(f"choosing bands needs two classes or people, but all is {data.labels[0]}")
    if k > (count := data.images.shape[1]):
        raise ValueError(f"--bands is {k}, but the data have only {counted(count, 'band')}")


def _sizes(selector: BandSelector) -> list[int]:
    """Each size costs two trainings, so a large k gets only some of those below it."""
    k = selector.n_bands
    least = min(k, len(list(selector.require or [])) or 1)
    if k - least < _MOST_SIZES:
        return list(range(least, k + 1))
    return sorted({round(size) for size in np.geomspace(least, k, _MOST_SIZES)})


def _shortlist(selector: BandSelector, data: Dataset) -> int:
    """At most half of the bands on offer, so that the penalty has some to drop."""
    offered = np.array(data.good_bands)
    if selector.band_range is not None:
        places = np.arange(len(offered)) if data.wavelengths is None else data.wavelengths
        offered &= (places >= selector.band_range[0]) & (places <= selector.band_range[1])
    return max(selector.n_bands, min(selector.shortlist or 0, int(offered.sum()) // 2))


@contextlib.contextmanager
def _in_options() -> Iterator[None]:
    """The selector's errors name its parameters, but the user typed options."""
    try:
        yield
    except ValueError as error:
        raise ValueError(_PARAMETER.sub(lambda name: _OPTIONS[name[0]], str(error))) from error
