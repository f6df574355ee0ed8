"""The model for a k-band camera, and its file."""

import json
import os
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
import xxhash
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array
from torch import Tensor, nn

import hsface_kernels as hk
from hsface._estimator import Integers, check_values
from hsface._large import collect, pieces
from hsface.bands.backbones import Backbone, outputs
from hsface.bands.camera import Camera
from hsface.bands.embedding import Embedder
from hsface.bands.inputs import Standardiser
from hsface.bands.spectrum import Wavelengths

_FILE = hk.FileFormat("model", "1")


@dataclass(eq=False)
class BandModel:
    """Embeds samples of k bands, people that training never saw included, for `KSRVS`.

    `network` is a plain torch module from `standardiser(X)` to a score for each of `classes`.
    `bands` numbers the k bands within `spectrum`.
    """

    network: nn.Sequential
    standardiser: Standardiser
    camera: Camera
    bands: Integers
    classes: list[Any]
    backbone: Backbone
    embedder: Embedder = field(default_factory=Embedder)

    @property
    def spectrum(self) -> Wavelengths:
        """The wavelengths of all bands of the training data."""
        return self.camera.wavelengths

    @property
    def wavelengths(self) -> Wavelengths:
        """Those of the k bands."""
        return self.spectrum[self.bands]

    @property
    def filter_width(self) -> float | None:
        """The full width at half maximum of the filters that training saw through, if any."""
        return self.camera.filter_width

    def embed(self, X: ArrayLike) -> NDArray[np.float32]:
        """One unit vector for each sample of X, which holds the k bands in the model's order."""
        samples = self._checked(X)
        parts = (self.embed_inputs(self.standardiser(piece)) for piece in pieces(samples))
        return collect(parts, len(samples))

    def embed_inputs(self, inputs: Tensor) -> NDArray[np.float32]:
        """The same for a few samples that are standardised already."""
        # On plain spectra, a network only overfits what the fitted metric already has.
        learnt = inputs.ndim > 2 or self.embedder.waves is None
        return self.embedder(inputs, outputs(self.network[0], inputs) if learnt else None).numpy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically, readable by its owner alone."""
        kind = self.backbone.kind
        settings = {
            "spectrum": self.spectrum.tolist(),
            "good_bands": self.camera.good.tolist(),
            "bands": self.bands.tolist(),
            "filter_width": self.filter_width,
            "mean": self.standardiser.mean.tolist(),
            "scale": self.standardiser.scale.tolist(),
            "size": self.standardiser.size,
            "classes": self.classes,
            "backbone": kind if isinstance(kind, str) else None,
            "side": self.backbone.side,
        }
        # Copies, because safetensors refuses tied weights.
        state = self.network.state_dict(prefix="network.")
        tensors = {name: tensor.clone() for name, tensor in state.items()}
        tensors |= {name: t for name, t in self.embedder._asdict().items() if t is not None}
        text = json.dumps(settings, default=_plain)
        _FILE.write(path, tensors, model=text, checksum=_checksum(text, tensors))

    @classmethod
    def open(cls, path: str | os.PathLike[str], backbone: nn.Module | None = None) -> Self:
        """Read a saved model. One that was trained on your own module needs such a module again.

        Raises ValueError for a file that is damaged, not a model, or of a newer format.
        """
        tensors, metadata = _FILE.read(path)
        if metadata.get("checksum") != _checksum(metadata.get("model", ""), tensors):
            raise ValueError(f"{path} is damaged: its checksum does not match")
        try:
            settings = json.loads(metadata["model"])
            if (kind := settings["backbone"] or backbone) is None:
                raise ValueError(f"{path} was trained on your own module: pass it as `backbone`")
            plan, size = Backbone(kind, side=settings["side"]), tuple(settings["size"])
            bands, classes = np.array(settings["bands"], np.intp), settings["classes"]
            spectrum, good = np.array(settings["spectrum"]), np.array(settings["good_bands"])
            camera = Camera(spectrum, good, settings["filter_width"])
            with torch.random.fork_rng([]), torch.inference_mode(False):
                network = plan.build((len(bands), *size), len(classes), pretrained=False)
            parts = {n: tensors.pop(n).clone() for n in Embedder._fields if n in tensors}
            network.load_state_dict({n.removeprefix("network."): t for n, t in tensors.items()})
            standardiser = Standardiser(
                np.array(settings["mean"]), np.array(settings["scale"]), size
            )
        except (KeyError, TypeError, RuntimeError) as error:
            raise ValueError(f"{path} is for another backbone: {error}") from error
        return cls(network.eval(), standardiser, camera, bands, classes, plan, Embedder(**parts))

    def _checked(self, X: ArrayLike) -> NDArray[Any]:
        samples: NDArray[Any] = check_array(X, allow_nd=True, ensure_all_finite=False)
        k, size = len(self.wavelengths), self.standardiser.size
        if samples.shape[1] != k or samples.ndim != 2 + len(size):
            raise ValueError(
                f"X must have shape (n, {k}{', H, W' * bool(size)}), not {samples.shape}: this "
                f"model takes the bands at {self.wavelengths.tolist()}, as `transform` gives them"
            )
        check_values(X, samples)
        return samples


def _plain(label: Any) -> Any:
    """A label that JSON has no type for."""
    return label.item() if isinstance(label, np.generic) else str(label)


def _checksum(settings: str, tensors: dict[str, Tensor]) -> str:
    digest = xxhash.xxh3_64(settings.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
