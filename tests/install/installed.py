"""Checks a new installation from the inside. `check.py` runs it with that environment's Python."""

import ast
import importlib
import pkgutil
import subprocess
import sys
from importlib import resources, util
from pathlib import Path

import torch

import hsface
import hsface_kernels
from hsface_kernels import _cpu

for package in (hsface, hsface_kernels):
    assert Path(package.__file__).is_relative_to(sys.prefix), package.__file__
    assert resources.files(package).joinpath("py.typed").is_file()
assert resources.files("hsface_kernels").joinpath("_cpu.pyi").is_file()
assert resources.files("hsface_kernels.cuda_src").joinpath("cholesky.cu").is_file()
assert resources.files("hsface.report").joinpath("templates/page.html").is_file()

assert torch.version.cuda is None, f"torch {torch.__version__} is a CUDA build"
assert not util.find_spec("triton") and not util.find_spec("cupy")

# What links no part of torch cannot depend on its version.
libraries = subprocess.check_output(["ldd", _cpu.__file__], text=True)
assert "libtorch" not in libraries and "libc10" not in libraries, libraries

# A dependency that is not declared fails here.
for module in pkgutil.walk_packages(hsface.__path__, "hsface."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)

# So does one that is imported only inside a function. Those of the extras may be missing.
imported = set()
for package in (hsface, hsface_kernels):
    for path in Path(package.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
missing = {name for name in imported if not util.find_spec(name)} - {"cupy", "timm", "triton"}
assert not missing, f"not declared: {missing}"
