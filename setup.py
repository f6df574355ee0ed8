"""Package layout and the CPU extension; the rest is in pyproject.toml."""

from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import find_namespace_packages, find_packages, setup

# Instruction sets are chosen at run time, so there is no -march. The error bounds need IEEE
# arithmetic, so there is no -ffast-math. cpu.mk repeats these flags for its own builds.
FLAGS = ["-O2", "-fopenmp", "-ffp-contract=fast", "-fno-math-errno", "-Wno-psabi"]

ParallelCompile().install()

setup(
    packages=[
        *find_packages(include=["hsface_kernels*"]),
        *find_namespace_packages("python"),
        "hsface_kernels.cuda_src",
    ],
    package_dir={
        "hsface_kernels": "hsface_kernels",
        "hsface_kernels.cuda_src": "csrc/cuda",
        "hsface": "python/hsface",
    },
    package_data={"": ["py.typed", "*.pyi", "*.cu"], "hsface.report.templates": ["*"]},
    ext_modules=[
        Pybind11Extension(
            "hsface_kernels._cpu",
            sorted(glob("csrc/cpu/*.cpp")),
            depends=sorted(glob("csrc/cpu/*.h")),
            cxx_std=17,
            extra_compile_args=FLAGS,
            extra_link_args=["-fopenmp"],
        )
    ],
)
