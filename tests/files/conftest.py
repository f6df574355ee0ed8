"""The drivers' fixtures serve here too."""

from drivers.conftest import data_folder, folder

__all__ = ["data_folder", "folder"]
