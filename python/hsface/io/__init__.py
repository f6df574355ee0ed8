"""Reading cubes, photographs and labelled sets from files."""

from hsface.io.cube import Cube
from hsface.io.dataset import Dataset
from hsface.io.errors import NoLabels
from hsface.io.loading import is_one_cube, load_dataset, load_samples
from hsface.io.options import LAYOUTS
from hsface.io.reader import read_cube

__all__ = [
    "LAYOUTS",
    "Cube",
    "Dataset",
    "NoLabels",
    "is_one_cube",
    "load_dataset",
    "load_samples",
    "read_cube",
]
