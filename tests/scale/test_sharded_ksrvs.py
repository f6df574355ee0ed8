"""`ShardedKSRVS` on real processes, against one `KSRVS` of all the samples."""

import os
import signal

import numpy as np
import pytest
import torch.distributed as dist
from numpy.testing import assert_array_equal

from hsface.ksrvs import KSRVS, sharded
from hsface.ksrvs.sharded import ShardedKSRVS
from scale.ranks import on_ranks


def people(seed, shape, count=12, each=5):
    """Synthetic samples in a random order, some enrolled twice under two names, and probes."""
    rng = np.random.default_rng(seed)
    faces, y = rng.random((count, *shape)), rng.permutation(np.arange(count).repeat(each))
    X = faces[y] + 0.3 * rng.random((len(y), *shape))
    X[-3:] = X[:3]
    return X, y, np.concatenate([X[:4], faces, rng.random((3, *shape))])


def own(array, cuts):
    return np.split(array, cuts[: dist.get_world_size() - 1])[dist.get_rank()]


def assert_same_answers(found, expected, probes):
    assert_array_equal(found.classes_, expected.classes_, strict=True)
    assert_array_equal(found.predict(probes), expected.predict(probes), strict=True)
    assert_array_equal(found.decision_function(probes), expected.decision_function(probes))
    ours, theirs = (model.identify(probes, 0.1, None) for model in (found, expected))
    assert ours.threshold == theirs.threshold
    assert_array_equal(ours.known, theirs.known)
    for name in ("labels", "residuals", "match"):
        assert_array_equal(getattr(ours.ranking, name), getattr(theirs.ranking, name), strict=True)
    assert str(ours.ranking.images) == str(theirs.ranking.images)


def match_one_process():
    sharded._MOST_FETCHED = 20_000
    for seed, (shape, dtype, cuts, settings) in enumerate(
        [
            ((20,), np.float32, [25, 40], {"n_neighbors": 6}),
            ((20,), np.float64, [0, 1], {}),
            ((14, 12), np.float32, [60, 60], {"n_neighbors": 20}),
            ((3, 13, 15), np.float32, [7, 33], {}),
            ((6, 5), np.float32, [30, 30], {"virtual": "noise", "random_state": 3}),
        ]
    ):
        X, y, probes = people(seed, shape)
        X, y = X.astype(dtype), np.char.add("p", y.astype(str)) if seed % 2 else y
        expected, found = KSRVS(**settings).fit(X, y), ShardedKSRVS(**settings)
        assert_same_answers(found.fit(own(X, cuts), own(y, cuts)), expected, probes.astype(dtype))
        found.fit_described(own(expected.describe(X), cuts), own(y, cuts), shape)
        assert_array_equal(found.predict(probes), expected.predict(probes))
    X, y, probes = people(5, (20,))
    X[y < 6] += 20  # so close together that their probes take another mu
    found = ShardedKSRVS().fit(own(X, [25, 40]), own(y, [25, 40]))
    assert_same_answers(found, KSRVS().fit(X, y), np.concatenate([probes, probes + 20]))


def keep_labels_of_several_types_apart():
    X, rank, count = np.eye(3), dist.get_rank(), dist.get_world_size()
    for y in ([1, "1", 2], [2**63 - 1, 2**63, 2**63 + 1]):
        model = ShardedKSRVS().fit(X[[rank]], [y[rank]])
        assert model.predict(X[:count]).tolist() == y[:count]


def raise_together():
    X, y, probes = people(0, (9,))
    last = dist.get_rank() == dist.get_world_size() - 1
    model, spoiled = ShardedKSRVS().fit(X, y), np.nan if last else 1
    before = model.predict(probes)
    for call, message in [
        (lambda: model.fit(X * spoiled, y), r"rank \d: X has NaN"),
        (lambda: model.fit(X[:0] if last else X, y), r"rank \d: "),
        (lambda: model.fit(X[:, last:], y), "one shape and precision"),
        (lambda: model.fit(X.astype(np.float32) if last else X, y), "one shape and precision"),
        (lambda: model.fit([], []), "no samples on any rank"),
        (lambda: ShardedKSRVS(5 + last).fit(X, y), "n_neighbors must be the same"),
        (lambda: model.predict(probes * spoiled), r"rank \d: X has NaN"),
        (lambda: model.predict(probes[last:]), "X must be the same"),
        (lambda: model.rank(probes, 1 - last), "n_candidates must be the same"),
        (lambda: model.identify(probes, 0.5 - last), "false_accept_rate must be the same"),
        (lambda: model.threshold(1e-9), "too small"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(model.predict(probes), before)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    "check", [match_one_process, keep_labels_of_several_types_apart, raise_together]
)
def test_ranks(count, check):
    on_ranks(count, check)


def lose_rank_1_after_the_search():
    X, y, probes = people(0, (9,))
    model = ShardedKSRVS().fit(X, y)
    if dist.get_rank() == 1:
        model.gallery_.take = lambda indices: os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="a rank was lost"):
        model.predict(probes)


def test_a_killed_rank_ends_the_call():
    on_ranks(2, lose_rank_1_after_the_search, lost=[1])
