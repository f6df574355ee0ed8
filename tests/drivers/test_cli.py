"""What all commands share: help, errors, text and output files."""

import csv
import errno
import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch

typer = pytest.importorskip("typer")

from hsface.cli import outputs, terminal  # noqa: E402
from hsface.cli.app import app  # noqa: E402

COMMANDS = typer.main.get_command(app).commands
HEAVY = {"torch", "numpy", "sklearn", "scipy", "matplotlib", "jinja2", "PIL", "hsface_kernels"}


def python(code, *arguments, env=(), **options):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **dict(env)}
    env.pop("PYTHONUNBUFFERED", None)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([sys.executable, "-c", code, *arguments], text=True, env=env, **options)


def imported_by(*commands):
    code = (
        "import json, sys; from hsface.cli.app import app\n"
        "for arguments in json.loads(sys.argv[1]): app(arguments, standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = python(code, json.dumps(commands, default=str))
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_help_needs_no_heavy_import():
    helps = [[name, "--help"] for name in COMMANDS]
    assert not HEAVY & imported_by(["--help"], ["--version"], *helps)


def test_inspecting_data_needs_no_torch(cubes, folder):
    paths = (cubes, cubes / "p1" / "1.hdr", folder)
    assert not {"torch", "sklearn"} & imported_by(*(["inspect", path] for path in paths))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse(hsface, name):
    code, out, _ = hsface(name, "--help")
    examples = re.findall(rf"^ *hsface {name}\b(.*)", out, re.MULTILINE)
    assert code == 0 and examples
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(example))


def test_help_names_every_layout(hsface):
    from hsface.io import LAYOUTS

    assert set(LAYOUTS) <= set(re.findall(r"\w+", hsface("inspect", "--help")[1]))


def test_version(hsface):
    from hsface_kernels import __version__

    assert hsface("--version") == (0, f"hsface {__version__}\n", "")


def test_demo(hsface):
    pytest.importorskip("tensorly")
    code, out, _ = hsface("demo")
    assert code == 0
    for name in ("Chosen", "Evenly spaced"):
        assert re.search(rf"{name}( +\d+){{5}} +\d+\.\d%", out)
    assert "Synthetic data" in out
    assert float(re.search(r"Named correctly: ([\d.]+)%", out)[1]) > 50


def test_demo_writes_into_no_folder_that_is_in_use(hsface, folder):
    before = sorted(folder.rglob("*"))
    code, _, err = hsface("demo", "--write", folder)
    assert code == 1 and "new or empty folder" in err
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("fail", "code", "message"),
    [
        (MemoryError(), 1, "out of memory"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), 1, "out of memory"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate"), 1, "out of memory"),
        (KeyboardInterrupt(), 130, "Interrupted"),
        (
            PermissionError(errno.EACCES, "Permission denied", "a.hdr"),
            1,
            "a.hdr: Permission denied",
        ),
        (ValueError("give the label_map option"), 1, "give --label-map"),
    ],
)
def test_a_failure_gets_one_line(hsface, cubes, monkeypatch, fail, code, message):
    def load(*_, **__):
        raise fail() if callable(fail) else fail

    monkeypatch.setattr("hsface.io.load_dataset", load)
    found, out, err = hsface("select", cubes)
    assert (found, out) == (code, "")
    assert message in err and len(err.splitlines()) == 1
    assert list(cubes.parent.iterdir()) == [cubes]


MAIN = "from hsface.cli import main; main()"


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_is_silent_and_a_full_disk_is_named(folder, options):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        done = python(MAIN, "inspect", folder, *options, stdout=pipe)
    assert (done.returncode, done.stderr) == (1, "")
    if os.path.exists("/dev/full"):
        with open("/dev/full", "w") as full:
            done = python(MAIN, "inspect", folder, *options, stdout=full)
        assert done.returncode == 1
        assert "No space" in done.stderr and len(done.stderr.splitlines()) == 1


def test_a_name_outside_the_encoding_is_escaped(folder):
    (folder / "p1").rename(folder / "Zoë")
    done = python(MAIN, "inspect", folder, env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and r"Zo\xeb" in done.stdout


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("[red]x", "[red]x"),
        ("<b>Zoë:smile:", "<b>Zoë:smile:"),
        ("a\x1b[2J\n", r"a\x1b[2J\n"),
        ("a\u202eb\udcff", r"a\u202eb\udcff"),
    ],
)
def test_names_stay_plain_text(capsys, name, shown):
    terminal.say(name)
    terminal.table([name], [[name]])
    terminal.warn(name)
    out, err = capsys.readouterr()
    assert out.count(shown) == 3 and shown in err


def test_json_is_strict(capsys):
    terminal.emit_json({np.str_("a"): np.array([np.nan, 1]), 2: (np.float32("inf"), np.int8(3))})
    assert json.loads(capsys.readouterr().out) == {"a": [None, 1], "2": [None, 3]}


def test_progress_shows_on_a_terminal_alone(monkeypatch, capsys):
    for terminal_or_not in (False, True):
        console = terminal.Console(stderr=True, force_terminal=terminal_or_not)
        monkeypatch.setattr(terminal, "err", console)
        monkeypatch.setattr(console, "is_interactive", terminal_or_not)
        with terminal.progress("Reading") as advance:
            advance(1, 2)
        out, err = capsys.readouterr()
        assert not out and ("Reading" in err) == terminal_or_not


def test_no_text_in_a_csv_file_is_a_formula(tmp_path):
    cells = ["=1+1", " @x", "-x", "+x", "a;=1", "Zoë", -1.5, None]
    outputs.write_csv(tmp_path / "a.csv", [cells], force=False)
    text = (tmp_path / "a.csv").read_text("utf-8-sig")
    assert next(csv.reader([text])) == ["'=1+1", "' @x", "'-x", "'+x", "a;=1", "Zoë", "-1.5", ""]
    assert '"a;=1"' in text


def test_a_file_is_replaced_only_when_asked_and_only_whole(tmp_path):
    path = tmp_path / "a.txt"
    with pytest.raises(FileExistsError), outputs.draft_of(path, force=False) as draft:
        draft.write_text("ours")
        path.write_text("another run's")
    with pytest.raises(KeyboardInterrupt), outputs.draft_of(path, force=True) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "another run's" and list(tmp_path.iterdir()) == [path]
    (link := tmp_path / "link").symlink_to(path)
    outputs.write_report(link, "new", force=True)
    assert path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600


def test_an_output_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [(".", "a folder"), ("pipe", "not an ordinary"), ("a/b", "no folder")]:
        with pytest.raises((ValueError, OSError), match=message):
            outputs.check_outputs(tmp_path / name, force=True)

    def refuse(**_):  # permissions do not bind root
        raise PermissionError(errno.EACCES, "Permission denied", "draft")

    monkeypatch.setattr(outputs.tempfile, "TemporaryFile", refuse)
    with pytest.raises(OSError, match=r"cannot write .*a\.csv: Permission denied"):
        outputs.check_outputs(tmp_path / "a.csv", force=False)
