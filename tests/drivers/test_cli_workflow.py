"""The README's path from a camera's files to a gallery that a k-band camera can use."""

import json
import shlex
from pathlib import Path

from hsface import read_cube


def test_from_envi_cubes_to_a_k_band_camera(hsface, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, expected=0):
        code, out, err = hsface(*shlex.split(line), "--json")
        assert code == expected, err
        return json.loads(out)

    def names(folder, expected=0):
        probes = run(f"identify people.gallery {folder}", expected)["probes"]
        return [probe["name"] if probe["known"] else None for probe in probes]

    people = ["synthetic-1", "synthetic-2", "synthetic-3"]
    run("demo --write demo")
    found = run("inspect demo/people")
    assert (found["samples"], found["bands"], len(found["classes"])) == (144, 33, 24)

    chosen = run("select demo/people --bands 5 --steps 30 --resamples 1")
    assert chosen["beats_chance"] and Path("bands-5.html").exists()
    assert run("inspect bands-5.safetensors")["wavelengths"] == chosen["wavelengths"]

    run("enroll people.gallery demo/people --model bands-5.safetensors")
    assert run("inspect people.gallery")["people"] == found["classes"]
    for saved in ("bands-5.safetensors", "people.gallery"):
        assert f"{chosen['wavelengths'][-1]:g} nm" in hsface("inspect", saved)[1]
    assert names("demo/probes") == people
    assert names("demo/stranger", expected=3) == [None]

    run("remove people.gallery synthetic-2")
    assert b"synthetic-2\\" not in Path("people.gallery").read_bytes()
    run("demo --write camera --model bands-5.safetensors")
    assert read_cube("camera/probes/synthetic-1.hdr").wavelengths.tolist() == chosen["wavelengths"]
    assert names("camera/probes", expected=3) == [people[0], None, people[2]]
