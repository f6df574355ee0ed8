"""Band selection by a group-lasso penalty on a network's first layer."""

from hsface.bands.accuracy import Accuracy
from hsface.bands.first_layer import prune
from hsface.bands.model import BandModel
from hsface.bands.selector import BandSelector
from hsface.bands.shrink import Descent
from hsface.bands.splits import block_split, scene_blocks
from hsface.bands.study import Study, study_bands
from hsface.bands.trial import Trial

__all__ = [
    "Accuracy",
    "BandModel",
    "BandSelector",
    "Descent",
    "Study",
    "Trial",
    "block_split",
    "prune",
    "scene_blocks",
    "study_bands",
]
