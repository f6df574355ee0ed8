"""Backbones, pruning, the saved model and checkpoints."""

import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import hsface_kernels as hk
from drivers.planted import PLANTED, assert_only_chosen_bands_have_weights, patterned, planted
from hsface import KSRVS, BandModel, BandSelector
from hsface.bands import prune
from hsface.bands.backbones import Backbone
from hsface.bands.first_layer import first_layer


def own_module():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Dropout(0.2), nn.AdaptiveAvgPool2d(1))


@pytest.fixture(scope="module", params=[(), (6, 6)], ids=["spectra", "cubes"])
def task(request):
    X, y = planted(request.param)
    settings = {"wavelengths": 400 + 10 * np.arange(16), "filter_width": 1, "n_steps": 100}
    return BandSelector(3, **settings).fit(X[y < 7], y[y < 7]), X, y


def test_pruning_gives_a_plain_module_with_the_same_outputs(task):
    selector, X, _ = task
    pruned, inputs = prune(selector.network_), selector.standardiser_(X)
    assert first_layer(pruned).weight.shape[1] == 3
    assert all(type(layer).__module__.startswith("torch.nn") for layer in pruned.modules())
    torch.testing.assert_close(pruned(inputs[:, PLANTED]), selector.network_(inputs))


def test_a_saved_model_embeds_alike_and_enrols_somebody_new(task, tmp_path):
    selector, X, y = task
    selector.model_.save(tmp_path / "model")
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == 0o600
    model = BandModel.open(tmp_path / "model")
    assert (model.wavelengths.tolist(), model.filter_width) == ([420, 470, 510], 1)
    vectors = model.embed(selector.transform(X))
    np.testing.assert_array_equal(vectors, selector.embed(X))
    answers = KSRVS().fit(vectors[:200], y[:200]).predict(vectors[200:])
    assert np.mean(answers[y[200:] == 7] == 7) > 0.9
    with pytest.raises(ValueError, match=r"takes the bands at \[420.0, 470.0, 510.0\]"):
        model.embed(X)


def test_a_file_that_is_not_a_whole_model_is_refused(task, tmp_path):
    path = tmp_path / "model"
    task[0].model_.save(path)
    tensors, metadata = hk.FileFormat("model", "1").read(path)
    for kind, kept, message in [
        (("model", "2"), tensors, "version 2"),
        (("gallery", "1"), tensors, "not a model file"),
        (("model", "1"), dict(list(tensors.items())[1:]), "damaged"),
    ]:
        hk.FileFormat(*kind).write(tmp_path / "other", kept, **metadata)
        with pytest.raises(ValueError, match=message):
            BandModel.open(tmp_path / "other")


def test_a_changed_bit_in_the_settings_or_the_weights_is_noticed(task, tmp_path):
    path = tmp_path / "model"
    task[0].model_.save(path)
    whole = path.read_bytes()
    for place in (whole.index(b"420.0"), len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            BandModel.open(path)


@pytest.mark.parametrize("labels", [[1, 2**63, 2**63 + 1], [np.int64(1), "1", "é"]])
def test_labels_stay_apart_in_a_fit_and_in_its_file(labels, tmp_path):
    X, y = planted(count=60)
    BandSelector(1, n_steps=1).fit(X, [labels[code % 3] for code in y]).model_.save(tmp_path / "m")
    assert set(BandModel.open(tmp_path / "m").classes) == set(labels)


def test_a_users_module_is_left_alone_and_needed_again_to_open(device, tmp_path):
    X, y, module = *planted((6, 6)), own_module()
    selector = BandSelector(3, shortlist=5, backbone=module, n_steps=10, device=device).fit(X, y)
    assert_only_chosen_bands_have_weights(selector, 3)
    torch.testing.assert_close(module.state_dict(), own_module().state_dict())
    selector.model_.save(tmp_path / "model")
    with pytest.raises(ValueError, match="your own module"):
        BandModel.open(tmp_path / "model")
    model = BandModel.open(tmp_path / "model", own_module())
    np.testing.assert_array_equal(model.embed(X[:, PLANTED]), selector.embed(X))


@pytest.mark.parametrize("name", ["start.safetensors", "start.pt"])
def test_a_weights_file_is_spread_over_the_bands(tmp_path, name):
    state, path = {"0.weight": torch.randn(8, 3, 3, 3), "0.bias": torch.ones(8)}, tmp_path / name
    (torch.save if name.endswith("pt") else save_file)(state, path)
    alike, tiled = (
        first_layer(Backbone(own_module(), path, tiled=tiled).build((7, 6, 6), 2))
        for tiled in (False, True)
    )
    torch.testing.assert_close(alike.weight[:, 6] * 7, state["0.weight"].sum(dim=1))
    torch.testing.assert_close(tiled.weight, state["0.weight"][:, [0, 1, 2, 0, 1, 2, 0]])
    assert (alike.bias == 1).all()
    with pytest.raises(ValueError, match="has no tensor"):
        Backbone("small", path).build((7, 6, 6), 2)
    path.write_text("not weights")
    with pytest.raises(ValueError, match="not a safetensors file"):
        Backbone(own_module(), path).build((7, 6, 6), 2)


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ("resnet", "backbone must be"),
        ("vgg19", "at least 32"),
        (nn.Flatten(), "no Linear or Conv2d"),
        (nn.Sequential(nn.BatchNorm2d(16), nn.Conv2d(16, 4, 1)), "only one that meets the bands"),
    ],
)
def test_an_unusable_backbone_is_named(backbone, message):
    with pytest.raises(ValueError, match=message):
        BandSelector(3, backbone=backbone).fit(*planted((6, 6), count=40))


def test_a_pretrained_timm_model(tmp_path):
    timm = pytest.importorskip("timm")
    try:
        reference = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    except OSError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    grey, name = torch.randn(2, 1, 32, 32), "timm/resnet18.a1_in1k"
    body = Backbone(name).build((16, 32, 32), 8).body.eval()
    expected = reference(grey.expand(-1, 3, -1, -1))
    torch.testing.assert_close(body(grey.expand(-1, 16, -1, -1)), expected, rtol=1e-3, atol=1e-3)
    X, y = planted((8, 8), count=64)
    selector = BandSelector(3, shortlist=8, backbone=name, side=32, n_steps=3).fit(X, y)
    assert_only_chosen_bands_have_weights(selector, 3)
    selector.model_.save(tmp_path / "model")
    reopened = BandModel.open(tmp_path / "model").embed(selector.transform(X))
    np.testing.assert_allclose(reopened, selector.embed(X), atol=1e-5)


KILLED_FIT = """
import os, signal, sys, torch
from drivers.test_band_model import resumable
from hsface.bands import checkpoint, training
checkpoint.SECONDS_BETWEEN_SAVES, step, count = 0, training.Trainer.step, iter(range(1000))
def dying(*args, **options):
    if next(count) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    step(*args, **options)
training.Trainer.step = dying
torch.set_num_threads(int(sys.argv[3]))
resumable(sys.argv[1])
"""


def resumable(folder, seed=0):
    settings = {"shortlist": 6, "backbone": own_module(), "n_steps": 20, "random_state": seed}
    return BandSelector(3, checkpoint=folder, **settings).fit(*planted((6, 6), count=100))


def test_a_killed_fit_resumes_to_the_same_bits(tmp_path, monkeypatch):
    from hsface.bands.training import Trainer

    step, steps = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda *a, **o: (steps.append(a[1]), step(*a, **o)))
    whole, env = resumable(None), {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    # The first kill falls within the descent, and the second leaves five steps of the refit.
    for count in (7, len(steps) - 7 - 5):
        command = [sys.executable, "-c", KILLED_FIT, tmp_path, count, torch.get_num_threads()]
        done = subprocess.run(list(map(str, command)), env=env)
        assert done.returncode == -signal.SIGKILL
    resumable(tmp_path, seed=1)
    steps.clear()
    resumed = resumable(tmp_path)
    assert steps == [15, 16, 17, 18, 19]
    np.testing.assert_array_equal(resumed.descent_.norms, whole.descent_.norms)
    torch.testing.assert_close(
        resumed.network_.state_dict(), whole.network_.state_dict(), rtol=0, atol=0
    )
    assert not list(tmp_path.iterdir())


def test_progress_shows_on_a_terminal_alone(monkeypatch, capsys):
    selector = BandSelector(2, n_steps=2)
    selector.fit(*planted())
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    selector.fit(*planted())
    assert "Training on 2 bands" in capsys.readouterr().err


def test_new_people_are_told_apart_by_their_patterns(tmp_path):
    BandSelector(1, n_steps=100).fit(*patterned(20, 4)).model_.save(tmp_path / "model")
    X, y = patterned(20, 4, seed=1)
    vectors = BandModel.open(tmp_path / "model").embed(X[:, [3]])
    assert KSRVS().fit(vectors[::2], y[::2]).score(vectors[1::2], y[1::2]) > 0.9
