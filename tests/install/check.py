"""Installs the last commit as a user would, in new environments outside the checkout.

It needs git, a C++ compiler and a package index, and imports the standard library alone.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROUTES = ("wheel", "sdist", "git")
# PyPI's torch for Linux brings CUDA and Triton. These builds are from torch's own index.
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
CPU_TORCH = "torch==2.13.0+cpu"


def run(*command, folder):
    """Run a command where it can import nothing from the checkout, and stop if it fails."""
    print("$", *command, flush=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    if code := subprocess.run(command, cwd=folder, env=env).returncode:
        sys.exit(f"FAILED with exit code {code}")


def pip(environment, *arguments):
    run(environment / "bin/python", "-m", "pip", "--quiet", *arguments, folder=environment)


def files_in(clone, *folders):
    paths = (path for folder in folders for path in (clone / folder).rglob("*"))
    return {path.relative_to(clone).as_posix() for path in paths if path.is_file()}


def build(clone, folder):
    """The sdist, and the wheel that is made from it. Both must hold every source that they need."""
    sources = files_in(clone, "hsface_kernels", "python", "csrc")
    venv.create(tools := folder / "tools", with_pip=True)
    pip(tools, "install", "build")
    run(tools / "bin/python", "-m", "build", "--quiet", "--outdir", folder, clone, folder=tools)
    [sdist], [wheel] = folder.glob("*.tar.gz"), folder.glob("*.whl")
    with tarfile.open(sdist) as archive:
        require(sdist, sources, {name.partition("/")[2] for name in archive.getnames()})
    installed = {
        name.removeprefix("python/").replace("csrc/cuda", "hsface_kernels/cuda_src")
        for name in sources
        if not name.startswith("csrc/cpu")
    }
    markers = {"hsface/py.typed", "hsface_kernels/py.typed"}
    with zipfile.ZipFile(wheel) as archive:
        require(wheel, installed | markers, set(archive.namelist()))
    return sdist, wheel


def require(package, wanted, found):
    if missing := sorted(wanted - found):
        sys.exit(f"FAILED: {package.name} lacks {', '.join(missing)}")


def install(environment, torch, target):
    """Torch comes first, or pip would choose a CUDA build."""
    venv.create(environment, with_pip=True)
    pip(environment, "install", "--no-compile", *torch)
    pip(environment, "install", "--no-compile", target)
    python = environment / "bin/python"
    run(python, "-I", Path(__file__).with_name("installed.py"), folder=environment)
    run(python, "-m", "hsface_kernels", folder=environment)
    run(environment / "bin/hsface", "demo", folder=environment)


def try_beside(python, wheel, folder):
    """The same wheel's ops, under the torch of another interpreter, which is left as it is."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    origin = "import os, hsface_kernels._cpu as m; assert m.__file__.startswith(os.getcwd())"
    run(python, "-c", origin, folder=folder)
    run(python, "-m", "hsface_kernels", folder=folder)
    traced = "torch.compile(hk.group_norms, fullgraph=True, backend='eager')(torch.eye(2))"
    run(python, "-c", f"import torch, hsface_kernels as hk; {traced}", folder=folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=ROUTES, action="append", help="skip the other routes")
    parser.add_argument("--torch", default=CPU_TORCH, help="a requirement for a CPU-only torch")
    parser.add_argument("--index", default=CPU_INDEX, help="where it is, if pip cannot find it")
    parser.add_argument("--beside", type=os.path.abspath, help="a Python with another torch")
    options = parser.parse_args()
    torch = [options.torch]
    known = [sys.executable, "-m", "pip", "install", "--dry-run", "--no-deps", "-I", *torch]
    if subprocess.run(known, capture_output=True).returncode:
        torch += ["--index-url", options.index]
    with tempfile.TemporaryDirectory(prefix="hsface-dist-check-") as name:
        folder = Path(name).resolve()
        run("git", "clone", "--quiet", ROOT, clone := folder / "clone", folder=folder)
        sdist, wheel = build(clone, folder)
        targets = {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}
        for route in options.only or ROUTES:
            print(f"\nFrom the {route}", flush=True)
            install(folder / route, torch, targets[route])
            shutil.rmtree(folder / route)
        if options.beside:
            try_beside(options.beside, wheel, folder / "unpacked")
    print(f"\nThese installations work: {', '.join(options.only or ROUTES)}.")


if __name__ == "__main__":
    main()
