"""`hsface evaluate`: its options, and the files that it writes."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from hsface.cli.options import Device, Force, Json, MaxSide, Reader, Seed, reads_files
from hsface.cli.outputs import check_outputs, write_csv, write_report

if TYPE_CHECKING:
    from hsface.ksrvs.methods import Method

EXAMPLES = """Examples:

hsface evaluate faces/
hsface evaluate faces/ --methods all --csv baselines.csv
hsface evaluate faces/ --methods paper --train 3 --neighbors 15,35,55
hsface evaluate new-cubes/ --model bands-5.safetensors --train 1,2"""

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
    named = csv or report or Path("evaluation")
    csv = csv or named.parent / f"{named.stem}.csv"
    report = report or named.parent / f"{named.stem}.html"
    check_outputs(csv, report, force=force, inputs=[data, model, *vars(reader).values()])
    chosen = _methods(methods, neighbors, mu, sigma, dimensions)

    from hsface.cli import evaluation

    options: dict[str, Any] = {"splits": splits, "first": first, "seed": seed, "device": device}
    run = evaluation.measure(data, reader, model, max_side, chosen, train=counts, **options)
    settings = {"data": data, **vars(reader), "layout": run.data.layout, "max_side": max_side}
    settings |= {"model": model, **options, "first": first or None}
    page = run.page(f"Recognition on {data.resolve().name}", settings, faces=faces)
    write_csv(csv, [list(run.rows[0]), *(list(row.values()) for row in run.rows)], force=force)
    write_report(report, page, force=force)
    (run.print_json if json else run.print_text)(csv, report)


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
