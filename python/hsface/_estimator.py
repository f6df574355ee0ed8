"""The checks of samples, labels, seeds and devices that both estimators make."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from hsface._labels import as_labels, number_labels
from hsface._large import slices

Floats = NDArray[np.floating]
Integers = NDArray[np.intp]
Mask = NDArray[np.bool_]

FLOAT_DTYPES = (np.float32, np.float64)


@contextlib.contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Undo a `fit` that fails, or its new labels would be put on the previous gallery."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def training_set(
    estimator: Any, X: ArrayLike, y: ArrayLike, dtype: Any = FLOAT_DTYPES
) -> tuple[NDArray[Any], Integers]:
    """`labelled_samples`, with their values checked."""
    samples, codes = labelled_samples(estimator, X, y, dtype)
    check_values(X, samples)
    return samples, codes


def labelled_samples(
    estimator: Any, X: ArrayLike, y: ArrayLike, dtype: Any
) -> tuple[NDArray[Any], Integers]:
    """Samples and class numbers. Sets `classes_` and `sample_shape_`.

    With the dtype "numeric", an array of numbers is never copied.
    """
    samples, labels = validate_data(
        estimator, X, as_labels(y), allow_nd=True, dtype=dtype, ensure_all_finite=False
    )
    if samples.size == 0:
        raise ValueError(f"X has empty samples, of shape {samples.shape[1:]}")
    estimator.classes_, codes = number_labels(labels)
    estimator.sample_shape_ = samples.shape[1:]
    return samples, codes


def new_samples(
    estimator: Any,
    X: ArrayLike,
    *,
    same_shape: bool,
    dtype: Any = FLOAT_DTYPES,
    good_bands: Mask | None = None,
) -> NDArray[Any]:
    """Checked samples for a fitted estimator. Without `same_shape`, only axis 1 must match."""
    check_is_fitted(estimator)
    samples: NDArray[Any] = check_array(X, allow_nd=True, dtype=dtype, ensure_all_finite=False)
    fitted = estimator.sample_shape_
    # scikit-learn compares axis 1 alone, and calls an image's rows its features.
    if same_shape and samples.shape[1:] != fitted and (samples.ndim > 2 or len(fitted) > 1):
        raise ValueError(
            f"X must have shape (n, {', '.join(map(str, fitted))}), as in fit, not {samples.shape}"
        )
    validate_data(estimator, X, reset=False, skip_check_array=True)
    check_values(X, samples, good_bands)
    return samples


def draw_seed(random_state: Any) -> int:
    """One seed from anything that scikit-learn accepts as a `random_state`."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def usable_device(device: torch.device | str) -> torch.device:
    """The device, if the ops can run on it here."""
    with contextlib.suppress(RuntimeError, TypeError):
        chosen = torch.device(device)
        if chosen.type == "cuda" and (chosen.index or 0) >= (count := torch.cuda.device_count()):
            raise ValueError(f"device is '{chosen}', but this machine has {count} CUDA devices")
        if chosen.type in ("cpu", "cuda"):
            return chosen
    raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")


def check_values(X: ArrayLike, samples: NDArray[Any], good_bands: Mask | None = None) -> None:
    """Raise if a good band has masked entries in X, or values that are not finite."""
    bad = np.flatnonzero([] if good_bands is None else ~good_bands)
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        masked = np.ma.getmaskarray(X).any(axis=(0, *range(2, X.ndim)))
        if np.delete(masked, bad).any():
            raise ValueError("X has masked entries: fill or drop them first")
    if samples.dtype.kind != "f":
        return
    for part in slices(len(samples), samples.shape[1:]):
        finite = np.isfinite(samples[part])
        finite[:, bad] = True
        if not finite.all():
            row, *place = map(int, np.unravel_index(finite.argmin(), finite.shape))
            raise ValueError(
                f"X has NaN or infinity in sample {part.start + row}, at {tuple(place)}"
            )
