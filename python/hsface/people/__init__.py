"""A durable gallery of people."""

from hsface.people.answers import Answer, Candidate
from hsface.people.gallery import Enrolment, FaceGallery
from hsface.people.inputs import reading_side, recogniser_input
from hsface.people.summary import summarise

__all__ = [
    "Answer",
    "Candidate",
    "Enrolment",
    "FaceGallery",
    "reading_side",
    "recogniser_input",
    "summarise",
]
