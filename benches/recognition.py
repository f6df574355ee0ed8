"""The table of docs/evaluation.md: `python -m benches.recognition`, with HSFACE_DATA set."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scipy.io import loadmat

from hsface import load_dataset
from hsface.ksrvs.evaluation import evaluate
from hsface.ksrvs.methods import METHODS, sweep
from hsface.report.evaluation import by_method, error_text

SIX = [name for name in METHODS if name != "default"]
SWEEPS: dict[str, dict[str, Any]] = {
    "paper": {"n_neighbors": [5, 15, 35, 55, 95]},
    "kbsrm": {"n_neighbors": [5, 15, 35, 55, 95]},
    "feature-space": {"sigma": [0.25, 0.5, 1, 2, 4]},
    "crc-rls": {"dimensions": [10, 25, 50, 100]},
}


def _sets(root: Path) -> Iterator[tuple[str, Any, Any, int]]:
    """Each set at the paper's size, with the paper's N."""
    orl, yale = load_dataset(root / "orl", max_side=56), loadmat(root / "yale_100x100.mat")
    yield "ORL", orl.images, orl.labels, 35
    yield "Yale", yale["x"].transpose(2, 0, 1), yale["label"].ravel(), 55


def main() -> None:
    """Print the errors over every combination, as Markdown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", action="store_true", help="vary the settings, at P = 3")
    options = parser.parse_args()
    if not (root := os.environ.get("HSFACE_DATA")):
        parser.error("HSFACE_DATA must name the folder that holds orl/ and yale_100x100.mat")
    for name, X, y, n in _sets(Path(root)):
        methods, train = sweep(SIX, n_neighbors=[n]), [1, 2, 3, 4, 5]
        if options.sweep:
            methods = [one for key, values in SWEEPS.items() for one in sweep([key], **values)]
            methods, train = methods + sweep(["paper"], n_neighbors=[n], mu=[1e-3, 0.1, 1]), [3]
        rows = by_method(evaluate(X, y, methods, train=train, curves=False).scores)
        lines = [[name, *(f"P = {count}" for count in train)], ["---"] * (len(train) + 1)]
        lines += [["Splits", *(str(score.splits) for score in rows[0])]]
        lines += [[row[0].method.title, *map(error_text, row)] for row in rows]
        print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
