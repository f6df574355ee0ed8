import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("typer")

QUICK = ("--methods", "kbsrm", "--first")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_on_orl(hsface, orl_folder):
    code, out, _ = hsface("evaluate", orl_folder, *QUICK, "--train", 5)
    assert code == 0
    assert "56 x 46" in out and "Error rate: 5.50%" in out and "11 wrong of 200 probes" in out


def test_the_defaults_write_a_table_and_a_page(hsface, folder, device):
    code, out, _ = hsface("evaluate", folder, "--device", device)
    assert code == 0
    rows, page = rows_of("evaluation.csv"), Path("evaluation.html").read_text()
    expected = [(method, count) for method in ("default", "paper") for count in "123"]
    assert [(row["method"], row["train"]) for row in rows] == expected
    for row in rows:
        shown = f"{100 * float(row['error']):.2f} ± {100 * float(row['spread']):.2f}"
        assert shown in out and shown in page
    parts = ["Error rate:", "Error rates", "Ranking", "Strangers", "Confusions", "Settings"]
    assert re.search(".*".join(parts), page, re.DOTALL) and page.count("<svg") == 4
    assert max(map(float, re.findall(r">([\d.]+)%</text>", page))) == 100


def test_every_method_and_sweep_as_json(hsface, folder):
    sweeps = ["--neighbors", "2,5", "--sigma", "0.5, 1", "--dimensions", 3, "--mu", 0.1]
    code, out, _ = hsface("evaluate", folder, "--methods", "all", "--train", 2, "--json", *sweeps)
    found = json.loads(out)
    assert code == 0 and len(found["scores"]) == len(rows_of(found["csv"])) == 11
    assert {score["mu"] for score in found["scores"]} == {0.1}
    assert [entry["method"] for entry in found["curves"]] == ["default", "paper", "kbsrm"]
    assert found["curves"][0]["cmc"][-1] == pytest.approx(1)


def test_baselines_alone_have_no_curves(hsface, folder):
    assert hsface("evaluate", folder, "--methods", "CRC_RLS", "--splits", 2)[0] == 0
    assert "<svg" not in Path("evaluation.html").read_text()
    assert {row["splits"] for row in rows_of("evaluation.csv")} == {"2"}


def test_mistakes_copies_and_skipped_files_are_listed(hsface, folder):
    shutil.copy(folder / "p1" / "1.png", folder / "p2" / "5.png")
    (folder / "notes.txt").touch()
    code, out, err = hsface("evaluate", folder, *QUICK, "--train", 3)
    assert code == 0
    assert "1 wrong of 4 probes" in out and re.search(r"p2 +p1 +1 of 2 +p2/5.png", out)
    assert "Exact copies of other samples: 1" in out and "notes.txt" in err
    assert "Skipped 1 file" in Path("evaluation.html").read_text()
    assert "Who was taken for whom by KBSRM" in out


def test_samples_of_different_sessions_have_different_names(hsface, folder):
    shutil.copy(folder / "p1" / "1.png", folder / "p2" / "5.png")
    lines = ["path,label"]
    for file in sorted(folder.glob("*/*.png")):
        (place := Path("set", file.parent.name, f"day{file.stem}")).mkdir(parents=True)
        lines += [f"{shutil.copy(file, place / 'face.png')},{file.parent.name}"]
    Path("set.csv").write_text("\n".join(lines))
    found = json.loads(hsface("evaluate", "set.csv", *QUICK, "--train", 3, "--json")[1])
    [pair] = found["curves"][0]["confusions"]
    assert (pair["probe"], pair["resembled"]) == ("p2/day5/face.png", "p1/day1/face.png")


def test_a_baseline_is_not_credited_with_refusing_strangers(hsface, faces):
    np.savez("set.npz", images=faces[0][:, ::4, ::4], labels=faces[1])
    for methods, who in [("kbsrm", "it"), ("srmvs,kbsrm", "KBSRM (N 35, mu 0.01)")]:
        _, out, _ = hsface("evaluate", "set.npz", "--methods", methods, "--first", "--force")
        assert f"strangers, {who} accepted" in out


def test_more_neighbours_than_samples_mean_all_of_them(hsface, faces):
    np.savez("set.npz", images=faces[0][:, ::8, ::8], labels=faces[1])
    options = ["--methods", "kbsrm", "--train", "2,3", "--neighbors", f"72,{10**10}", "--json"]
    wrong = [
        score["wrong"] for score in json.loads(hsface("evaluate", "set.npz", *options)[1])["scores"]
    ]
    assert wrong[:2] == wrong[2:]


def test_faces_are_shown_only_when_asked_and_reports_are_private(hsface, folder):
    shutil.copy(folder / "p1" / "1.png", folder / "p2" / "5.png")
    hsface("evaluate", folder, *QUICK, "--train", 3, "--csv", "plain.csv")
    hsface("evaluate", folder, *QUICK, "--train", 3, "--report", "faces.html", "--faces")
    assert "data:image" not in Path("plain.html").read_text()
    assert Path("faces.html").read_text().count("data:image") == 2
    assert {page.stat().st_mode & 0o777 for page in Path().glob("*.html")} == {0o600}


@pytest.mark.parametrize("name", ["evaluation.csv", "evaluation.html"])
def test_nothing_is_overwritten_unasked(hsface, folder, name):
    Path(name).write_text("mine")
    code, _, err = hsface("evaluate", folder, *QUICK)
    assert code == 1 and "--force" in err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
    assert hsface("evaluate", folder, *QUICK, "--force")[0] == 0
    assert Path(name).read_text() != "mine"


def test_a_manifest_is_kept_whole_and_its_groups_apart(hsface, folder):
    lines = [f"p{p}/{n}.png,p{p},day {n // 3}" for p in (1, 2, 3) for n in (1, 2, 3, 4)]
    (manifest := folder / "set.csv").write_text("\n".join(["path,label,group", *lines]))
    code, _, err = hsface("evaluate", manifest, "--csv", manifest, "--force")
    assert code == 1 and "set.csv" in err and manifest.read_text().startswith("path,")
    scores = json.loads(hsface("evaluate", manifest, *QUICK, "--json")[1])["scores"]
    assert [(score["train"], score["probes"]) for score in scores] == [(1, 6), (2, 6)]


def test_a_band_model_supplies_embeddings(hsface, tmp_path):
    from hsface import BandSelector
    from hsface.io.examples import synthetic_face_cubes

    cubes, names, wavelengths = synthetic_face_cubes(4, 4, seed=0, bands=6)
    cubes = cubes[..., ::4, ::4]
    np.savez(tmp_path / "cubes.npz", images=cubes, labels=names, wavelengths=wavelengths)
    selector = BandSelector(2, wavelengths=wavelengths, n_steps=5).fit(cubes, names)
    selector.model_.save("model")
    _, out, _ = hsface("evaluate", tmp_path / "cubes.npz", *QUICK, "--csv", "a.csv")
    assert "14 x 12 pixels in 6 bands" in out
    code, out, _ = hsface("evaluate", tmp_path / "cubes.npz", *QUICK, "--model", "model")
    assert code == 0 and re.search(r"compared as [\d,]+ values", out)
    assert out.index("trained on 4 of these 4 people") < out.index("Method")


@pytest.mark.parametrize(
    ("name", "shown"),
    [("[red]x", "[red]x"), ("<b>Zoë:smile:", "<b>Zoë:smile:"), ("a\x1b[2J", r"a\x1b[2J")],
)
def test_names_stay_plain_text(hsface, folder, name, shown):
    shutil.copy(folder / "p1" / "1.png", folder / "p2" / "5.png")
    (folder / "p1").rename(folder / name)
    assert shown in hsface("evaluate", folder, *QUICK, "--faces")[1]
    page = Path("evaluation.html").read_text()
    assert shown.replace("<", "&lt;").replace(">", "&gt;") in page and "<b>" not in page
    (folder / name / "9.png").touch()
    assert shown in hsface("evaluate", folder, *QUICK, "--force")[2]


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (shutil.rmtree, [], "people"),
        (lambda folder: (folder / "p1" / "1.png").write_text("x"), [], "p1/1.png"),
        (lambda folder: Image.new("L", (46, 56)).save(folder / "p3/7.png"), [], "7.png is blank"),
        (lambda folder: [shutil.rmtree(folder / p) for p in ("p1", "p2")], [], "needs two"),
        (None, ["--train", 4], "at least 5 samples"),
        (None, ["--device", "gpu"], "device must be"),
        (None, ["--model", "absent"], "absent"),
        (None, ["--csv", "absent/result.csv"], "there is no folder absent"),
    ],
)
def test_a_mistake_gets_one_line(hsface, folder, spoil, options, message):
    if spoil:
        spoil(folder)
    code, out, err = hsface("evaluate", folder, *options)
    assert (code, out) == (1, "") and not list(Path().iterdir())
    assert message in err and len(err.splitlines()) == 1


@pytest.mark.parametrize(
    "options",
    [
        ["--train", 0],
        ["--train", "1-5"],
        ["--mu", "nan"],
        ["--methods", "svm"],
        ["--sigma", 1],
        ["--sigma", "1e200", "--methods", "all"],
        ["--splits", 3, "--first"],
    ],
)
def test_a_misused_option_exits_with_2(hsface, folder, options):
    code, _, err = hsface("evaluate", folder, *options)
    assert code == 2 and options[0].removeprefix("--") in err
