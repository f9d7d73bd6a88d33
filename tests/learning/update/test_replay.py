import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import surefoot
from surefoot import Replay
from surefoot._learning.update.base_replay import Lesson, Sizes
from surefoot._learning.update.replay import ReplayBuffer
from surefoot.errors import SettingError

from support.build import make_batch
from support.envs import Sampler, box

KEY = jax.random.key(0)


def rollout(number, steps=4, envs=2):
    """Each reward is 100·rollout + 10·environment + step."""
    return make_batch(steps, envs, reward=np.float32(100 * number + 10 * np.arange(envs) + np.arange(steps)[:, None]))


def buffer_of(replay, rollouts=0):
    buffer = replay._empty(jax.tree.map(lambda x: x[0, 0], rollout(0)), Sizes(0, 4, 2))
    for number in range(rollouts):
        buffer, _ = buffer.added(rollout(number))
    return buffer


def batches_of(replay, rollouts):
    buffer = buffer_of(replay)
    next_lesson = eqx.filter_jit(ReplayBuffer.lesson)
    for number in range(rollouts):
        buffer, lesson = next_lesson(buffer, replay, rollout(number), KEY)
        yield jax.device_get(lesson.batch)


def test_the_oldest_sequences_leave_first_and_the_newest_are_always_used():
    *_, batch = batches_of(Replay(24, ratio=2), 5)
    assert batch.valid.all() and (batch.weight == 1).all()
    assert batch.reward[0, :2].tolist() == [400, 410]
    assert sorted(batch.reward[0, 2:]) == [200, 210, 300, 310]
    assert (np.diff(batch.reward, axis=0) == 1).all()


def test_sequences_that_do_not_divide_a_rollout_are_padded():
    [batch] = batches_of(Replay(length=3), 1)
    assert sorted(batch.reward[batch.valid]) == [0, 1, 2, 3, 10, 11, 12, 13]
    assert batch.valid.sum(0)[:4].tolist() == [3, 1, 3, 1]


def test_nothing_is_replayed_before_the_minimum_fill_and_the_shape_never_changes():
    batches = list(batches_of(Replay(80, ratio=1, start=24), 4))
    assert [batch.valid.sum() for batch in batches] == [8, 8, 16, 16]
    assert {batch.valid.shape for batch in batches} == {(4, 4)}


def refreshed(buffer, slots, errors, priority="max"):
    return buffer.refreshed(Replay(alpha=1, priority=priority), Lesson(None, slots=slots), lambda: errors)


def ranked_buffer():
    return refreshed(buffer_of(Replay(24), rollouts=3), np.arange(6), np.tile([3, 6, 1, 5, 2, 4.0], (4, 1)))


def drawn(buffer, count, beta=1.0):
    """Rounds of six draws, each on a key of its own."""
    draw = jax.vmap(lambda key: buffer.draw(6, Replay(alpha=0.7, beta=beta), key))
    return jax.device_get(jax.jit(draw)(jax.random.split(KEY, count)))


def test_draws_follow_the_ranks_and_are_stratified():
    expected = np.array([4, 1, 6, 2, 5, 3]) ** -0.7
    expected *= 6 / expected.sum()
    counts = (drawn(ranked_buffer(), 4000).slots[..., None] == np.arange(6)).sum(1)
    assert_allclose(counts.mean(0), expected, atol=0.03)
    assert (np.abs(counts - expected) < 2).all()  # independent draws would miss by 2 in one round of six


def test_full_beta_undoes_the_priorities(float64):
    draw = drawn(ranked_buffer(), 10)
    assert np.ptp(draw.probability * draw.weight, axis=1).max() < 1e-12 and (draw.weight.max(1) == 1).all()
    half = drawn(ranked_buffer(), 10, beta=0.5)
    assert np.ptp(half.probability**0.5 * half.weight, axis=1).max() < 1e-12


def test_new_sequences_enter_at_the_top_and_evicted_ones_lose_their_rank():
    buffer, new = refreshed(ranked_buffer(), np.array([0, 1]), np.zeros((4, 2))).added(rollout(3))
    assert set(np.argsort(-np.bincount(drawn(buffer, 200).slots.ravel()))[:2]) == set(new.tolist()) == {0, 1}


@pytest.mark.parametrize(("priority", "expected"), [("max", 9), ("mean", 3)])
def test_a_priority_is_the_largest_or_the_mean_error(priority, expected):
    buffer = refreshed(ranked_buffer(), np.array([2]), np.array([[1], [9], [1], [1.0]]), priority)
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
