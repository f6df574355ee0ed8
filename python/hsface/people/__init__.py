"""A durable gallery of people."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hsface.people.answers import Answer
    from hsface.people.gallery import Enrolment, FaceGallery
    from hsface.people.inputs import reading_side, recogniser_input
    from hsface.people.summary import summarise

__all__ = ["Answer", "Enrolment", "FaceGallery", "reading_side", "recogniser_input", "summarise"]

_HOMES = {
    "Answer": "answers",
    "Enrolment": "gallery",
    "FaceGallery": "gallery",
    "reading_side": "inputs",
    "recogniser_input": "inputs",
    "summarise": "summary",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `remove` and `inspect` do not wait for scikit-learn.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
