"""Band selection on 2 and 3 real processes."""

import os
import re
import signal
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

from drivers.planted import PLANTED, planted
from hsface import BandModel, BandSelector, DeepSSL, study_bands
from hsface.bands import checkpoint, judge, training
from hsface.bands.backbones import Backbone
from hsface.bands.run import Run
from hsface.bands.team import Team
from hsface.bands.training import Recipe, Trainer
from scale.ranks import LOOPBACK, PATIENCE, on_ranks


def assert_identical(results):
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


def steps(distributed):
    """Batches of 7 are uneven between 2 or 3 ranks, and one of 2 leaves a rank without a sample."""
    run, found = Run(0, torch.device("cpu"), team=Team(distributed)), []
    for size, count, penalty in [((), 21, "prox"), ((10, 11), 21, "loss"), ((6, 5), 2, "prox")]:
        run.reseed()
        inputs, codes = torch.randn(count, 4, *size), torch.arange(count) % 3
        # Adam's usual eps would blow the rounding of a zero gradient up to a whole step.
        recipe = Recipe(eps=0.1, batch=7, centre_weight=0.1, penalty=penalty)
        trainer = Trainer(Backbone().build((4, *size), 3), inputs, codes, recipe, run)
        # Normalising two samples is chaotic: any rounding grows tenfold or more with each step.
        for step in trainer.steps(5 if count > 2 else 1, ""):
            with warnings.catch_warnings(action="error"):
                trainer.step(step, 0.1)
        found.append((trainer.network.state_dict(), trainer.centres))
    return found


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_take_the_steps_of_one_process(ranks):
    found = on_ranks(ranks, steps, True)
    assert_identical(found)
    torch.testing.assert_close(found[0], steps(False), rtol=1e-4, atol=1e-5)


def exchanges():
    run, count = Run(0, torch.device("cpu"), team=Team(True)), []
    task = BandSelector(3)._source(*planted(count=100)).task(run)
    trainer = task.trainer(np.arange(16), Recipe(), run)
    for step in trainer.steps(4, ""):
        trainer.step(step, 0.1)
        count.append(dist.group.WORLD._get_sequence_number_for_group())
    return count[-1] - count[-2]


def test_a_step_exchanges_twice_for_each_normalisation_and_twice_more():
    assert on_ranks(2, exchanges) == [2 * 2 + 2] * 2


def selection(distributed):
    X, y = planted(count=199)
    settings = {"shortlist": 6, "n_steps": 20, "distributed": distributed}
    with (
        mock.patch.object(judge, "_score", wraps=judge._score) as scored,
        mock.patch.object(
            nn.functional, "cross_entropy", wraps=nn.functional.cross_entropy
        ) as loss,
    ):
        selector = BandSelector(3, **settings).fit(X, y)
    work = scored.call_count, len(loss.call_args.args[0])
    rest = selector.network_.state_dict(), selector.descent_.norms, selector.embed(X)
    return selector.sets_[3].tolist(), rest, work


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_divide_the_work_and_end_with_the_same_weights_and_bands(ranks):
    bands, rest, work = zip(*on_ranks(ranks, selection, True), strict=True)
    alone, _, (scored, batch) = selection(False)
    assert alone == PLANTED and bands == (PLANTED,) * ranks
    assert_identical(rest)
    scores, shares = np.array(work).T
    assert shares.sum() == batch and np.ptp(shares) <= 1
    assert scores.max() < 1.25 * scored / ranks


def studied(distributed):
    selector = BandSelector(3, n_steps=2, distributed=distributed)
    study = study_bands(selector, *planted(), sizes=[3], resamples=1)
    return study.chosen[3].bands, study.chosen[3].hits, study.frequency


def test_a_study_matches_one_process():
    assert_identical([studied(False), *on_ranks(2, studied, True)])


def paper(distributed):
    X, y = planted((2, 2), count=100)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    settings = {"backbone": "small", "side": None, "distributed": distributed}
    model = DeepSSL(3, strength=1, penalty="prox", epochs=3, **settings).fit(X, y)
    return model.support_, model.epoch_norms_, model.network_.state_dict()


def test_the_papers_method_matches_one_process():
    found = on_ranks(3, paper, True)
    assert_identical(found)
    torch.testing.assert_close(found[0], paper(False), rtol=1e-4, atol=1e-5)


def unlike_ranks():
    """Rounding and bfloat16 differ as between processors, seeds are drawn, a layer is unused."""
    rank, step = dist.get_rank(), torch.optim.Optimizer.zero_grad

    def drifting(optimiser):
        for weight in (weight for group in optimiser.param_groups for weight in group["params"]):
            weight.detach().mul_(1 + 1e-3 * rank)
        step(optimiser)

    torch.manual_seed(rank)
    np.random.seed(rank)
    module = nn.Sequential(nn.Conv2d(16, 8, 2), nn.Dropout(0.2), nn.AdaptiveAvgPool2d(1))
    module[0].spare = nn.Linear(2, 2)
    settings = {"backbone": module, "shortlist": 5, "n_steps": 20, "random_state": None}
    with (
        mock.patch.object(torch.optim.Optimizer, "zero_grad", drifting),
        mock.patch.object(training, "has_fast_bfloat16", return_value=rank == 0),
        mock.patch.object(training, "is_large", return_value=True),
    ):
        selector = BandSelector(3, distributed=True, **settings).fit(*planted((2, 2), count=100))
    return selector.network_.state_dict(), selector.descent_.norms, selector.support_


def test_unlike_ranks_stay_in_step():
    assert_identical(on_ranks(2, unlike_ranks))


def interrupted_and_resumed(folder):
    folder, step, numbers = folder / str(dist.get_rank()), Trainer.step, []
    checkpoint.SECONDS_BETWEEN_SAVES = 0

    def counted(trainer, number, *args, **options):
        numbers.append(number)
        if numbers == list(range(8)):
            raise KeyboardInterrupt
        step(trainer, number, *args, **options)

    def fit(folder):
        selector = BandSelector(3, shortlist=5, n_steps=10, checkpoint=folder, distributed=True)
        return selector.fit(*planted(count=100)).network_.state_dict(), selector.descent_.norms

    whole = fit(None)
    with mock.patch.object(Trainer, "step", counted):
        with pytest.raises(KeyboardInterrupt):
            fit(folder)
        assert folder.exists() == (dist.get_rank() == 0)
        assert_identical([whole, fit(folder)])
    assert numbers[7:10] == [7, 7, 8] and not list(folder.glob("*"))


def test_one_rank_keeps_the_checkpoint_and_all_resume_to_the_same_bits(tmp_path):
    on_ranks(3, interrupted_and_resumed, tmp_path)


def mistakes(file):
    (X, y), last = planted(count=100), dist.get_rank() == 1
    selector = BandSelector(3, n_steps=2, distributed=True)
    for data, name in [
        ((X + last, y), "X"),
        ((X[last:], y[last:]), "X"),
        ((X, np.roll(y, last)), "y"),
        ((X, y + last), "the labels"),
    ]:
        with pytest.raises(ValueError, match=f"{name} must be the same on every rank"):
            selector.fit(*data)
    wide, nm = np.tile(X, 70), np.arange(16 * 70.0)
    nm[500] += last / 2  # where NumPy's text of an array has dots
    unlike = {"n_bands": 2 + last, "wavelengths": nm, "weights": file if last else None}
    for name, value in unlike.items():
        with pytest.raises(ValueError, match=f"{name} must be the same"):
            BandSelector(distributed=True, **{name: value}).fit(wide, y)
    with pytest.raises(ValueError, match="rank 1: resamples"):
        study_bands(selector, X, y, resamples=-last)
    with pytest.raises(ValueError, match="rank 1: X has NaN or infinity"):
        selector.fit(X * (np.nan if last else 1), y)
    with pytest.raises(OSError, match="File exists"):
        BandSelector(3, checkpoint=file, distributed=True).fit(X, y)
    if last:  # A group that exists for other reasons is left alone.
        BandSelector(3, n_steps=2).fit(X, y)
    return selector.fit(X, y).sets_[3].tolist()


def test_a_mistake_on_one_rank_raises_on_all_and_leaves_the_group_usable(tmp_path):
    (tmp_path / "file").touch()
    assert on_ranks(2, mistakes, tmp_path / "file") == [PLANTED] * 2


def test_without_a_group_the_error_says_how_to_start_one():
    with pytest.raises(RuntimeError, match="torchrun"):
        BandSelector(3, distributed=True).fit(*planted())


def losing_a_rank(victim, share):
    def progress(done, total):
        if dist.get_rank() == victim and done > share * total:
            os.kill(os.getpid(), signal.SIGKILL)

    selector = BandSelector(3, shortlist=5, n_steps=20, progress=progress, distributed=True)
    with pytest.raises(RuntimeError):
        selector.fit(*planted(count=100))
    assert not hasattr(selector, "support_")


@pytest.mark.parametrize(("ranks", "victim", "share"), [(2, 0, 0.45), (3, 1, 0.6), (3, 2, 0.9)])
def test_a_killed_rank_gives_an_error(ranks, victim, share):
    on_ranks(ranks, losing_a_rank, victim, share, lost=[victim])


def test_the_manuals_script_under_torchrun(tmp_path):
    page = (Path(__file__).parents[2] / "docs/bands.md").read_text()
    script = re.search(r"```py\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "choose.py").write_text(
        script.replace("BandSelector(3,", "BandSelector(3, n_steps=5,")
    )
    X, y = planted((1, 1))
    np.savez(tmp_path / "cubes.npz", images=X, labels=y)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*torchrun, "--standalone", "--local-addr=127.0.0.1", "choose.py"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | LOOPBACK, check=True, timeout=PATIENCE)
    assert BandModel.open(tmp_path / "camera.safetensors").bands.tolist() == PLANTED
