"""A missing label is refused wherever labels or groups are taken."""

import numpy as np
import pytest

from hsface import KSRVS, BandSelector
from hsface.ksrvs.evaluation import evaluate


class Unknown:
    """Behaves as pandas' NA does."""

    def __ne__(self, other):
        return self

    def __bool__(self):
        raise TypeError("boolean value of NA is ambiguous")


X = np.random.default_rng(0).random((4, 6))
GAPS = {
    "None": ["a", None, "b", "a"],
    "NaN among text": ["a", np.nan, "b", "a"],
    "NaN among numbers": np.array([1, np.nan, 2, 1]),
    "NaT": np.array(["2020", "NaT", "2021", "2020"], "datetime64[Y]"),
    "NA": np.array(["a", Unknown(), "b", "a"], object),
    "masked": np.ma.masked_equal([1, -1, 2, 1], -1),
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
