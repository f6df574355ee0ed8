"""Charts as inline SVG, and pictures as inline PNG."""

import base64
import io
import re
import warnings
import zlib
from collections.abc import Callable

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image

from hsface.report.text import plain

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#6b7480"

_INCHES = {"wide": 8.4, "narrow": 4.2}
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "legend.fontsize": 9,
}
_TAG = re.compile(r"<[^>]*>")
_NAME = re.compile(r' id="|href="#|url\(#')


def chart(draw: Callable[[Axes], object], description: str, height: float = 3.4) -> Markup:
    """What `draw` puts on the axes, drawn once for wide screens and once for phones.

    Labelled lines get a legend below. `$` is no mark-up, so a log axis needs a formatter, such as
    "{x:g}". Pass users' text through `plain`. `description` is for screen readers.
    """
    holder = Markup('<div class="chart {}" role="img" aria-label="{}">{}</div>')
    return Markup().join(
        holder.format(kind, plain(description), _svg(draw, kind + description, (width, height)))
        for kind, width in _INCHES.items()
    )


def picture(image: ArrayLike, description: str) -> Markup:
    """An (H, W) image, or the mean of (bands, H, W), stretched from black to white."""
    values = np.asarray(image, np.float64)
    values = values.reshape(-1, *values.shape[-2:]).mean(axis=0)
    grey = 255 * (values - values.min()) / (np.ptp(values) or 1)
    Image.fromarray(grey.round().astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    code = base64.b64encode(file.getvalue()).decode()
    return Markup('<img alt="{}" src="data:image/png;base64,{}">').format(plain(description), code)


def _svg(draw: Callable[[Axes], object], key: str, size: tuple[float, float]) -> Markup:
    style = {**_STYLE, "svg.hashsalt": "hsface"}
    with matplotlib.style.context(style, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the letters
        figure = Figure(size, layout="constrained")
        draw(axes := figure.add_subplot())
        if axes.get_legend_handles_labels()[0] and not axes.get_legend():
            figure.legend(loc="outside lower center", ncols=int(size[0] // 2))
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(file := io.StringIO(), format="svg", metadata=blank)
    svg = file.getvalue()
    # Matplotlib gives every figure the same ids, but a page must not repeat one.
    prefix = f"c{zlib.crc32(plain(key).encode()):x}-"
    return Markup(
        _TAG.sub(lambda tag: _NAME.sub(rf"\g<0>{prefix}", tag[0]), svg[svg.index("<svg") :])
    )
