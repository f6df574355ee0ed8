"""`hsface paper`: the band-selection paper's experiments."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from hsface.cli.options import Device, Force, Json, Reader, Seed, reads_files
from hsface.cli.outputs import check_outputs, write_csv
from hsface.cli.reading import read_set
from hsface.cli.terminal import emit_json, say, table

if TYPE_CHECKING:
    from hsface.paper.experiments import Protocol, Result

EXAMPLES = """Examples:

hsface paper ssl cubes/ --gallery 2 --out cmc.csv
hsface paper lambdas cubes/ --backbone small --side 32"""

Rows = list[Sequence[object]]

_RANKS_SHOWN = (2, 5)
_MOST_WAVELENGTHS_SHOWN = 12


class Experiment(StrEnum):
    """What to run."""

    lambdas = "lambdas"
    epochs = "epochs"
    bands = "bands"
    ssl = "ssl"
    rivals = "rivals"


class Penalty(StrEnum):
    """How the group lasso acts."""

    loss = "loss"
    prox = "prox"


class _Outcome(NamedTuple):
    shown: Rows  # the table, under its headings
    rows: Rows  # the whole curves, under theirs
    best: tuple[float, object] | None = None  # a lambda, and its cross-validated accuracy


@reads_files
def paper(
    experiment: Annotated[Experiment, typer.Argument(help="What to run.")],
    data: Annotated[Path, typer.Argument(help="Labelled cubes.")],
    gallery: Annotated[int, typer.Option(min=1, help="Cubes per person to train and enrol.")] = 1,
    n_bands: Annotated[int | None, typer.Option(min=1, help="Keep this many bands.")] = None,
    strength: Annotated[float, typer.Option(min=0, help="Lambda.")] = 0.1,
    penalty: Annotated[Penalty, typer.Option(help="How the group lasso acts.")] = Penalty.loss,
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the gallery.")] = 100,
    backbone: Annotated[str, typer.Option(help="vgg19, small or timm/NAME.")] = "vgg19",
    weights: Annotated[Path | None, typer.Option(help="Starting weights.")] = None,
    side: Annotated[int, typer.Option(min=1, help="Resize cubes to this square.")] = 224,
    checkpoint: Annotated[Path | None, typer.Option(help="A folder to resume from.")] = None,
    out: Annotated[Path | None, typer.Option(help="A CSV file for the whole curves.")] = None,
    json: Json = False,
    force: Force = False,
    device: Device = "cpu",
    seed: Seed = 0,
    *,
    reader: Reader,
) -> None:
    """Run an experiment of the band-selection paper on your cubes.

    lambdas: the sweep, with cross-validation.
    epochs: accuracy and band norms by epoch.
    bands: each band alone.
    ssl: Deep-Baseline against Deep-SSL.
    rivals: the small comparison methods.
    """
    check_outputs(out, force=force, inputs=[data, weights, *vars(reader).values()])

    from hsface import DeepSSL
    from hsface.paper.experiments import Protocol

    found = read_set(data, reader)
    model = DeepSSL(
        n_bands,
        strength=strength,
        penalty=penalty.value,
        epochs=epochs,
        wavelengths=found.wavelengths,
        good_bands=found.good_bands,
        backbone=backbone,
        weights=weights,
        side=side,
        checkpoint=checkpoint,
        random_state=seed,
        device=device,
    )
    protocol = Protocol(model, found.images, found.labels, gallery, seed)
    outcome = _run(experiment, protocol)
    if out:
        write_csv(out, outcome.rows, force=force)
    _print(outcome, protocol, json)


def _print(outcome: _Outcome, protocol: "Protocol", json: bool) -> None:
    people, enrolled, probes = map(len, (protocol.classes, protocol.gallery, protocol.probes))
    if json:
        headings, *rows = outcome.rows
        result = {"people": people, "gallery": enrolled, "probes": probes}
        best = dict(zip(("best_lambda", "cross_validated"), outcome.best or (), strict=False))
        emit_json(result | best | {"rows": [dict(zip(headings, r, strict=True)) for r in rows]})
        return
    say(f"{people} people: {enrolled} cubes train and form the gallery, and {probes} probe it.")
    table(list(map(str, outcome.shown[0])), outcome.shown[1:])
    if outcome.best:
        say("Best lambda: {:g}. Cross-validated accuracy: {}".format(*outcome.best))
    say("Brackets hold the count and a 95% interval.")


def _run(experiment: Experiment, protocol: "Protocol") -> _Outcome:
    if experiment is Experiment.epochs:
        return _by_epoch(protocol)
    if experiment is Experiment.lambdas:
        results, best, validated = protocol.lambdas()
        return _matches(results, len(protocol.classes))._replace(best=(best, validated))
    methods = {
        Experiment.bands: protocol.single_bands,
        Experiment.ssl: protocol.baseline_and_ssl,
        Experiment.rivals: protocol.rivals,
    }
    return _matches(list(methods[experiment]()), len(protocol.classes))


def _listed(values: Iterable[float]) -> str:
    return " ".join(f"{value:g}" for value in values)


def _matches(results: list["Result"], people: int) -> _Outcome:
    shown: Rows = [["Method", "Wavelengths", "Rank 1", *(f"Rank {r}" for r in _RANKS_SHOWN)]]
    rows: Rows = [["method", "wavelengths", "rank", "right", "probes"]]
    for result in results:
        count, listed = len(result.wavelengths), _listed(result.wavelengths)
        bands = listed if 0 < count <= _MOST_WAVELENGTHS_SHOWN else f"{count} bands"
        later = [f"{result.accuracy(rank).share:.1%}" for rank in _RANKS_SHOWN]
        shown.append([result.name, bands, result.accuracy(), *later])
        rows += [[result.name, listed, r, *result.accuracy(r)[:2]] for r in range(1, people + 1)]
    return _Outcome(shown, rows)


def _by_epoch(protocol: "Protocol") -> _Outcome:
    epochs = list(enumerate(zip(*protocol.epochs(), strict=True), start=1))
    shown = [[n, right, f"{norms.min():.3g}", f"{norms.max():.3g}"] for n, (right, norms) in epochs]
    headings = ["epoch", "right", "probes", *(f"norm {nm:g}" for nm in protocol.wavelengths)]
    return _Outcome(
        [["Epoch", "Rank 1", "Least band norm", "Largest"], *shown],
        [headings, *([n, *right[:2], *norms] for n, (right, norms) in epochs)],
    )
