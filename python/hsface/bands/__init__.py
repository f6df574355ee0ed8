"""Band selection by a group-lasso penalty on a network's first layer."""

from hsface.bands.first_layer import prune
from hsface.bands.model import BandModel
from hsface.bands.selector import BandSelector
from hsface.bands.splits import block_split, scene_blocks
from hsface.bands.study import Accuracy, Study, Trial, study_bands

__all__ = [
    "Accuracy",
    "BandModel",
    "BandSelector",
    "Study",
    "Trial",
    "block_split",
    "prune",
    "scene_blocks",
    "study_bands",
]
