"""Devices, real data and folders of photographs for the drivers' tests."""

import os
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from hsface.io.examples import synthetic_face_cubes, synthetic_faces

_CUDA = [pytest.param("cuda", marks=pytest.mark.cuda)] if torch.cuda.is_available() else []


@pytest.fixture(params=["cpu", *_CUDA])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    if not os.environ.get("HSFACE_DATA"):
        pytest.skip("HSFACE_DATA is not set")
    return Path(os.environ["HSFACE_DATA"])


@pytest.fixture(scope="session")
def orl_folder(data_folder):
    return data_folder / "orl"


@pytest.fixture
def hsface(monkeypatch, capsys):
    """Run the command, and return its exit code, output and error output."""
    main = pytest.importorskip("hsface.cli").main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hsface", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def faces():
    """Six synthetic images of each of 12 people, and their names."""
    return synthetic_faces(12, 6, seed=0)


@pytest.fixture
def folder(tmp_path):
    """p1..p3, each with the synthetic photographs 1.png..4.png."""
    images, _ = synthetic_faces(3, 4, seed=0)
    for n, image in enumerate(images):
        person = tmp_path / "people" / f"p{n // 4 + 1}"
        person.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(person / f"{n % 4 + 1}.png")
    return tmp_path / "people"


@pytest.fixture
def cubes(tmp_path, monkeypatch):
    """p1..p6, each with the small synthetic ENVI cubes 1.hdr..6.hdr. Outputs land beside them."""
    from hsface.cli.samples import write_envi

    images, _, wavelengths = synthetic_face_cubes(6, 6, seed=0, bands=9)
    for n, cube in enumerate(images[..., ::7, ::6]):
        write_envi(tmp_path / "cubes" / f"p{n // 6 + 1}" / f"{n % 6 + 1}.hdr", cube, wavelengths)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cubes"
