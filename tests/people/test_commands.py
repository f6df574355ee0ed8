"""`hsface enroll`, `identify` and `remove`."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from spectral import envi

from people.conftest import beside

ANYONE = ("--false-accept-rate", 1)


@pytest.fixture
def photos(tmp_path, faces, monkeypatch):
    """set/p0..p7 with three images each, and probes/0..11.png, of which the last four are new."""
    monkeypatch.chdir(tmp_path)
    places = {f"set/p{n // 6}/{n % 6}.png": n for n in range(48) if n % 6 < 3}
    for place, n in (places | {f"probes/{n}.png": 6 * n + 3 for n in range(12)}).items():
        (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(faces[0][n]).save(place)


def test_enrol_identify_and_remove(hsface, photos, path, tmp_path):
    (tmp_path / "set" / "p0" / "notes.txt").write_text("x")
    code, out, err = hsface("enroll", path, "set")
    assert (code, out.splitlines()[0]) == (0, "Enrolled 24 images of 8 people.")
    assert "notes.txt" in err and "notes.txt" not in out

    code, out, err = hsface("identify", path, "set/p1/0.png", "--false-accept-rate", 0.05)
    assert (code, out.splitlines()[0]) == (0, "set/p1/0.png: known: p1")
    assert re.search(r"candidate 1: p1, residual .*, from set/p1/0.png, set/p1/", out)

    code, out, _ = hsface("remove", path, "p1", "--json")
    assert (code, json.loads(out)["removed"]) == (0, {"p1": 3})
    code, out, _ = hsface("identify", path, "probes/1.png", "--false-accept-rate", 0.05)
    assert (code, out.splitlines()[0]) == (3, "probes/1.png: stranger")
    assert "p1" not in out and "known" not in out

    result = json.loads(hsface("enroll", path, "set", "--json")[1])
    assert (result["added"], len(result["repeated"])) == ({"p1": 3}, 21)
    assert "Passed over 24 images" in hsface("enroll", path, "set")[1]
    assert "is now empty" in hsface("remove", path, *result["people"])[1]


def test_json_gives_a_stranger_no_name(hsface, photos, path):
    hsface("enroll", path, "set")
    options = ("--false-accept-rate", 0.05, "--top", 2, "--json")
    code, out, _ = hsface("identify", path, "probes", *options)
    probes = json.loads(out)["probes"]
    assert code == 3
    assert [(probe["known"], probe["name"]) for probe in probes[8:]] == [(False, None)] * 4
    assert all(probe["name"] in (None, f"p{n}") for n, probe in enumerate(probes))
    assert {len(probe["candidates"]) for probe in probes} == {2}


@pytest.mark.parametrize("data", [["set"], ["set/p0", "--name", "Ann"]])
def test_a_small_gallery_says_which_option_to_pass(hsface, photos, path, data):
    hsface("enroll", path, *data)
    code, out, err = hsface("identify", path, "set/p0/0.png")
    assert (code, out) == (1, "")
    advice = re.search(r"too small.* pass (--false-accept-rate [\d.]+)", err)[1]
    assert hsface("identify", path, "set/p0/0.png", *advice.split())[0] == 0


@pytest.mark.parametrize("name", ["<b>Zoë</b>", "[red]x", "=1+1", ":smile:", "stranger"])
def test_names_stay_plain_text(hsface, photos, path, name):
    assert name in hsface("enroll", path, "set/p0", "--name", name)[1]
    assert f": known: {name}\n" in hsface("identify", path, "probes/0.png", *ANYONE)[1]
    out = hsface("identify", path, "probes/0.png", *ANYONE, "--json")[1]
    assert json.loads(out)["probes"][0]["name"] == name
    assert f"Removed {name} (3 images)" in hsface("remove", path, name)[1]


def test_a_name_cannot_forge_a_line(hsface, photos, path):
    hsface("enroll", path, "set/p0", "--name", "a\nprobes/1.png: known: b\x1b[2J")
    out = hsface("identify", path, "probes/0.png", *ANYONE)[1]
    assert "\x1b" not in out and "\nprobes/1.png" not in out


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("enroll {} probes/0.png", 1, "--name"),
        ("enroll {} set/p0", 1, "--name"),
        ("enroll {} set --name Ann", 1, "seem to show 8 people"),
        ("enroll {} set/p0 --name Ann", 1, "two people"),
        ("enroll {} probes/9.png blank.png --name Ann", 1, "blank.png is blank"),
        ("enroll {} probes/9.png --name=", 2, "empty"),
        ("enroll {} probes/9.png --name Ann --max-side 20", 1, "64, not 20"),
        ("enroll {} set --model nothing", 1, "nothing"),
        ("enroll set {}", 1, "set is not a file"),
        ("enroll probes/0.png probes/1.png --name Ann", 1, "not a gallery"),
        ("identify {} blank.png --false-accept-rate 1", 1, "blank.png is blank"),
        ("identify {} probes --false-accept-rate 5", 2, "at most 1"),
        ("identify {} probes --false-accept-rate 0", 2, "above 0"),
        ("identify {} probes --device tpu", 1, "tpu"),
        ("identify nothing probes", 1, "no gallery"),
        ("remove {} p0 Ann", 1, "nobody named 'Ann'"),
    ],
)
def test_a_mistake_gets_one_message(hsface, photos, path, arguments, code, message):
    Image.new("L", (46, 56)).save("blank.png")
    hsface("enroll", path, "set")
    before = beside(path)
    result = hsface(*(word.format(path) for word in arguments.split()))
    assert result[:2] == (code, "")
    assert message in result[2]
    assert beside(path) == before


def test_envi_cubes_with_a_model(hsface, selectors, cubes, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (values, names, nm), selector = cubes, selectors[25]
    selector.model_.save("model")

    def save(place, cube, wavelengths):
        (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
        header = {"wavelength": list(wavelengths), "wavelength units": "nm"}
        envi.save_image(place, np.moveaxis(cube, 0, -1), metadata=header)

    for n in range(0, len(names), 2):
        save(f"set/{names[n]}/{n}.hdr", values[n], nm)
        save(f"all/{n}.hdr", values[n + 1], nm)
        save(f"k/{n}.hdr", selector.transform(values)[n + 1, ::-1], selector.wavelengths_[::-1])
    save("other.hdr", values[0], nm + 7)
    assert hsface("enroll", path, "set", "--model", "model")[0] == 0
    shutil.rmtree("set")
    monkeypatch.chdir("/")

    def candidates(probes):
        out = hsface("identify", path, tmp_path / probes, *ANYONE, "--json")[1]
        return [probe["candidates"] for probe in json.loads(out)["probes"]]

    assert candidates("all") == candidates("k")
    code, _, err = hsface("identify", path, tmp_path / "other.hdr")
    assert code == 1
    assert "407, 427" in err and f"{selector.wavelengths_[0]:g}, " in err


@pytest.mark.parametrize("command", ["enroll", "identify", "remove"])
def test_help_has_examples(hsface, command):
    code, out, _ = hsface(command, "--help")
    assert code == 0
    assert f"hsface {command} people.gallery" in out
