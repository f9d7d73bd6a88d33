import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import surefoot
from surefoot import Replay
from surefoot._update.replay import ReplayBuffer
from surefoot.errors import SettingError

from support.build import make_batch
from support.envs import Sampler, box

RNG = np.random.default_rng(0)


def rollout(number, steps=4, envs=2):
    """Each reward is 100·rollout + 10·environment + step."""
    return make_batch(steps, envs, reward=np.float32(100 * number + 10 * np.arange(envs) + np.arange(steps)[:, None]))


def buffer_of(replay, rollouts=0, steps=4):
    buffer = ReplayBuffer(replay, jax.tree.map(lambda x: x[0, 0], rollout(0)), steps, 2)
    for number in range(rollouts):
        buffer.add(rollout(number, steps))
    return buffer


def test_the_oldest_sequences_leave_first_and_the_newest_are_always_used():
    batch, _ = buffer_of(Replay(24, ratio=2), rollouts=4).batch_with(rollout(4), 1.0, RNG)
    assert batch.valid.all() and (batch.weight == 1).all()
    assert batch.reward[0, :2].tolist() == [400, 410]
    assert sorted(batch.reward[0, 2:]) == [200, 210, 300, 310]
    assert (np.diff(batch.reward, axis=0) == 1).all()


def test_sequences_that_do_not_divide_a_rollout_are_padded():
    batch, _ = buffer_of(Replay(length=3), steps=4).batch_with(rollout(0), 1.0, RNG)
    assert sorted(batch.reward[batch.valid]) == [0, 1, 2, 3, 10, 11, 12, 13]
    assert batch.valid.sum(0)[:4].tolist() == [3, 1, 3, 1]


def test_nothing_is_replayed_before_the_minimum_fill_and_the_shape_never_changes():
    buffer = buffer_of(Replay(80, ratio=1, start=24))
    batches = [buffer.batch_with(rollout(number), 1.0, RNG)[0] for number in range(4)]
    assert [batch.valid.sum() for batch in batches] == [8, 8, 16, 16]
    assert {batch.valid.shape for batch in batches} == {(4, 4)}


def ranked_buffer(**settings):
    buffer = buffer_of(Replay(24, alpha=0.7, **settings), rollouts=3)
    buffer.refresh(np.arange(6), np.tile([3, 6, 1, 5, 2, 4.0], (4, 1)))
    return buffer


def test_draws_follow_the_ranks_and_are_stratified():
    expected = np.array([4, 1, 6, 2, 5, 3]) ** -0.7
    counts = np.bincount(ranked_buffer().draw(1000, 1.0, RNG).slots)
    assert_allclose(counts, 1000 * expected / expected.sum(), atol=2)  # independent draws would miss by about 12


def test_full_beta_undoes_the_priorities():
    draw = ranked_buffer().draw(50, 1.0, RNG)
    assert np.ptp(draw.probability * draw.weight) < 1e-12 and draw.weight.max() == 1
    half = ranked_buffer().draw(50, 0.5, RNG)
    assert np.ptp(half.probability**0.5 * half.weight) < 1e-12


def test_new_sequences_enter_at_the_top_and_evicted_ones_lose_their_rank():
    buffer = ranked_buffer()
    buffer.refresh(np.array([0, 1]), np.zeros((4, 2)))
    new = buffer.add(rollout(3))
    assert set(np.argsort(-np.bincount(buffer.draw(1000, 1.0, RNG).slots))[:2]) == set(new) == {0, 1}


@pytest.mark.parametrize(("priority", "expected"), [("max", 9), ("mean", 3)])
def test_a_priority_is_the_largest_or_the_mean_error(priority, expected):
    buffer = ranked_buffer(priority=priority)
    buffer.refresh(np.array([2]), np.array([[1], [9], [1], [1.0]]))
    assert buffer.priorities[2] == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replay_capacity": 10**10}, r"needs 56\d,\d\d\d\.\d GB"),
        ({"replay_capacity": 10}, "must hold one rollout"),
        ({"replay_capacity": 5000, "replay_start": 6000}, "more than replay can hold"),
    ],
)
def test_impossible_sizes_are_refused_at_the_start(settings, message):
    def frames():
        return Sampler(box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(2))

    with pytest.raises(SettingError, match=message):
        surefoot.train("trpo-replay", frames, **settings)
