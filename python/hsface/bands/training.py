"""Training with softmax, centre loss and a group lasso on the first layer."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import hsface_kernels as hk
from hsface.bands.backbones import is_large
from hsface.bands.batch_norm import WholeBatchNorm
from hsface.bands.checkpoint import Checkpoint
from hsface.bands.first_layer import first_layer
from hsface.bands.run import Run

# From this size, a step of the small network is 15-35% quicker with its input channels_last.
_BANDS_LAST_PIXELS = 100


class Recipe(NamedTuple):
    """How a network is trained. Losses are means over a batch."""

    lr: float = 0.01
    eps: float = 1e-8
    batch: int = 64
    centre_weight: float = 0.003
    centre_rate: float = 0.5
    penalty: str = "prox"  # or "loss"

    def batches(self, samples: int) -> int:
        """The steps of one epoch."""
        return -(-samples // self.batch)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 natively."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


class _FeaturesAndScores(nn.Module):
    """The centre loss needs the features, and DistributedDataParallel needs one forward call."""

    def __init__(self, network: nn.Sequential, bfloat16: bool, bands_last: bool) -> None:
        super().__init__()
        self.body, self.head = network
        self.autocast, self.bands_last = bfloat16, bands_last

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if self.bands_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.autocast):
            features = self.body(inputs).float()
        return features, self.head(features)


def _divided(module: nn.Module, foreign: bool) -> nn.Module:
    """The module under DistributedDataParallel, with no exchange that a step can do without."""
    if foreign:  # Looking for unused weights warns unless there is one.
        module.unused = nn.Parameter(first_layer(module).weight.new_zeros(1))
    divided = DistributedDataParallel(module, find_unused_parameters=foreign)
    # Statistics are of the whole batch already. The argument for this was renamed in torch 2.13.
    divided.broadcast_buffers = False
    return divided


class Trainer:
    """Steps of `GroupLassoAdam` on a network with a `body` and a `head`.

    `notes` is saved with checkpoints, so whoever drives the steps keeps their own state there.
    Ranks divide each batch, and take the step that one process would take on the whole of it.
    A `foreign` network may have weights that a step does not use.
    """

    def __init__(
        self,
        network: nn.Sequential,
        inputs: Tensor,
        codes: Tensor,
        recipe: Recipe,
        run: Run,
        foreign: bool = False,
    ) -> None:
        self.inputs, self.codes = inputs, codes
        self.network, self.recipe, self.run = network.to(run.device), recipe, run
        # Ranks must lay their weights out alike, whatever their processors.
        fast = all(run.team.gather(has_fast_bfloat16(run.device)))
        self.bfloat16 = inputs.ndim == 4 and is_large(network) and fast
        if self.bfloat16:  # in float32 on a CPU, channels_last slows a large network
            network.to(memory_format=torch.channels_last)
        images = inputs.ndim == 4 and inputs.shape[2] * inputs.shape[3] >= _BANDS_LAST_PIXELS
        bands_last = images and not foreign and not is_large(network)
        self._forward: nn.Module = _FeaturesAndScores(network, self.bfloat16, bands_last)
        self._statistics: Any = contextlib.nullcontext()
        if run.team.size > 1:
            self._forward = _divided(self._forward, foreign)
            self._statistics = WholeBatchNorm(run.team)
        self.weight = first_layer(network).weight
        rest = [weight for weight in network.parameters() if weight is not self.weight]
        groups: Any = [{"params": [self.weight]}, {"params": rest}]
        self.optimiser = hk.GroupLassoAdam(groups, eps=recipe.eps)
        self.centres = torch.zeros_like(first_layer(network[1]).weight.detach())
        self.notes: dict[str, Any] = {"step": 0}
        self._epoch: tuple[int, tuple[Tensor, ...]] = (-1, ())

    def steps(
        self, planned: int, label: str, until: Callable[[], bool] | None = None
    ) -> Iterator[int]:
        """The step numbers, from a checkpoint if there is one: `planned` of them, or `until`."""
        checkpoint = self._resume((planned, label))
        start = self.notes["step"]
        numbers = itertools.count(start) if until else range(start, planned)
        self.network.train()
        for step in self.run.progress.track(numbers, label, planned, start):
            if until and until():
                break
            yield step
            self.notes["step"] = step + 1
            if checkpoint and checkpoint.due:
                checkpoint.save(self._state(), self.notes)
        self.optimiser.zero_grad()
        self.network.eval()
        self.run.team.copy_first_(self.network.state_dict().values())
        self.notes.update(self.run.team.first(self.notes))
        if not all(weight.isfinite().all() for weight in self.network.parameters()):
            raise ValueError("training diverged: the network's weights are no longer finite")
        if checkpoint:
            checkpoint.save(self._state(), self.notes)

    def step(self, number: int, strength: float = 0.0, pace: float = 1.0) -> None:
        """One batch, with this lambda on the first layer, at this share of the learning rate."""
        recipe, device, team = self.recipe, self.run.device, self.run.team
        self.optimiser.param_groups[0]["group_lasso"] = strength * (recipe.penalty == "prox")
        for group in self.optimiser.param_groups:
            group["lr"] = recipe.lr * pace
        batch = self._batch(number)
        own = batch[team.rank :: team.size]
        inputs, codes = self.inputs[own].to(device), self.codes[own].to(device)
        self.run.reseed(number)
        self.optimiser.zero_grad()
        with self._statistics:
            features, scores = self._forward(inputs)
        offsets = features - self.centres[codes]
        # Gradients are averaged over the ranks, whose shares of the batch may differ in size.
        share = len(batch) / team.size
        loss = nn.functional.cross_entropy(scores, codes, reduction="sum") / share
        loss = loss + offsets.square().sum() * (recipe.centre_weight / 2 / share)
        if recipe.penalty == "loss" and strength:
            loss = loss + strength * hk.group_lasso(self.weight)
        with self._plain_gradient() if team.size > 1 else contextlib.nullcontext():
            torch.autograd.backward(loss)
        self.optimiser.step()
        members = nn.functional.one_hot(codes, len(self.centres)).T.float()
        sizes = self.codes[batch].bincount(minlength=len(self.centres))[:, None].to(device)
        # The prox's zeros decide when training ends, so no rank's rounding may differ in them.
        pull = team.sum_and_copy_first_(members @ offsets.detach(), self.weight.detach())
        self.centres.add_(pull / (1 + sizes), alpha=recipe.centre_rate)

    def train(self, steps: int, label: str) -> None:
        """Train without a penalty while the learning rate falls to zero."""
        for step in self.steps(steps, label):
            self.step(step, pace=1 - step / steps)

    def _plain_gradient(self) -> Any:
        """channels_last input gives a 1 x 1 filter's gradient other strides, which DDP warns of."""
        return self.weight.register_hook(lambda grad: torch.empty_like(self.weight).copy_(grad))

    def _batch(self, number: int) -> Tensor:
        """Batches of equal size, so that none is too small for batch normalisation."""
        count = self.recipe.batches(len(self.inputs))
        if self._epoch[0] != (epoch := number // count):
            generator = torch.Generator().manual_seed((self.run.seed + 7919 * epoch) % 2**32)
            order = torch.randperm(len(self.inputs), generator=generator)
            self._epoch = epoch, order.tensor_split(count)
        return self._epoch[1][number % count]

    def _state(self) -> dict[str, Tensor]:
        state = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        for number, moments in self.optimiser.state_dict()["state"].items():
            state |= {f"adam.{number}.{name}": value for name, value in moments.items()}
        return {name: value.clone() for name, value in state.items()} | {"centres": self.centres}

    def _resume(self, settings: tuple[Any, ...]) -> Checkpoint | None:
        """Rank 0 alone reads and writes, so ranks need not share a file system."""
        run, checkpoint, saved = self.run, None, None
        with run.team.together("resume"):
            if run.folder is not None and run.team.rank == 0:
                settings += (
                    self.recipe,
                    run.seed,
                    self.notes,
                    self.inputs.shape,
                    str(self.network),
                )
                tensors = (self.inputs, self.codes, *self._state().values())
                checkpoint = Checkpoint(run.folder, settings, tensors)
                run.checkpoints.append(checkpoint)
                saved = checkpoint.load()
        if saved := run.team.first(saved):
            self._restore(*saved)
        return checkpoint

    def _restore(self, state: dict[str, Tensor], notes: dict[str, Any]) -> None:
        names, moments = self.network.state_dict(), dict[int, dict[str, Tensor]]()
        self.network.load_state_dict({name: state[f"network.{name}"] for name in names})
        for key in (key for key in state if key.startswith("adam.")):
            _, number, name = key.split(".")
            moments.setdefault(int(number), {})[name] = state[key]
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": moments})
        self.centres.copy_(state["centres"])
        self.notes.update(notes)
