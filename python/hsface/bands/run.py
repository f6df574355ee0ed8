"""What the stages of one fit share: a seed, a device, progress, checkpoints and ranks."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from hsface.bands.checkpoint import Checkpoint
from hsface.bands.progress import Progress
from hsface.bands.team import Team


@dataclass
class Run:
    """The setting of one fit."""

    seed: int
    device: torch.device
    progress: Progress = field(default_factory=Progress)
    folder: str | os.PathLike[str] | None = None
    team: Team = field(default_factory=Team)
    checkpoints: list[Checkpoint] = field(default_factory=list)

    @contextlib.contextmanager
    def repeatably(self) -> Iterator[None]:
        """Gradients on, cuDNN deterministic, and the caller's random state and threads put back.

        Checkpoints are deleted once the whole block has succeeded.
        """
        cudnn, gpus = torch.backends.cudnn, [self.device] if self.device.type == "cuda" else []
        before, threads = (cudnn.deterministic, cudnn.benchmark), torch.get_num_threads()
        cudnn.deterministic, cudnn.benchmark = True, False
        try:
            with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(gpus):
                yield
        finally:
            cudnn.deterministic, cudnn.benchmark = before
            torch.set_num_threads(threads)
        for checkpoint in self.checkpoints:
            checkpoint.path.unlink(missing_ok=True)
        self.progress.finish()

    def reseed(self, step: int = -1) -> None:
        """Seed the generators that initialisers and dropout use. A step needs no earlier draws."""
        # Ranks start from the same weights, but must not repeat each other's dropout.
        rank = self.team.rank if step >= 0 else 0
        seed = (self.seed + 1_000_003 * (step + 1) + 7919 * rank) % 2**32
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)
