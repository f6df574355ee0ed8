"""The networks that bands are chosen with."""

import copy
import os
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from hsface.bands.first_layer import first_layer, set_first_weight

_FILTERS, _HIDDEN = 32, 64
_MAX_FLATTENED_SIDE = 4
_VGG19 = ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4))  # filters and layers of each stage
_VGG_HIDDEN, _VGG_SHRINKS = 4096, 32
# Below this many weights, converting costs more than bfloat16 and channels_last save.
_LARGE_NETWORK = 1_000_000


class Backbone(NamedTuple):
    """What to build: "small", "vgg19", "timm/NAME" or a module, and a file of starting weights."""

    kind: str | nn.Module = "small"
    weights: str | os.PathLike[str] | None = None
    side: int | None = None  # cubes are resized to this square
    tiled: bool = False  # repeat a pretrained first layer over the bands, instead of its mean

    @property
    def is_small(self) -> bool:
        """Whether this is the built-in MLP or CNN."""
        return self.kind == "small"

    @property
    def is_foreign(self) -> bool:
        """Whether the layers are timm's or the user's."""
        return self.kind not in ("small", "vgg19")

    @property
    def max_side(self) -> int:
        """Larger cubes are averaged down to this, which bounds the cost of a step."""
        return self.side or (32 if self.is_small else 224)

    def build(self, shape: tuple[int, ...], classes: int, pretrained: bool = True) -> nn.Sequential:
        """`body`, from (n, *shape) to features, then `head`. It draws on the global generator."""
        if len(shape) == 1 and isinstance(self.kind, str) and not self.is_small:
            raise ValueError(f"the backbone {self.kind!r} needs cubes, but X holds plain spectra")
        size = shape[1:] if self.side is None or len(shape) == 1 else (self.side, self.side)
        body = self._body((shape[0], *size), pretrained and self.weights is None)
        if pretrained and self.weights is not None:
            _load_weights(body, Path(self.weights))
        start = first_layer(body).weight.detach()
        if size != shape[1:]:
            body = nn.Sequential(nn.Upsample(size, mode="bilinear"), body)
        # Pruning changes the number of bands, so find out now whether that works.
        for bands in (1 if shape[0] > 1 else 2, shape[0]):
            set_first_weight(body, _spread(start, bands, self.tiled))
            width = _feature_count(body, (bands, *shape[1:]))
        layers = {"body": nn.Sequential(body, nn.Flatten()), "head": nn.Linear(width, classes)}
        return nn.Sequential(OrderedDict(layers)).float().requires_grad_()

    def _body(self, shape: tuple[int, ...], download: bool) -> nn.Module:
        if isinstance(self.kind, nn.Module):
            return copy.deepcopy(self.kind).cpu().float()
        if self.is_small:
            return _small(*shape)
        if self.kind == "vgg19":
            return _vgg19(*shape)
        if not isinstance(self.kind, str) or not self.kind.startswith("timm/"):
            raise ValueError(
                f"backbone must be 'small', 'vgg19', 'timm/NAME' or a module, not {self.kind!r}"
            )
        return _timm(self.kind.removeprefix("timm/"), download)


def is_large(network: nn.Module) -> bool:
    """Whether the network is costly enough for bfloat16 and small batches."""
    return sum(weight.numel() for weight in network.parameters()) > _LARGE_NETWORK


@torch.no_grad()
def outputs(module: nn.Module, inputs: Tensor) -> Tensor:
    """The module's outputs in eval mode, a few samples at a time, on the CPU."""
    device, training = next(module.parameters()).device, module.training
    chunks = torch.split(inputs, 16 if is_large(module) else 256)
    result = torch.cat([module.eval()(chunk.to(device)).cpu() for chunk in chunks])
    module.train(training)
    return result


def _spread(weight: Tensor, bands: int, tiled: bool) -> Tensor:
    """A first layer for this many bands. Tiling makes every third band of an RGB start alike."""
    if bands == weight.shape[1]:
        return weight
    if tiled:
        return weight[:, torch.arange(bands) % weight.shape[1]]
    return (weight.sum(dim=1, keepdim=True) / bands).repeat_interleave(bands, dim=1)


@torch.no_grad()
def _feature_count(body: nn.Module, shape: tuple[int, ...]) -> int:
    try:
        return int(body.eval()(torch.zeros(1, *shape, dtype=torch.float32)).numel())
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"the backbone fails on samples of shape {shape}. Its first Linear or Conv2d layer "
            f"must be the only one that meets the bands, and `side` resizes cubes: {error}"
        ) from error


def _block(bands: int, filters: int, side: int, stride: int = 1) -> list[nn.Module]:
    # VGG's published weights have biases, which batch normalisation makes harmless.
    convolution = nn.Conv2d(bands, filters, side, stride, padding=side // 2)
    return [convolution, nn.BatchNorm2d(filters), nn.ReLU()]


def _dense(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]


def _small(bands: int, *size: int) -> nn.Sequential:
    """A mix of the bands at each pixel, then 3 x 3 filters that halve any image in turn."""
    if not size:
        return nn.Sequential(*_dense(bands, _FILTERS), *_dense(_FILTERS, _HIDDEN))
    layers, (height, width) = _block(bands, _FILTERS, 1), size
    while max(height, width) > _MAX_FLATTENED_SIDE:
        layers += _block(_FILTERS, _FILTERS, 3, stride=2)
        height, width = (height + 1) // 2, (width + 1) // 2
    return nn.Sequential(*layers, nn.Flatten(), *_dense(_FILTERS * height * width, _HIDDEN))


def _vgg19(bands: int, height: int, width: int) -> nn.Sequential:
    """`features` is numbered as in torchvision's and timm's vgg19_bn, so their weights fit."""
    if min(height, width) < _VGG_SHRINKS:
        raise ValueError(f"vgg19 needs a side of at least {_VGG_SHRINKS}: set `side`")
    layers: list[nn.Module] = []
    for filters, count in _VGG19:
        for _ in range(count):
            layers += _block(bands, filters, 3)
            bands = filters
        layers.append(nn.MaxPool2d(2))
    flattened = bands * (height // _VGG_SHRINKS) * (width // _VGG_SHRINKS)
    hidden = nn.Sequential(nn.Flatten(), *_dense(flattened, _VGG_HIDDEN))
    return nn.Sequential(OrderedDict(features=nn.Sequential(*layers), fresh=hidden))


def _timm(name: str, download: bool) -> nn.Module:
    try:
        import timm
    except ModuleNotFoundError as error:
        raise ImportError(
            f"the backbone 'timm/{name}' needs timm: install hsface-kernels with its 'timm' extra"
        ) from error
    # A name from a saved model must never pick another source, as "hf-hub:..." would.
    if ":" in name or not timm.is_model(name):
        raise ValueError(f"timm has no model named {name!r}")
    return timm.create_model(name, pretrained=download, num_classes=0)


def _load_weights(body: nn.Module, path: Path) -> None:
    """The file must fill every layer but VGG's hidden one. Its number of bands may differ."""
    open(path, "rb").close()  # safetensors' own errors do not name the path
    try:
        safe = path.suffix.lower() == ".safetensors"
        found: Any = load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"{path} is not a safetensors file or a torch state dict") from error
    found = found.get("state_dict", found) if isinstance(found, dict) else {}
    first = first_layer(body).weight
    for name, own in body.state_dict(keep_vars=True).items():
        given = found.get(name)
        if own is first and given is not None and given[:, :1].shape == own[:, :1].shape:
            set_first_weight(body, given.float())
        elif given is not None and given.shape == own.shape:
            own.detach().copy_(given)
        elif not name.startswith("fresh.") and not name.endswith("num_batches_tracked"):
            raise ValueError(f"{path} has no tensor {name!r} of shape {tuple(own.shape)}")
