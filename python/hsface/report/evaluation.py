"""The report of `hsface evaluate`."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle, groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter
from numpy.typing import NDArray

from hsface.ksrvs.curves import Calibration
from hsface.ksrvs.evaluation import Curves, Evaluation, Score
from hsface.ksrvs.methods import METHODS
from hsface.report.figures import chart, picture
from hsface.report.page import render
from hsface.report.text import counted

_CONFUSIONS = 10
_DASHES = ("-", "--", ":")  # so that equal curves do not hide each other


def by_method(scores: Sequence[Score]) -> list[list[Score]]:
    """The rows of the table: each method's scores, with `train` rising."""
    return [list(row) for _, row in groupby(scores, lambda score: score.method)]


def error_text(score: Score) -> str:
    """The mean error in %, with its spread if there is one."""
    return f"{100 * score.error:.2f}" + (f" ± {100 * score.spread:.2f}" * (score.splits > 1))


def accepted_text(rate: Calibration) -> str:
    """The mean share of strangers accepted, with its spread if there is one."""
    return f"{100 * rate.got:.1f}" + f" ± {100 * rate.spread:.1f}" * (rate.spread >= 0) + "%"


def sampling_text(score: Score) -> str:
    """The splits behind a score."""
    if score.sampling == "first samples":
        return "each person's first samples"
    if score.sampling == "every combination":
        return f"all {counted(score.splits, 'combination')}"
    return counted(score.splits, score.sampling.removesuffix("s"))


def answer(evaluation: Evaluation) -> tuple[str, str]:
    """The first method's result with the most samples enrolled, and what it rests on."""
    score = by_method(evaluation.scores)[0][-1]
    return (
        f"Error rate: {score.error:.2%} with {counted(score.train, 'sample')} enrolled per person",
        f"{score.method.title}, on {sampling_text(score)}: "
        f"{score.wrong:,} wrong of {counted(score.probes, 'probe')}.",
    )


def strangers_text(evaluation: Evaluation) -> str:
    """One sentence on refusing strangers, at the supported rate nearest to 5%."""
    curves = evaluation.curves[0]
    if curves.open is None:
        return "Too few people have probes to hold some out as strangers."
    if not curves.open.calibration:
        return "These galleries are too small to set a threshold for strangers."
    rate = min(curves.open.calibration, key=lambda entry: abs(entry.asked - 0.05))
    who = "it" if curves.method == evaluation.scores[0].method else curves.method.title
    return (
        f"With {curves.open.people} people enrolled and a limit of {rate.asked:.0%} on strangers, "
        f"{who} accepted {accepted_text(rate)} of them, and named {rate.named:.1%} of the enrolled "
        "people's probes correctly."
    )


def confusions_text(curves: Curves, listed: int) -> str:
    """What a table of the commonest confusions counts."""
    pairs = len(curves.closed.confusions)
    return (
        f"Who was taken for whom by {curves.method.title}, with {curves.train} enrolled, on "
        f"{counted(curves.splits, 'split')}."
    ) + f" These are the commonest {listed} of {pairs:,} pairs." * (pairs > listed)


def evaluation_report(
    evaluation: Evaluation,
    *,
    title: str,
    settings: Mapping[str, object],
    names: Sequence[object],
    about: Sequence[str] = (),
    faces: NDArray[Any] | None = None,
) -> str:
    """The page. `about` describes the data.

    `names` stand for the samples, which are shown only if given as `faces`.
    """
    rows, curves = by_method(evaluation.scores), evaluation.curves
    opened = [entry for entry in curves if entry.open]
    return render(
        "evaluation.html",
        title=title,
        settings=settings,
        answer=answer(evaluation),
        strangers=strangers_text(evaluation) if curves else "",
        notes=evaluation.notes,
        rows=rows,
        least=[min(score.error for score in column) for column in zip(*rows, strict=True)],
        swept=len({row[0].method.name for row in rows}) < len(rows),
        error_text=error_text,
        accepted_text=accepted_text,
        curves=curves,
        opened=opened,
        cmc=curves and chart(partial(_draw_cmc, curves), "Cumulative match curves"),
        open_set=opened and chart(partial(_draw_open_set, opened), "Open-set curves"),
        listed=_CONFUSIONS,
        confusions_text=confusions_text,
        names=names,
        about=about,
        face=lambda sample: "" if faces is None else picture(faces[sample], str(names[sample])),
    )


def _draw_cmc(curves: Sequence[Curves], axes: Axes) -> None:
    for entry, dashes in zip(curves, cycle(_DASHES)):
        ranks, label = np.arange(len(entry.closed.cmc)) + 1, METHODS[entry.method.name].title
        axes.plot(ranks, entry.closed.cmc, ls=dashes, marker="o", markersize=3, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    _as_shares(axes)
    axes.set(xlabel="Candidates", ylabel="Right person among them")


def _draw_open_set(curves: Sequence[Curves], axes: Axes) -> None:
    for entry, dashes in zip(curves, cycle(_DASHES)):
        assert entry.open
        label = METHODS[entry.method.name].title
        [line] = axes.plot(entry.open.false_accepts, entry.open.named, ls=dashes, label=label)
        # A log axis has no place for a threshold that accepted nobody.
        points = [(rate.got, rate.named) for rate in entry.open.calibration if rate.got]
        axes.plot(*np.reshape(points, (-1, 2)).T, "o", color=line.get_color(), markersize=5)
    axes.set(xscale="log", xlabel="Strangers accepted", ylabel="Enrolled people named correctly")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlim(min(axes.get_xlim()[0], 0.09), 1.05)
    _as_shares(axes)


def _as_shares(axes: Axes) -> None:
    """Around a flat line, Matplotlib would mark shares such as 104%."""
    low, high = axes.get_ylim()
    margin = (high - low) / 20
    axes.set_ylim(max(low, -margin), min(high, 1 + margin))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
