"""Recognition by kernel sparse representation with virtual samples."""

from hsface.ksrvs.classifier import KSRVS
from hsface.ksrvs.features import FEATURE_VERSION
from hsface.ksrvs.protocol import first_per_class
from hsface.ksrvs.ranking import Ranking
from hsface.ksrvs.sharded import ShardedKSRVS
from hsface.ksrvs.strangers import GalleryTooSmall, Identification

__all__ = [
    "FEATURE_VERSION",
    "KSRVS",
    "GalleryTooSmall",
    "Identification",
    "Ranking",
    "ShardedKSRVS",
    "first_per_class",
]
