import json
import shutil

import numpy as np
import pytest
from PIL import Image
from spectral.io import envi


def facts(hsface, *arguments):
    code, out, err = hsface("inspect", *arguments, "--json")
    assert (code, err) == (0, "")
    return json.loads(out)


def test_a_set_of_cubes(hsface, cubes):
    for n in range(15):
        (cubes / "p1" / f"notes{n}.doc").touch()
    (cubes / "p2").rename(cubes / "[red]x")
    found = facts(hsface, cubes)
    assert (found["samples"], found["shape"], found["layout"]) == (36, [9, 8, 8], "people")
    assert found["wavelengths"] == list(range(400, 721, 40))
    assert found["classes"]["[red]x"] == 6 and not found["warnings"]
    assert len(found["skipped"]) == 15 and all(entry["reason"] for entry in found["skipped"])
    out = hsface("inspect", cubes)[1]
    assert "36 cubes" in out and "6, with 6 each" in out and "[red]x" in out
    assert out.count("Skipped") == 15


def test_stored_sizes_blanks_and_lone_samples_are_told(hsface, folder):
    (folder / "p4").mkdir()
    Image.new("L", (300, 200)).save(folder / "p4" / "black.png")
    out = hsface("inspect", folder)[1]
    assert "13 photographs" in out and "56 x 46 (12), 200 x 300 (1)" in out
    assert "cannot be tested: p4" in out and "black.png" in out


def test_one_cube_leaves_out_bad_bands_and_ignored_pixels(hsface, tmp_path):
    cube = np.full((4, 5, 3), 7, np.int16)
    cube[0, 0, 0], cube[1, 1, 0], cube[..., 2] = -9999, 9, 30000
    metadata = {"bbl": [1, 1, 0], "data ignore value": -9999}
    envi.save_image(str(tmp_path / "a.hdr"), cube, metadata=metadata)
    found = facts(hsface, tmp_path / "a.hdr", "--wavelengths", "400:600:100")
    assert (found["kind"], found["shape"], found["dtype"]) == ("cube", [3, 4, 5], "int16")
    assert (found["values"], found["bad_bands"], found["not_measured"]) == ([7, 9], [2], 1)
    assert found["wavelengths"] == [400, 500, 600]
    assert "--wavelengths gives them" in hsface("inspect", tmp_path / "a.hdr")[1]


def test_loose_cubes_and_a_table(hsface, cubes, tmp_path):
    found = facts(hsface, cubes / "p1")
    assert (found["samples"], found["classes"]) == (6, {})
    (tmp_path / "a.csv").write_text("label,400,410,420\nann,1,2,5\nann,2,3,5\n")
    out = hsface("inspect", tmp_path / "a.csv")[1]
    assert "2 spectra" in out and "Constant bands, numbered from 0: 2" in out


@pytest.mark.parametrize(
    ("spoil", "path", "message"),
    [
        (shutil.rmtree, ".", "there is no file or folder"),
        (lambda cubes: (cubes / "empty").mkdir(), "empty", "found no"),
        (lambda cubes: (cubes / "p3" / "2.img").write_bytes(b"short"), ".", "2.img"),
        (lambda cubes: (cubes / "p3" / "2.img").write_bytes(b"short"), "p3", "2.img"),
        (lambda cubes: (cubes / "m").write_bytes(b'\xff\0\0\0\0\0\0\0{"a'), "m", "damaged"),
    ],
)
def test_what_cannot_be_read_gets_one_line(hsface, cubes, spoil, path, message):
    spoil(cubes)
    code, out, err = hsface("inspect", cubes / path)
    assert (code, out) == (1, "")
    assert message in err and len(err.splitlines()) == 1


def test_real_files(hsface, data_folder):
    assert facts(hsface, data_folder / "formats" / "L7_ETMs.tif")["bands"] == 6
    yale = facts(hsface, data_folder / "yale_original_names")
    assert (yale["layout"], len(yale["classes"])) == ("yale", 3)
