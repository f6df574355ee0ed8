"""Band selection and face recognition on the hsface_kernels ops."""

from typing import TYPE_CHECKING

from hsface._lazy import on_first_use

if TYPE_CHECKING:
    from hsface.bands import BandModel, BandSelector, study_bands
    from hsface.io import load_dataset, load_samples, read_cube
    from hsface.ksrvs import KSRVS, ShardedKSRVS
    from hsface.paper import DeepSSL
    from hsface.people import FaceGallery

__all__ = [
    "KSRVS",
    "BandModel",
    "BandSelector",
    "DeepSSL",
    "FaceGallery",
    "ShardedKSRVS",
    "load_dataset",
    "load_samples",
    "read_cube",
    "study_bands",
]

_HOMES = {
    "KSRVS": "ksrvs",
    "BandModel": "bands",
    "BandSelector": "bands",
    "DeepSSL": "paper",
    "FaceGallery": "people",
    "ShardedKSRVS": "ksrvs",
    "load_dataset": "io",
    "load_samples": "io",
    "read_cube": "io",
    "study_bands": "bands",
}

# Imported on first use, so that the command's help does not wait for torch.
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
