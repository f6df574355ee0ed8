"""The shell of a report: one HTML file that needs no script, font or network."""

import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

import hsface_kernels as hk
from hsface.report.text import counted, plain

_LIBRARIES = ("torch", "numpy", "scikit-learn")

_PAGES = Environment(
    loader=PackageLoader("hsface.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: value if isinstance(value, Markup) else plain(value),
)
_PAGES.filters.update(counted=counted, percent="{:.1%}".format)


def versions() -> dict[str, str]:
    """The versions that a result depends on."""
    ours = {"hsface-kernels": hk.__version__, "Python": platform.python_version()}
    return ours | {name: version(name) for name in _LIBRARIES}


def render(template: str, *, title: str, settings: Mapping[str, object], **values: object) -> str:
    """Fill a template that extends page.html. Every value but `Markup` is shown as text."""
    made = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    page = _PAGES.get_template(template)
    return page.render(title=title, settings=settings, versions=versions(), made=made, **values)
