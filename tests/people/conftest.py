"""Synthetic people, a small model, and forked writers."""

import os
import traceback

import numpy as np
import pytest
import torch

from drivers.conftest import data_folder, device, faces, hsface  # noqa: F401
from hsface import BandSelector
from hsface.io.examples import synthetic_face_cubes
from hsface.people import FaceGallery


@pytest.fixture
def path(tmp_path):
    """A gallery's place, alone in its folder."""
    (tmp_path / "kept").mkdir()
    return tmp_path / "kept" / "people.gallery"


@pytest.fixture
def gallery(path, faces):  # noqa: F811
    """The first three images of each of the first eight people."""
    images, names = faces
    first = (np.arange(len(names)) % 6 < 3) & (np.arange(len(names)) < 48)
    gallery = FaceGallery(path)
    gallery.enroll(images[first], names[first], sources=np.flatnonzero(first))
    return gallery


@pytest.fixture(scope="session")
def cubes():
    """Four cubes of each of six people: 17 bands, 20 nm apart, of 14 x 12 pixels."""
    values, names, wavelengths = synthetic_face_cubes(6, 4, seed=0, bands=17)
    return np.ascontiguousarray(values[..., ::4, ::4]), names, wavelengths


@pytest.fixture(scope="session")
def selectors(cubes):
    """Fitted to `cubes`, by filter width."""
    values, names, wavelengths = cubes
    settings = {"wavelengths": wavelengths, "n_steps": 5, "progress": False}
    return {
        width: BandSelector(3, filter_width=width, **settings).fit(values, names)
        for width in (None, 25)
    }


def forked(work):
    """Start `work` in a copy of this warm process, and return its id. It exits 1 on an error."""
    if pid := os.fork():
        return pid
    code = 1
    try:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        work()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def beside(path):
    """The bytes of every file in and below the gallery's folder."""
    return {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file()}
