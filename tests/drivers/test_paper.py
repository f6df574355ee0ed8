"""The paper's method, its rivals and its experiments."""

import csv

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from drivers.planted import PLANTED, assert_only_chosen_bands_have_weights, planted
from hsface import DeepSSL
from hsface.bands import training
from hsface.bands.backbones import Backbone
from hsface.io.examples import synthetic_face_cubes
from hsface.paper.experiments import Protocol
from hsface.paper.rivals import RIVALS, ahisd

SMALL = {"backbone": "small", "side": None}


def test_vgg19_trains_on_33_bands_at_full_size(device):
    X = np.random.default_rng(0).random((2, 33, 16, 16))
    model = DeepSSL(epochs=1, device=device).fit(X, [0, 1])
    shapes = [tuple(p.shape) for p in model.network_.parameters() if p.ndim > 1]
    assert len(shapes) == 18 and shapes[0] == (64, 33, 3, 3)
    assert shapes[-2:] == [(4096, 512 * 7 * 7), (2, 4096)]
    assert np.isfinite(model.embed(X[:1])).all()


def test_torchvisions_vgg19_weights_fit_and_are_tiled(tmp_path):
    vgg = pytest.importorskip("torchvision.models.vgg")
    features = vgg.make_layers(vgg.cfgs["E"], batch_norm=True).eval()
    save_file(features.state_dict(prefix="features."), path := tmp_path / "vgg.safetensors")
    ours = Backbone("vgg19", path, tiled=True).build((33, 32, 32), 2).body[0].features.eval()
    image = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(ours(image.repeat(1, 11, 1, 1) / 11), features(image))


@pytest.mark.parametrize("fast", [False, True])
def test_bfloat16_is_for_large_networks_on_hardware_that_has_it(monkeypatch, fast):
    monkeypatch.setattr(training, "has_fast_bfloat16", lambda device: fast)
    seen, module = set(), torch.nn.Sequential(torch.nn.Conv2d(16, 8000, 3))
    module.register_forward_hook(lambda m, _, out: seen.add(out.dtype) if m.training else None)
    DeepSSL(epochs=1, backbone=module, side=None).fit(*planted((3, 3), count=8))
    assert seen == {torch.bfloat16 if fast else torch.float32}


@pytest.mark.parametrize("penalty", ["loss", "prox"])
def test_the_penalty_drops_bands_and_only_the_prox_gives_zeros(device, penalty):
    X, y = planted((2, 2))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    model = DeepSSL(3, strength=1, penalty=penalty, epochs=40, device=device, **SMALL).fit(X, y)
    assert model.get_support(indices=True).tolist() == PLANTED
    assert (model.epoch_norms_[-1] == 0).any() == (penalty == "prox")
    assert_only_chosen_bands_have_weights(model, 3)


def test_the_baseline_keeps_every_band_and_a_huge_lambda_is_named():
    X, y = planted((2, 2), count=64)
    assert DeepSSL(strength=0, epochs=1, **SMALL).fit(X, y).get_support().all()
    with pytest.raises(ValueError, match="removed every band"):
        DeepSSL(strength=1e12, penalty="prox", epochs=1, **SMALL).fit(X, y)


@pytest.fixture(scope="module")
def protocol():
    cubes, names, nm = synthetic_face_cubes(10, 4, seed=0, bands=6)
    return Protocol(DeepSSL(wavelengths=nm, **SMALL), cubes, names, enrolled=2, seed=0)


def test_every_rival_beats_chance_by_far(protocol):
    assert (len(protocol.gallery), len(protocol.probes)) == (20, 20)
    shares = {result.name: result.accuracy().share for result in protocol.rivals()}
    assert shares.keys() == RIVALS.keys() and min(shares.values()) >= 0.5, shares


def test_ahisd_is_the_distance_between_hulls():
    def line(*ends):
        return torch.tensor(ends, dtype=torch.float64).view(1, 2, 2, 2)

    gallery = torch.cat([line([1, 0, 0, 0], [0, 1, 0, 0]), line([0, 0, 1, 0], [0, 0, 0, 1])])
    costs = ahisd(gallery, torch.arange(2), line([1, 0, 0, 0], [0, 0, 0, -1]))
    # The second is the least a^2 + b^2 + (a + b - 2)^2.
    torch.testing.assert_close(costs, torch.tensor([[0, 4 / 3]], dtype=torch.float64))


def test_cross_validation_does_not_credit_a_lambda_on_the_probes_that_chose_it(
    protocol, monkeypatch
):
    def trained(strength):
        return protocol.wavelengths, 2 - (protocol.truth == strength)

    monkeypatch.setattr(protocol, "_train", trained)
    results, best, validated = protocol.lambdas(range(10))
    assert [result.accuracy().right for result in results] == [2] * 10
    assert best == 9 and validated.right == 0


@pytest.mark.parametrize(
    ("experiment", "shown", "rows"),
    [
        ("lambdas", "Cross-validated", 5 * 4),
        ("epochs", "Least band norm", 2),
        ("bands", "band 2", 3 * 4),
        ("ssl", "Deep-Baseline", 2 * 4),
        ("rivals", "AHISD", 6 * 4),
    ],
)
def test_the_commands(hsface, tmp_path, experiment, shown, rows):
    cubes, names, nm = synthetic_face_cubes(4, 2, seed=0, bands=3)
    np.savez(tmp_path / "set.npz", images=cubes, labels=names, wavelengths=nm)
    command = ["paper", experiment, tmp_path / "set.npz", "--out", tmp_path / "out.csv"]
    code, out, err = hsface(*command, "--backbone", "small", "--side", 8, "--epochs", 2)
    assert code == 0 and shown in out, err
    written = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert len(written) == rows
    assert all(row["right"] == row["probes"] for row in written if row.get("rank") == "4")
    code, _, err = hsface(*command)
    assert code == 1 and "new file" in err


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones(3)}, "needs the arrays images and labels"),
        ({"images": np.ones((4, 3, 2, 2)), "labels": [1, 2]}, r"labels \(n,\)"),
        ({"images": np.ones((2, 5, 5, 3)), "labels": [1, 2], "wavelengths": [1, 2, 3]}, "last"),
        ({"images": np.ones((2, 3, 2, 2)), "labels": [1, None]}, "not numbers or text"),
    ],
)
def test_a_bad_archive_is_named(tmp_path, arrays, message):
    from hsface import load_dataset

    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load_dataset(tmp_path / "set.npz")


def test_a_sweep_survives_a_lambda_that_removes_everything_and_resumes(tmp_path, monkeypatch):
    cubes, names, _ = synthetic_face_cubes(4, 2, seed=0, bands=3)
    model = DeepSSL(penalty="prox", epochs=1, checkpoint=tmp_path, **SMALL)
    protocol, fit, calls = Protocol(model, cubes, names, enrolled=1, seed=0), DeepSSL.fit, []

    def interrupted_once(self, *data):
        calls.append(self.strength)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return fit(self, *data)

    monkeypatch.setattr(DeepSSL, "fit", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        protocol.lambdas([1e12, 0.1])
    protocol.model.set_params(progress=lambda done, total: None)
    (empty, _), best, _ = protocol.lambdas([1e12, 0.1])
    assert calls == [1e12, 0.1, 0.1] and best == 0.1
    assert empty.accuracy().right == 0 and not len(empty.wavelengths)
