"""A durable gallery of people."""

from typing import TYPE_CHECKING

from hsface._lazy import on_first_use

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

# Imported on first use, so that `remove` and `inspect` do not wait for scikit-learn.
__getattr__ = on_first_use(__name__, _HOMES)
