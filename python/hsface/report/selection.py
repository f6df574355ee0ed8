"""The report of `hsface select`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from hsface._large import pieces
from hsface.bands import Trial
from hsface.io import Dataset
from hsface.report.figures import COLOURS, GREY, chart, picture
from hsface.report.findings import Findings
from hsface.report.page import render
from hsface.report.text import counted, plain, short

Floats = NDArray[np.float64]

_CHOSEN, _EVEN = COLOURS[:2]
_MOST_NAMED, _MOST_DRAWN, _NAME_LETTERS = 6, 40, 16
_MOST_MARKED, _LABELS_ACROSS = 16, 22


def selection_page(
    result: Findings, data: Dataset, settings: Mapping[str, object], *, faces: bool = False
) -> str:
    """The page. Only with `faces` does it hold an image of a sample."""
    names, spectra = _class_spectra(data, good := result.model.camera.good)
    charts = {
        "spectra": chart(partial(_spectra, result, names, spectra), "Mean spectra", 3.8),
        "accuracy": chart(partial(_accuracy, result), "Accuracy against the number of bands"),
    }
    if result.descent.lambdas.any():
        charts["norms"] = chart(partial(_norms, result), "Band norms as lambda rises")
    if result.resamples:
        charts["stability"] = chart(partial(_stability, result), "How often each band won", 2.8)
    return render(
        "selection.html",
        title=f"Choosing {result.k} of {counted(data.images.shape[1], 'band')}",
        settings=settings,
        result=result,
        data=data,
        classes=len(names),
        drawn=min(len(names), _MOST_DRAWN),
        bad=int((~good).sum()),
        charts=charts,
        pictures=_pictures(result, data) if faces and data.images.ndim == 4 else [],
    )


def _class_spectra(data: Dataset, good: NDArray[np.bool_]) -> tuple[NDArray[Any], Floats]:
    """Each class's name and mean spectrum. A bad band is NaN, which leaves a gap in the line."""
    levels = [
        piece[:, good].reshape(len(piece), good.sum(), -1).mean(axis=2, dtype=np.float64)
        for piece in pieces(data.images)
    ]
    names, codes, counts = np.unique(data.labels, return_inverse=True, return_counts=True)
    sums, spectra = np.zeros((len(names), good.sum())), np.full((len(names), len(good)), np.nan)
    np.add.at(sums, codes, np.concatenate(levels))
    spectra[:, good] = sums / counts[:, None]
    return names, spectra


def _pictures(result: Findings, data: Dataset) -> list[tuple[str, Markup]]:
    pairs = sorted(zip(result.best.wavelengths, result.best.bands, strict=True))
    return [(short(nm), picture(data.images[0, band], f"Band {short(nm)}")) for nm, band in pairs]


def _mark_chosen(result: Findings, axes: Axes) -> None:
    places, width = np.sort(result.best.wavelengths), result.model.filter_width
    for place in places:
        axes.axvline(place, color=_CHOSEN, linewidth=1.2, zorder=1)
        if width:
            axes.axvspan(place - width / 2, place + width / 2, color=_CHOSEN, alpha=0.12, lw=0)
    axes.set_xlabel(result.axis)
    axes.autoscale_view()
    if len(places) <= _MOST_MARKED:
        # The nearest places for the labels at which none touches the next.
        left, right = axes.get_xlim()
        room = np.arange(len(places)) * (right - left) / _LABELS_ACROSS
        spread = isotonic_regression(places - room).x.clip(left, right - room[-1]) + room
        top = axes.secondary_xaxis("top")
        top.set_xticks(spread, list(map(short, places)), rotation=90)
        top.tick_params(length=0, labelcolor=_CHOSEN)
        top.spines["top"].set_visible(False)


def _spectra(result: Findings, names: NDArray[Any], spectra: Floats, axes: Axes) -> None:
    order = np.argsort(result.model.spectrum, kind="stable")
    x, spectra = result.model.spectrum[order], spectra[:, order]
    if len(names) <= _MOST_NAMED:
        for name, spectrum, colour in zip(names, spectra, COLOURS[1:], strict=False):
            # The space keeps a name that starts with "_" in the legend.
            text = plain(name)
            label = f" {text[:_NAME_LETTERS]}{'…' * (len(text) > _NAME_LETTERS)}"
            axes.plot(x, spectrum, color=colour, linewidth=1.3, label=label)
    else:
        some = np.linspace(0, len(names) - 1, min(len(names), _MOST_DRAWN)).astype(int)
        lines = axes.plot(x, spectra[some].T, color=GREY, linewidth=0.7, alpha=0.5)
        lines[0].set_label("One class")
        axes.plot(
            x, spectra.mean(axis=0), color="black", linewidth=1.8, label="Mean of the classes"
        )
    _mark_chosen(result, axes)
    axes.set_ylabel("Mean value")


def _accuracy(result: Findings, axes: Axes) -> None:
    def draw(trials: dict[int, Trial], shift: float, **style: Any) -> None:
        share, low, high = np.array(
            [(t.accuracy.share, *t.accuracy[2:]) for t in trials.values()]
        ).T
        reach = np.abs([share - low, high - share])
        axes.errorbar(np.array(list(trials)) + shift, share, reach, elinewidth=1, **style)

    shift = 0.008 * result.k
    draw(result.chosen, -shift, color=_CHOSEN, marker="o", label="Chosen")
    draw(result.even, shift, color=_EVEN, marker="s", markersize=4, label="Evenly spaced")
    axes.axhline(result.all_bands.accuracy.share, color="black", ls="--", lw=1, label="All bands")
    axes.axhline(result.chance_share, color=GREY, linestyle=":", label="Chance")
    axes.set(xlabel="Number of bands", ylabel="Held-out accuracy", ylim=(0, 1.04))
    axes.set_xlim(min(result.chosen) - 0.4, result.k + 0.4)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _norms(result: Findings, axes: Axes) -> None:
    lambdas, norms = (part[result.descent.lambdas > 0] for part in result.descent)
    chosen = np.isin(np.arange(norms.shape[1]), result.best.bands)
    kept, offered = norms[-1] > 0, result.descent.norms.any(axis=0)
    for bands, label, colour, width in (
        (offered & ~kept & ~chosen, "Dropped", "#c3c9d0", 0.7),
        (kept & ~chosen, "Shortlisted", COLOURS[4], 0.9),
        (chosen, "Chosen in the end", _CHOSEN, 1.8),
    ):
        if bands.any():
            axes.plot(lambdas, norms[:, bands], color=colour, lw=width)[0].set_label(label)
    axes.set(xscale="log", xlabel="Lambda", ylabel="First-layer norm", ylim=(0, None))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def _stability(result: Findings, axes: Axes) -> None:
    won = result.frequency > 0
    x, shares = result.model.spectrum[won], result.frequency[won]
    axes.vlines(x, 0, shares, color="black", linewidth=2)
    axes.plot(x, shares, "o", color="black", markersize=5)
    _mark_chosen(result, axes)
    axes.set(ylabel="Share of further choices", ylim=(0, 1.06))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
