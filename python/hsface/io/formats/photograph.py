"""One photograph, as upright grey values."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hsface.io.cube import Cube
from hsface.io.limits import ALWAYS_ALLOWED_BYTES, check_expansion

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = frozenset({
    ".avif", ".bmp", ".gif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo", ".pbm",
    ".pgm", ".png", ".pnm", ".ppm", ".webp",
})  # fmt: skip
# Pillow opens much else, some of it through outside programs. It loads the first five quickly.
_FORMATS = ("PPM", "PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "JPEG2000", "AVIF")
_ORIENTATION = 274
_TAGS = frozenset({"exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"})  # may hold it


def read_photograph(path: Path) -> Cube:
    """One band of grey values."""
    with _opened(path) as image:
        # Converting the deep modes to "L" would clip them.
        if image.mode.startswith("I"):
            return Cube(np.asarray(image)[None], full_scale=65535)
        if image.mode == "F":
            return Cube(np.asarray(image)[None])
        grey = image if image.mode == "L" else image.convert("L")
        return Cube(np.asarray(grey)[None], full_scale=255)


def read_codes(path: Path) -> NDArray[Any]:
    """The palette indices, grey values or packed colours of an image that stands for classes."""
    with _opened(path) as image:
        if image.format == "JPEG":
            raise ValueError("JPEG blurs the classes of a label map: save it as PNG")
        if len(image.getbands()) == 1:
            return np.asarray(image)
        pixels = np.asarray(image.convert("RGBA"))
    # What is transparent has no class.
    colours: NDArray[Any] = pixels[..., :3] * (pixels[..., 3:] > 0)
    return colours[..., 0] if (colours == colours[..., :1]).all() else colours @ [65536, 256, 1]


def is_photograph(path: Path) -> bool:
    """Whether a file whose name does not tell begins as an image does."""
    from PIL import Image

    with path.open("rb") as file:
        try:
            Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError:
            return True
        except (OSError, ValueError):
            return False
    return True


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image, ImageOps

    # Given a name, Pillow maps the file instead, and then scrambles a rotated TIFF.
    with open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise ValueError(str(error)) from error
        except (OSError, ValueError) as error:
            raise ValueError("it is damaged, or in no format that hsface reads") from error
        if image.width * image.height * 4 > ALWAYS_ALLOWED_BYTES:
            check_expansion(image.size[::-1], 4, os.fstat(file.fileno()).st_size)
        # Phones add previews and depth maps to a JPEG, which Pillow calls MPO.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise ValueError("it is an animation, not one photograph")
        image.load()
        if not _TAGS.isdisjoint(image.info) and image.getexif().get(_ORIENTATION, 1) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        yield image
