import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from spectral.io import envi

from drivers.planted import PLANTED, planted
from hsface import BandModel
from hsface.cli.holdout import plan_holdout
from hsface.io import Dataset

QUICK = ("--steps", 20, "--resamples", 0)
NM = np.arange(400, 560, 10)


@pytest.fixture(autouse=True)
def _no_charts(monkeypatch, tmp_path):
    """They take most of a small run's time, and test_report.py draws them."""
    monkeypatch.setattr("hsface.report.selection.chart", lambda *_: "")
    monkeypatch.chdir(tmp_path)


def selected(hsface, *arguments):
    code, out, err = hsface("select", *arguments, *QUICK, "--json", "--force")
    assert code == 0, err
    return json.loads(out)


def spectra(X, y, **more):
    np.savez("set.npz", images=X, labels=y, wavelengths=NM, **more)
    return "set.npz"


def test_the_planted_bands_are_found_tested_and_saved(hsface, device):
    found = selected(hsface, spectra(*planted()), "--bands", 3, "--device", device)
    assert (found["bands"], found["wavelengths"]) == (PLANTED, NM[PLANTED].tolist())
    assert found["beats_chance"] and "clearly more" in found["verdict"]
    assert list(found["chosen"]) == list(found["even"]) == ["1", "2", "3"]
    assert found["accuracy"]["low"] > found["even"]["3"]["accuracy"]["high"]
    assert BandModel.open(found["model"]).wavelengths.tolist() == found["wavelengths"]
    assert found["verdict"] in Path(found["report"]).read_text()
    assert selected(hsface, "set.npz", "--bands", 3, "--device", device) == found


def test_noise_is_called_no_better_than_chance(hsface, rng):
    labels = np.repeat(["common", "rare"], [81, 9])
    code, out, _ = hsface("select", spectra(rng.random((90, 16)), labels), "-k", 2, *QUICK)
    assert code == 0 and "no better than chance" in out and "90.0% (27 of 30)" in out
    assert "no better than chance" in Path("bands-2.html").read_text()


def test_the_camera_options_bind(hsface):
    rules = ["--range", "410-540", "--exclude", "420,500-520", "--require", "450nm"]
    rules += ["--min-spacing", 30, "--filter-width", 5]
    found = selected(hsface, spectra(*planted()), "-k", 3, *rules)
    nm = found["wavelengths"]
    assert 450 in nm and min(np.diff(nm)) >= 30 and not {400, 420, 500, 510, 520, 550} & set(nm)
    assert BandModel.open(found["model"]).filter_width == 5


def test_a_scene_is_split_by_blocks_and_its_bad_band_is_never_used(hsface, rng):
    classes = np.broadcast_to(1 + np.arange(30) // 4 % 2, (30, 30))
    scene = rng.normal(size=(30, 30, 4)).astype(np.float32)
    scene[..., 1] += 100 * classes
    scene[..., 3] += 3 * classes
    envi.save_image("scene.hdr", scene, metadata={"bbl": [1, 0, 1, 1]})
    np.save("classes.npy", classes)
    found = selected(hsface, "scene.hdr", "--label-map", "classes.npy", "-k", 1, "--block", 10)
    assert (found["bands"], found["wavelengths"]) == ([3], None)
    assert found["all_bands"]["bands"] == [0, 2, 3]
    assert "blocks of 10 x 10" in found["method"] and found["accuracy"]["total"] == 4 * 6 * 6


@pytest.mark.parametrize("patch", [1, 3, 5])
def test_no_tested_patch_touches_a_training_one(rng, patch):
    positions = np.argwhere(rng.random((50, 40)) < 0.5)
    images = np.zeros((len(positions), 2, patch, patch))
    plan = plan_holdout(Dataset(images, np.zeros(len(images)), positions=positions), None)
    used = positions[plan.rows]
    assert np.abs(used[plan.test, None] - used[~plan.test]).max(axis=2).min() >= patch


@pytest.mark.parametrize("sessions", [2, 3])
def test_a_manifests_groups_stay_whole(hsface, rng, sessions):
    """A session's shots are copies, and tell nothing of other sessions: a leak would score 100%."""
    lines = ["path,label,group"]
    for person, session in np.ndindex(8, sessions):
        cube = rng.normal(size=(4, 1, 1)) + np.zeros((4, 6, 6))
        for shot in range(3):
            np.save(name := f"{person}-{session}-{shot}.npy", rng.normal(cube, 0.01))
            lines.append(f"{name},p{person},day{session}")
    Path("set.csv").write_text("\n".join(lines))
    found = selected(hsface, "set.csv", "-k", 1, "--wavelengths", "400:700:100")
    assert found["accuracy"]["total"] == 24 and found["accuracy"]["right"] <= 12
    assert not found["beats_chance"]


@pytest.mark.parametrize("groups", [None, 2, 3])
def test_exact_copies_are_not_tested(hsface, rng, groups):
    """Noise, saved six times over: only the copies could be named right."""
    X, y = rng.random((60, 16)).repeat(6, axis=0), np.arange(360) // 60
    more = {"groups": rng.integers(groups, size=360)} if groups else {}
    found = selected(hsface, spectra(X, y, **more), "-k", 4)
    assert "copies were left out: 300" in found["method"] and not found["beats_chance"]


def test_the_verdict_says_when_more_bands_would_help(hsface):
    assert "more may help" in selected(hsface, spectra(*planted()), "-k", 1)["verdict"]


def test_a_large_k_tests_only_some_sizes(hsface):
    found = selected(hsface, spectra(*planted(count=60)), "-k", 12, "--require", "400,410")
    assert list(found["chosen"]) == ["2", "3", "4", "6", "8", "12"]


@pytest.mark.parametrize("name", ["bands-5.safetensors", "bands-5.html"])
def test_an_earlier_result_is_refused_before_any_reading(hsface, name):
    Path(name).write_text("earlier")
    code, _, err = hsface("select", "missing")
    assert code == 1 and name in err and "--force" in err
    assert Path(name).read_text() == "earlier"


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["-k", 10], 1, "only 9 bands"),
        (["--range", "400-450"], 1, "--bands is 5, but --range and --exclude leave 2"),
        (["--require", 900], 1, "--require names 900"),
        (["--block", 9], 1, "no scene"),
        (["--device", "gpu"], 1, "device must be"),
        (["--model", "a.html"], 1, "two outputs"),
        (["--white", "w", "--model", "w", "--force"], 1, "is an input"),
        (["--range", 450], 2, "one range"),
        (["--exclude", "blue"], 2, "no wavelength"),
        (["--require", "400-500"], 2, "single wavelengths"),
    ],
)
def test_a_wrong_option_is_named(hsface, cubes, options, code, message):
    found, out, err = hsface("select", cubes, *options)
    assert (found, out) == (code, "") and message in err
    assert list(Path().iterdir()) == [Path("cubes")]


def test_data_that_cannot_choose_bands(hsface, cubes, folder):
    assert "these are photographs" in hsface("select", folder)[2]
    for path in cubes.glob("*/[2-6].*"):
        path.unlink()
    assert "just one sample" in hsface("select", cubes)[2]
    for person in range(2, 7):
        shutil.rmtree(cubes / f"p{person}")
    assert "two classes" in hsface("select", cubes)[2]
