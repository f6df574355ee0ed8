"""Labels and groups of any type. This needs NumPy alone, so the readers and `remove` can use it."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def as_labels(y: Any, name: str = "y") -> Any:
    """y as an array, if it is a sequence. Raises ValueError for a missing label."""
    labels = _list_as_array(y) if isinstance(y, list | tuple) else np.asarray(y)
    if labels.ndim == 0:  # no sequence, which the caller reports
        return y
    if labels.dtype.kind == "T":  # scikit-learn refuses NumPy's strings of any length
        labels = labels.astype(object)
    missing = (
        np.vectorize(is_missing, [bool])(labels) if labels.dtype == object else labels != labels
    )
    if isinstance(y, np.ma.MaskedArray):
        missing |= y.recordmask
    if missing.any():
        raise ValueError(f"{name} has no label for sample {missing.nonzero()[0][0]}")
    return labels


def _list_as_array(y: Sequence[Any]) -> NDArray[Any]:
    """NumPy gives a list one type, which would merge 1 with "1", or 2**63 with 2**63 + 1."""
    if any(isinstance(label, tuple) for label in y):  # or they would become columns
        return np.fromiter(y, object)
    given = np.array(y, object)
    texts = {(isinstance(label, str), isinstance(label, bytes)) for label in given.flat}
    if len(texts) > 1 or any(label is np.ma.masked for label in given.flat):
        return given
    labels = np.asarray(y)
    huge = (isinstance(n, int | np.integer) and abs(int(n)) > 2**53 for n in given.flat)
    return given if labels.dtype.kind == "f" and any(huge) else labels


def is_missing(label: Any) -> bool:
    """NaN and NaT differ from themselves, and pandas' NA refuses to say."""
    try:
        return label is None or label is np.ma.masked or bool(label != label)
    except TypeError:
        return True
    except ValueError:  # a whole array in a label's place, which the caller reports
        return False


def number_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The distinct labels, sorted if they have an order, and each sample's place among them."""
    if labels.dtype.kind == "f" and (labels != labels.round()).any():
        raise ValueError("Unknown label type: y is continuous, but it must name classes")
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    classes = list(dict.fromkeys(labels))
    with contextlib.suppress(TypeError):
        classes = sorted(classes)
    places = {label: place for place, label in enumerate(classes)}
    return np.fromiter(classes, object), np.array([places[label] for label in labels])


def group_numbers(groups: ArrayLike | None, count: int) -> NDArray[np.intp] | None:
    """One number per sample, for groups named by values of any type."""
    if groups is None:
        return None
    names: NDArray[Any] = np.asarray(as_labels(groups, "groups"))
    if names.shape != (count,):
        raise ValueError(f"groups must have shape ({count},), one per sample, not {names.shape}")
    return number_labels(names.astype(object))[1]


def folded(name: str) -> str:
    """The same for names that differ only in case or spaces."""
    return " ".join(name.casefold().split())
