"""`make gpu-check`: everything that needs a real GPU, in eight minutes, into one results file.

It builds into build/gpu-check and installs nothing. A failed step does not stop the later ones.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = ROOT / "build" / "gpu-check"
DEADLINE = time.monotonic() + 460

# The built package must come before the checkout, which lacks the extension.
ENVIRONMENT = {"PYTHONPATH": f"{LIBRARY}{os.pathsep}{ROOT}", "PYTHONSAFEPATH": "1"}
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--import-mode=append"]
# The readers' and commands' tests need the readers' libraries, so they are left to `make test`.
PYTEST += ["--ignore=tests/files", "--ignore-glob=*/test_cli*.py", "--ignore-glob=*command*.py"]


class Step(NamedTuple):
    name: str
    command: list
    seconds: int
    environment: tuple = ()


def sanitizer(tool):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    command += ["--report-api-errors", "no", "--kernel-name", "regex=^[a-z0-9_]+_(kernel|solve)$"]
    # Without torch's memory pool, every tensor has its own bounds.
    plain = (("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),)
    return Step(tool, [*command, *PYTEST, "-m", "cuda and sanitize"], 220, plain)


def stages():
    """The steps of one stage run side by side. Timings have the machine to themselves."""
    build = [sys.executable, "setup.py", "-q", "build", f"--build-lib={LIBRARY}"]
    workers = min(12, os.cpu_count() or 1)
    parallel = ["-n", str(workers)] if importlib.util.find_spec("xdist") else []
    tests = [*PYTEST, "-m", "cuda", *parallel]
    return [
        [Step("build", build, 120)],
        [
            Step("tests", tests, 220, (("OMP_NUM_THREADS", "1"),)),
            sanitizer("memcheck"),
            sanitizer("racecheck"),
        ],
        [Step("benchmarks", [*PYTEST, "benches", "--device", "cuda"], 150)],
        [Step("tiles", [sys.executable, "-m", "benches.gpu_tiles"], 150)],
    ]


def stop(process):
    """Interrupt first, so that pytest still reports its failures. Returns the output."""
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        return process.communicate(timeout=8)[0]
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.communicate()[0]


def run(step):
    """The step's verdict and its section of the results file."""
    start = time.monotonic()
    environment = {**os.environ, **ENVIRONMENT, "PYTHONUNBUFFERED": "1", **dict(step.environment)}
    try:
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        try:
            output, _ = process.communicate(timeout=max(0, min(step.seconds, DEADLINE - start)))
            verdict = "passed" if process.returncode == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            output, verdict = stop(process), "TIMED OUT"
    except FileNotFoundError as error:
        output, verdict = f"{error}\n", "FAILED"
    heading = f"{step.name}: {verdict} in {time.monotonic() - start:.0f} s"
    print(heading, flush=True)
    return verdict == "passed", f"## {heading}\n\n```\n{output}```\n\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "results" / "gpu-check.md")
    parser.add_argument("--skip", nargs="+", default=[], metavar="STEP")
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    outcomes = []
    for stage in stages():
        with ThreadPoolExecutor() as pool:
            outcomes += pool.map(run, [step for step in stage if step.name not in options.skip])
        options.results.write_text("# GPU check\n\n" + "".join(text for _, text in outcomes))
    print("Results:", options.results)
    return 0 if all(passed for passed, _ in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
