"""Wall time and peak memory of each command, on a small input and on one ten times larger.

Run `python -m benches.commands`. The inputs are synthetic ENVI cubes of PolyU's size, 220 x 180
x 33, in 16 bits. Each figure is one run of a new process, imports included, on cached files.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

PEOPLE, EACH = (6, 60), 4
COMMANDS = {
    "--help": "--help",
    "inspect": "inspect cubes",
    "select": "select cubes --bands 5 --model model.safetensors",
    "enroll": "enroll people.gallery cubes --model model.safetensors",
    "identify": "identify people.gallery cubes --false-accept-rate 0.05",
    "evaluate": "evaluate cubes --model model.safetensors",
    "remove": "remove people.gallery synthetic-1",
}


def write_cubes(folder: str, people: str) -> None:
    """One folder of ENVI cubes for each person."""
    from hsface.cli.samples import write_envi
    from hsface.io.examples import synthetic_face_cubes

    cubes, names, wavelengths = synthetic_face_cubes(int(people), EACH, seed=0)
    for number, (cube, name) in enumerate(zip(cubes, names, strict=True)):
        large = cube.repeat(4, axis=1).repeat(4, axis=2)[:, :220, :180]
        write_envi(Path(folder, name, f"{number % EACH + 1}.hdr"), large, wavelengths)


def measure(arguments: Sequence[str], folder: str) -> str:
    """Run the command in the folder."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, "-c", "from hsface.cli import main; main()", *arguments]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"hsface {' '.join(arguments)} failed:\n{log.read().decode()}")
    return f"{seconds:.2f} s, {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    """Print a Markdown table."""
    columns = []
    for people in PEOPLE:
        with tempfile.TemporaryDirectory() as folder:
            # A child's peak memory starts from its parent's, so this process stays small.
            code = "import sys, benches.commands as c; c.write_cubes(*sys.argv[1:])"
            subprocess.run([sys.executable, "-c", code, f"{folder}/cubes", str(people)], check=True)
            columns.append([measure(line.split(), folder) for line in COMMANDS.values()])
    print("| Command |", " | ".join(f"{people * EACH} cubes" for people in PEOPLE), "|")
    print("|---" * (1 + len(PEOPLE)) + "|")
    for name, *cells in zip(COMMANDS, *columns, strict=True):
        print(f"| `{name}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
