"""`hsface evaluate`: how well people are told apart, over many splits of a labelled set."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from hsface.cli.options import Device, Force, Json, MaxSide, Reader, Seed, reads_files
from hsface.cli.outputs import check_outputs, write_csv, write_text
from hsface.cli.reading import read_set
from hsface.cli.terminal import emit_json, note, progress, say, table
from hsface.report.text import counted

if TYPE_CHECKING:
    from hsface.io import Dataset
    from hsface.ksrvs.evaluation import Evaluation
    from hsface.ksrvs.methods import Method

EXAMPLES = """Examples:

hsface evaluate faces/
hsface evaluate faces/ --methods all --csv baselines.csv
hsface evaluate faces/ --methods paper --train 3 --neighbors 15,35,55
hsface evaluate cubes/ --model bands-5.safetensors --train 1,2"""

_LISTED = 5
_Number = TypeVar("_Number", int, float)


def _sweep(help: str) -> Any:
    return typer.Option(help=help, metavar="LIST", rich_help_panel="Sweeps, such as 15,35,55")


@reads_files
def evaluate(
    data: Annotated[Path, typer.Argument(help="A labelled set, such as a folder per person.")],
    csv: Annotated[
        Path | None, typer.Option(help="The table to write.", show_default="evaluation.csv")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="The report to write.", show_default="beside the table")
    ] = None,
    methods: Annotated[
        str,
        typer.Option(
            metavar="LIST",
            help="default, paper, kbsrm, srmvs, tptssr, feature-space, crc-rls; or all.",
        ),
    ] = "default,paper",
    train: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Samples to enrol per person.", show_default="1 to 5"),
    ] = None,
    splits: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=5000,
            help="The most splits for each --train.",
            show_default="every combination where that is quick, or 10",
        ),
    ] = None,
    first: Annotated[
        bool, typer.Option("--first", help="One split: enrol each person's first samples.")
    ] = False,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare this band model's embeddings.")
    ] = None,
    faces: Annotated[
        bool, typer.Option("--faces", help="Show the confused faces in the report.")
    ] = False,
    neighbors: Annotated[str | None, _sweep("N, the samples that represent a probe.")] = None,
    mu: Annotated[str | None, _sweep("The ridge penalty.")] = None,
    sigma: Annotated[str | None, _sweep("feature-space's width, in median distances.")] = None,
    dimensions: Annotated[str | None, _sweep("crc-rls's principal axes.")] = None,
    max_side: MaxSide = None,
    device: Device = "cpu",
    seed: Seed = 0,
    json: Json = False,
    force: Force = False,
    *,
    reader: Reader,
) -> None:
    """Enrol a few samples of each person, identify the rest, and report the errors."""
    if first and splits:
        raise typer.BadParameter("--first makes one split", param_hint="--splits")
    counts = _numbers(train, int, "--train")
    chosen = _methods(methods, neighbors, mu, sigma, dimensions)
    named = csv or report or Path("evaluation")
    csv = csv or named.parent / f"{named.stem}.csv"
    report = report or named.parent / f"{named.stem}.html"
    check_outputs(csv, report, force=force, inputs=[data, model, *vars(reader).values()])
    dataset, samples = _read(data, reader, model, max_side, device)
    names = _names(dataset)
    options = {"splits": splits, "first": first, "seed": seed, "device": device}
    found = _run(dataset, samples, chosen, train=counts, **options)
    if model:
        found.notes.append("If the model was trained on these samples, the errors are too low.")
    summary = _summary(dataset, samples)
    settings = {"data": data, "samples": summary, **vars(reader), "layout": dataset.layout}
    settings |= {"max_side": max_side, "model": model, **options, "first": first or None}
    shown = dataset.images if faces and dataset.images.ndim > 2 else None

    from hsface.report.evaluation import evaluation_report

    title = f"Recognition on {data.resolve().name}"
    page = evaluation_report(found, title=title, settings=settings, names=names, faces=shown)
    rows = _rows(found)
    write_csv(csv, [list(rows[0]), *(list(row.values()) for row in rows)], force=force)
    write_text(report, page, force=force, private=shown is not None)
    if json:
        files = {"csv": csv, "report": report}
        emit_json({"scores": rows, "curves": _curves(found, names), "notes": found.notes} | files)
    else:
        _print(found, summary, names)
        note(f"Wrote {csv} and {report}.")


def _numbers(text: str | None, kind: Callable[[str], _Number], option: str) -> list[_Number]:
    if text is None:
        return []
    try:
        numbers = [kind(entry) for entry in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if not numbers or not all(0 < number < float("inf") for number in numbers):
        whole, example = ("whole ", "1,3,5") if kind is int else ("", "0.01,0.1,1")
        problem = f"{text!r} is no list of positive {whole}numbers, such as {example}"
        raise typer.BadParameter(problem, param_hint=option)
    return numbers


def _methods(
    names: str, neighbors: str | None, mu: str | None, sigma: str | None, dimensions: str | None
) -> list["Method"]:
    values: dict[str, Any] = {
        "n_neighbors": _numbers(neighbors, int, "--neighbors"),
        "mu": _numbers(mu, float, "--mu"),
        "sigma": _numbers(sigma, float, "--sigma"),
        "dimensions": _numbers(dimensions, int, "--dimensions"),
    }
    from hsface.ksrvs.methods import METHODS, sweep

    listed = names.lower().replace("_", "-").replace(",", " ").split()
    try:
        return sweep(list(METHODS) if "all" in listed else listed, **values)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--methods") from None


def _read(
    path: Path, reader: Reader, model_file: Path | None, max_side: int | None, device: str
) -> tuple["Dataset", Any]:
    """The set, and what the methods are to compare."""
    from hsface._estimator import usable_device
    from hsface.bands import BandModel
    from hsface.people import reading_side, recogniser_input

    usable_device(device)
    model = BandModel.open(model_file) if model_file else None
    data = read_set(path, reader, max_side=max_side or reading_side(model))
    with progress("Embedding") as advance:
        return data, recogniser_input(data, model, advance)


def _run(data: "Dataset", samples: Any, methods: list["Method"], **options: Any) -> "Evaluation":
    from hsface.ksrvs.evaluation import evaluate

    patch = data.images.shape[-1] if data.images.ndim == 4 else 1
    layout: dict[str, Any] = {"groups": data.groups, "positions": data.positions, "patch": patch}
    with progress("Evaluating") as advance:
        return evaluate(samples, data.labels, methods, **layout, **options, progress=advance)


def _names(data: "Dataset") -> list[str]:
    """Each sample's file and folder, and its number where one file holds several."""
    totals, seen, names = Counter(data.paths), Counter[Path](), []
    for path in data.paths:
        seen[path] += 1
        own = f"{path.name}, sample {seen[path]}" if totals[path] > 1 else Path(*path.parts[-2:])
        names.append(str(own))
    return names


def _summary(data: "Dataset", samples: Any) -> str:
    shape = samples.shape[1:]
    form = counted(shape[0], "value") if len(shape) == 1 else f"{shape[-2]} x {shape[-1]} pixels"
    bands = f" in {counted(shape[0], 'band')}" if len(shape) == 3 else ""
    people = counted(len(set(data.labels)), "person", "people")
    return f"{people}, {counted(len(samples), 'sample')}, compared as {form}{bands}"


def _rows(found: "Evaluation") -> list[dict[str, Any]]:
    """One record for each score. A setting is None where the method lacks it or chooses it."""
    settings = ("n_neighbors", "mu", "sigma", "dimensions")
    return [
        {
            **score._asdict(),
            "method": score.method.name,
            "spread": score.spread if score.splits > 1 else None,
            **{name: score.method.settings.get(name) for name in settings},
        }
        for score in found.scores
    ]


def _curves(found: "Evaluation", names: list[str]) -> list[dict[str, Any]]:
    return [
        {
            "method": entry.method.name,
            "settings": entry.method.settings,
            "train": entry.train,
            "splits": entry.splits,
            "cmc": entry.closed.cmc,
            "open_set": entry.open,
            "confusions": [
                pair._asdict() | {"probe": names[pair.probe], "resembled": names[pair.resembled]}
                for pair in entry.closed.confusions
            ],
        }
        for entry in found.curves
    ]


def _print(found: "Evaluation", summary: str, names: list[str]) -> None:
    from hsface.report import evaluation as words

    headline, basis = words.answer(found)
    say(f"{summary}.")
    say(f"{headline}.", "bold")
    say(basis)
    if found.curves:
        say(words.strangers_text(found.curves[0]))
    lines = []
    for row in words.by_method(found.scores):
        for score in row:
            method = score.method.title if score is row[0] else ""
            lines.append([method, score.train, words.error_text(score), words.sampling_text(score)])
    table(["Method", "Enrolled", "Error, %", "Splits"], lines)
    if found.curves and (confusions := found.curves[0].closed.confusions[:_LISTED]):
        table(
            ["Person", "Mistaken for", "Probes", "Such as"],
            [
                [c.person, c.mistaken_for, f"{c.times} of {c.probes}", names[c.probe]]
                for c in confusions
            ],
        )
    for remark in found.notes:
        say(remark)
