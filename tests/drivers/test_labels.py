"""A missing label is refused wherever labels or groups are taken, and others stay apart."""

from decimal import Decimal

import numpy as np
import pytest

from hsface import KSRVS, BandSelector, FaceGallery
from hsface.ksrvs.evaluation import evaluate


class Unknown:
    """Behaves as pandas' NA does."""

    def __ne__(self, other):
        return self

    def __bool__(self):
        raise TypeError("boolean value of NA is ambiguous")

    def __repr__(self):
        return "<NA>"


X = np.random.default_rng(0).random((4, 6))
GAPS = {
    "None": ["a", None, "b", "a"],
    "NaN among text": ["a", np.nan, "b", "a"],
    "NaN among numbers": np.array([1, np.nan, 2, 1]),
    "NaT": np.array(["2020", "NaT", "2021", "2020"], "datetime64[Y]"),
    "NA": np.array(["a", Unknown(), "b", "a"], object),
    "masked": np.ma.masked_equal([1, -1, 2, 1], -1),
    "masked in a list": list(np.ma.masked_equal(["a", "?", "b", "a"], "?")),
    "NaN among bytes": [b"a", np.nan, b"b", b"a"],
    "NaN in a column": [["a"], [np.nan], ["b"], ["a"]],
    "NaN among decimals": [Decimal(text) for text in ("1", "nan", "2", "1")],
    "StringDType": np.array(["a", np.nan, "b", "a"], np.dtypes.StringDType(na_object=np.nan)),
}
CALLS = {
    "fit": lambda y: KSRVS().fit(X, y),
    "score": lambda y: KSRVS().fit(X, [0, 1, 0, 1]).score(X, y),
    "evaluate": lambda y: evaluate(X, y),
    "select": lambda y: BandSelector(2).fit(X, y),
    "groups": lambda y: BandSelector(2).fit(X, [0, 1, 0, 1], groups=y),
}


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize("call", CALLS)
def test_a_missing_label_is_named(call, gap):
    name = "groups" if call == "groups" else "y"
    with pytest.raises(ValueError, match=f"^{name} has no label for sample 1$"):
        CALLS[call](GAPS[gap])


@pytest.mark.parametrize("gap", GAPS)
def test_a_gallery_enrols_nobody_under_a_missing_name(tmp_path, gap):
    with pytest.raises(ValueError, match=r"^sample 1 has no name"):
        FaceGallery(tmp_path / "people").enroll(X, GAPS[gap])


@pytest.mark.parametrize(
    "y", [[b"1", 1, b"1", 1], np.array(["a", "b", "a", "b"], np.dtypes.StringDType())]
)
def test_labels_come_back_as_given(y):
    assert KSRVS().fit(X, y).predict(X).tolist() == list(y)


def test_pandas_nullable_integers_are_not_rounded():
    y = pytest.importorskip("pandas").Series([2**60, 2**60 + 1] * 2, dtype="Int64")
    assert KSRVS().fit(X, y).predict(X).tolist() == y.tolist()


def test_evaluation_needs_labels():
    with pytest.raises(ValueError, match="needs one label each"):
        evaluate(X, None)


def test_an_array_in_a_name_s_place_removes_nobody(tmp_path):
    (gallery := FaceGallery(tmp_path / "people")).enroll(X, list("abab"))
    with pytest.raises(ValueError, match="has nobody named"):
        gallery.remove(np.array(["a", "b"]))
