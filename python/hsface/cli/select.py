"""`hsface select`: its options, and the files that it writes."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from hsface.cli.options import Device, Force, Json, Reader, Seed, reads_files
from hsface.cli.outputs import check_outputs, draft_of, write_report
from hsface.cli.reading import read_set

EXAMPLES = """Examples:

hsface select cubes/ --bands 5
hsface select cubes/ --bands 4 --range 450-950 --filter-width 10
hsface select scene.hdr --label-map classes.png --model crops.safetensors"""

# A run trains some twenty networks, at a cost that grows with the area. On ORL's faces, the small
# one's embeddings name new people as well at 16 pixels a side as at 32.
_SMALL_SIDE, _LARGE_SIDE = 16, 224
_RANGE = re.compile(r"\s*(\d+\.?\d*)\s*(?:[-:\u2013]\s*(\d+\.?\d*)\s*)?(?:nm)?\s*")


def _camera(help: str, *names: str, metavar: str = "NM") -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="The camera")


def _method(help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="The method", **more)


@reads_files
def select(
    data: Annotated[Path, typer.Argument(help="Labelled cubes or spectra, or a scene.")],
    bands: Annotated[int, typer.Option("--bands", "-k", min=1, help="How many to choose.")] = 5,
    model: Annotated[
        Path | None, typer.Option(help="The model to write.", show_default="bands-K.safetensors")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="The report to write.", show_default="beside the model")
    ] = None,
    faces: Annotated[bool, typer.Option("--faces", help="Show a sample in the report.")] = False,
    within: Annotated[
        str | None, _camera("Choose within this, as in 450-950.", "--range", metavar="NM-NM")
    ] = None,
    exclude: Annotated[list[str] | None, _camera("Never these, as in 760,1350-1450.")] = None,
    require: Annotated[list[str] | None, _camera("Always these, as in 550,850.")] = None,
    min_spacing: Annotated[float, _camera("The least distance between chosen bands.")] = 0,
    filter_width: Annotated[float | None, _camera("The filters' width at half maximum.")] = None,
    backbone: Annotated[str, _method("small, vgg19 or timm/NAME.")] = "small",
    weights: Annotated[Path | None, _method("The backbone's starting weights.")] = None,
    side: Annotated[int | None, _method("Resize cubes to this square.", min=1)] = None,
    steps: Annotated[
        int | None, _method("Batches per training.", min=1, show_default="300 to 2000")
    ] = None,
    resamples: Annotated[int, _method("Further choices, to measure stability.", min=0)] = 5,
    block: Annotated[int | None, _method("The side of a scene's blocks.", min=1)] = None,
    checkpoint: Annotated[Path | None, _method("A folder to resume training from.")] = None,
    max_side: Annotated[
        int | None,
        _method("Shrink cubes to fit this.", min=1, show_default="16; large backbones 224"),
    ] = None,
    json: Json = False,
    force: Force = False,
    device: Device = "cpu",
    seed: Seed = 0,
    *,
    reader: Reader,
) -> None:
    """Choose k wavelengths, and write a k-band model and a report.

    The bands are tested on held-out samples, beside even spacing, all bands and chance.
    """
    model = model or Path(f"bands-{bands}.safetensors")
    report = report or model.parent / f"{model.stem}.html"
    rules = _rules(within, exclude, require)
    check_outputs(model, report, force=force, inputs=[data, weights, *vars(reader).values()])

    from hsface._estimator import usable_device
    from hsface.bands import BandSelector
    from hsface.cli import selection
    from hsface.report.selection import selection_page

    usable_device(device)
    max_side = max_side or side or (_SMALL_SIDE if backbone == "small" else _LARGE_SIDE)
    found = read_set(data, reader, max_side=max_side)
    selector = BandSelector(bands, **rules, min_spacing=min_spacing, filter_width=filter_width)
    selector.set_params(backbone=backbone, weights=weights, side=side, n_steps=steps)
    selector.set_params(checkpoint=checkpoint, random_state=seed, device=device)
    result = selection.choose(selector, found, resamples, block)
    settings = {"data": data, **vars(reader), "max_side": max_side, "bands": bands, "range": within}
    settings |= {
        "exclude": ",".join(exclude or []) or None,
        "require": ",".join(require or []) or None,
    }
    settings |= {"min_spacing": min_spacing, "filter_width": filter_width, "backbone": backbone}
    settings |= {"weights": weights, "side": side, "steps": steps, "resamples": resamples}
    settings |= {"block": block, "model": model, "device": device, "seed": seed}
    with draft_of(model, force=force) as draft:
        result.model.save(draft)
    page = selection_page(result, found, settings, faces=faces)
    write_report(report, page, force=force)
    (selection.print_json if json else selection.print_text)(result, model, report)


def _rules(within: str | None, exclude: list[str] | None, require: list[str] | None) -> Any:
    """The selector's options for what was typed."""
    ends, always = _spans([within] if within else [], "--range"), _spans(require, "--require")
    if ends and (len(ends) > 1 or isinstance(ends[0], float)):
        raise typer.BadParameter("write one range, as in 450-950.", param_hint="--range")
    if any(isinstance(entry, tuple) for entry in always):
        raise typer.BadParameter("write single wavelengths, as in 550,850.", param_hint="--require")
    return {
        "band_range": ends[0] if ends else None,
        "exclude": _spans(exclude, "--exclude") or None,
        "require": always or None,
    }


def _spans(texts: list[str] | None, option: str) -> list[float | tuple[float, float]]:
    spans: list[float | tuple[float, float]] = []
    for entry in (entry for text in texts or [] for entry in text.strip(", ").split(",")):
        if not (found := _RANGE.fullmatch(entry)):
            message = f"{entry!r} is no wavelength, such as 760, or range, such as 450-950."
            raise typer.BadParameter(message, param_hint=option)
        first, last = float(found[1]), float(found[2] or found[1])
        spans.append((min(first, last), max(first, last)) if found[2] else first)
    return spans
