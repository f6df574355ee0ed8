"""The work of `hsface evaluate`, and what it prints."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hsface._estimator import usable_device
from hsface.bands import BandModel
from hsface.cli.holdout import patch_side
from hsface.cli.options import Reader
from hsface.cli.reading import read_set
from hsface.cli.terminal import emit_json, note, progress, say, table
from hsface.io import Dataset
from hsface.ksrvs.evaluation import Evaluation, evaluate
from hsface.ksrvs.methods import Method
from hsface.people import reading_side, recogniser_input
from hsface.report import evaluation as words
from hsface.report.text import counted

_LISTED = 5


def measure(
    path: Path,
    reader: Reader,
    model_file: Path | None,
    max_side: int | None,
    methods: list[Method],
    **options: Any,
) -> "Measured":
    """Read the set and run the methods on it. `options` are those of `evaluate`."""
    usable_device(options["device"])
    model = BandModel.open(model_file) if model_file else None
    data = read_set(path, reader, max_side=max_side or reading_side(model))
    with progress("Embedding" if model else "Checking") as advance:
        samples = recogniser_input(data, model, advance)
    options |= {"groups": data.groups, "positions": data.positions, "patch": patch_side(data)}
    with progress("Evaluating") as advance:
        found = evaluate(samples, data.labels, methods, **options, progress=advance)
    if model:
        found.notes.insert(0, _on_training(model, data))
    return Measured(data, samples.shape[1:], found)


def _on_training(model: BandModel, data: Dataset) -> str:
    """A model knows the names that it was trained on, but not the samples."""
    people = set(data.labels.tolist())
    if not (known := people & set(map(str, model.classes))):
        return "If the model was trained on these samples, the errors are too low."
    return (
        f"The model was trained on {len(known)} of these {len(people)} people, by their names. "
        "Expect more errors on new people and, if it saw these very samples, on new samples."
    )


@dataclass(frozen=True, eq=False)
class Measured:
    """A set, the shape in which its samples were compared, and the results."""

    data: Dataset
    shape: tuple[int, ...]
    found: Evaluation

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """One record for each score. A setting is None where the method lacks it or chooses it."""
        settings = ("n_neighbors", "mu", "sigma", "dimensions")
        return [
            {
                **score._asdict(),
                "method": score.method.name,
                "spread": score.spread if score.splits > 1 else None,
                **{name: score.method.settings.get(name) for name in settings},
            }
            for score in self.found.scores
        ]

    def page(self, title: str, settings: Mapping[str, object], *, faces: bool) -> str:
        """The report. Only with `faces` does it hold images."""
        skipped = len(self.data.skipped)
        return words.evaluation_report(
            self.found,
            title=title,
            settings=settings,
            names=self._names,
            about=[self._summary, *self.data.notes]
            + [f"Skipped {counted(skipped, 'file')}."] * (skipped > 0),
            faces=self.data.images if faces and self.data.images.ndim > 2 else None,
        )

    def print_text(self, csv: Path, report: Path) -> None:
        """The answer, then the figures behind it."""
        found = self.found
        headline, basis = words.answer(found)
        say(self._summary)
        say(f"{headline}.", "bold")
        say(basis)
        for remark in found.notes:
            say(remark, "yellow")
        if found.curves:
            say(words.strangers_text(found))
        lines = [
            [s.method.title * (s is row[0]), s.train, words.error_text(s), words.sampling_text(s)]
            for row in words.by_method(found.scores)
            for s in row
        ]
        table(["Method", "Enrolled", "Error, %", "Splits"], lines)
        if found.curves and (confusions := found.curves[0].closed.confusions):
            say(words.confusions_text(found.curves[0], _LISTED))
            table(
                ["Person", "Mistaken for", "Probes", "Such as"],
                [
                    [c.person, c.mistaken_for, f"{c.times} of {c.probes}", self._names[c.probe]]
                    for c in confusions[:_LISTED]
                ],
            )
        note(f"Wrote {csv} and {report}.")

    def print_json(self, csv: Path, report: Path) -> None:
        """The same, for a program, with the curves and every confusion."""
        names = self._names
        curves = [
            {
                "method": entry.method.name,
                "settings": entry.method.settings,
                "train": entry.train,
                "splits": entry.splits,
                "cmc": entry.closed.cmc,
                "open_set": entry.open,
                "confusions": [
                    c._asdict() | {"probe": names[c.probe], "resembled": names[c.resembled]}
                    for c in entry.closed.confusions
                ],
            }
            for entry in self.found.curves
        ]
        files = {"csv": csv, "report": report}
        emit_json({"scores": self.rows, "curves": curves, "notes": self.found.notes} | files)

    @cached_property
    def _names(self) -> list[str]:
        """Each sample's path within the set, and its number where one file holds several."""
        totals, seen, names = Counter(self.data.paths), Counter[Path](), []
        root = os.path.commonpath([os.path.abspath(path.parent) for path in totals])
        for path in self.data.paths:
            seen[path] += 1
            names += [os.path.relpath(path, root) + f", sample {seen[path]}" * (totals[path] > 1)]
        return names

    @property
    def _summary(self) -> str:
        shape, labels = self.shape, self.data.labels
        form = f"{shape[-2]} x {shape[-1]} pixels" if shape[1:] else counted(shape[0], "value")
        bands = f" in {counted(shape[0], 'band')}" if len(shape) == 3 else ""
        people = counted(len(set(labels)), "person", "people")
        return f"{people}, {counted(len(labels), 'sample')}, compared as {form}{bands}."
