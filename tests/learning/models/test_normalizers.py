import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot._core.spaces import ObservationLayout
from surefoot._learning.models.moments import Moments
from surefoot._learning.models.normalizers import Normalizers

from support.build import collect, make_batch
from support.envs import Counter, box

include = jax.jit(Moments.including)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e4, 1), (0, 1e-6), (0, 1e30)])
def test_the_moments_are_those_of_all_the_valid_data(offset, scale):
    rng = np.random.default_rng(0)
    data = (offset + scale * (rng.normal(size=(6, 50, 2)) + np.arange(6)[:, None, None])).astype(np.float32)
    valid = rng.random((6, 50)) < 0.8
    valid[2] = False
    moments = Moments.initial(2)
    for values, rows in zip(np.where(valid[..., None], data, np.nan), valid, strict=True):
        moments = include(moments, values, rows)
    assert moments.count == valid.sum()
    assert_allclose(moments.mean, data[valid].astype(float).mean(0), rtol=1e-6)
    assert_allclose(moments.std, data[valid].astype(float).std(0), rtol=2e-4)


def filters_with(layout, mean, std):
    moments = {"observation": Moments(np.float32(1), np.float32([mean]), np.float32([std]))}
    return Normalizers(moments, Moments.initial(1), True, True), layout.leaves[0]


def test_unsigned_observations_do_not_wrap_around():
    layout = ObservationLayout(box(0, 255, dtype=np.uint8))
    normalizers, part = filters_with(layout, 100, 200)
    assert normalizers.features(part, layout.read(np.uint8([0]))) == -0.5


def test_features_are_clipped_and_a_constant_one_is_zero():
    layout = ObservationLayout(box())
    batch = make_batch(7, obs=[0.1] * 7)
    normalizers = Normalizers.initial(layout, True, True).including_observations(layout, batch)
    assert normalizers.features(layout.leaves[0], np.float32([[0.1], [5]])).tolist() == [[0], [10]]


def test_the_running_return_restarts_at_truncation_and_carries_across_rollouts():
    batches, _ = collect(lambda: Counter(2, truncates=True), steps=3, count=1, rollouts=2)
    carried = np.zeros(1, np.float32)
    seen = []
    for batch in batches:
        carried, values = batch.running_returns(0.5, carried)
        seen += values[:, 0].tolist()
    assert seen == [1, 1.5] * 3


def reward_filter(rewards):
    layout = ObservationLayout(box())
    batch = make_batch(len(rewards), reward=rewards)
    discounted = batch.running_returns(0.9, np.zeros(1, np.float32))[1]
    return Normalizers.initial(layout, True, True).including_returns(discounted, batch.valid)


def test_rewards_are_divided_by_the_deviation_of_the_return_and_clipped():
    assert_allclose(reward_filter([-2, 2]).rewards(np.float32([1, 1000])), [0.5, 10])


def test_rewards_that_hardly_vary_are_not_all_clipped_alike():
    low, high = reward_filter([99.9, 100.1]).rewards(np.float32([99.9, 100.1]))
    assert low < high < 10
    assert reward_filter([0, 0]).rewards(np.float32(1)) == 1
