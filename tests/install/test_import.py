"""Someone who wants only the ops pays for nothing else."""

import subprocess
import sys

ADDED = """
import sys, numpy, torch
before = set(sys.modules)
import hsface_kernels
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""


def test_the_ops_import_only_numpy_torch_and_the_standard_library():
    added = subprocess.check_output([sys.executable, "-c", ADDED], text=True).split()
    assert set(added) - sys.stdlib_module_names - {"numpy", "torch"} == {"hsface_kernels"}
