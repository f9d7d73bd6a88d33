import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces

import surefoot
from surefoot import Algorithm, Phase, StepReplay
from surefoot._core.arrays import total_bytes
from surefoot._core.scheduling import at_progress
from surefoot._learning.update.base_replay import Sizes
from surefoot._learning.update.step_replay import StepBuffer
from surefoot._learning.update.targets import compute_targets
from surefoot.errors import RunFolderError, SettingError
from surefoot.estimators import OneStep
from surefoot.optim import Minibatch
from surefoot.terms import QLoss

from support.build import linear, make_batch, make_state
from support.envs import Counter, Sampler, box

added = eqx.filter_jit(StepBuffer.added)
draw = eqx.filter_jit(StepBuffer.draw)


def filled(*rollouts, capacity=100, recency=1):
    row = jax.tree.map(lambda x: x[0, 0], rollouts[0])
    buffer = StepReplay(capacity, recency=recency)._empty(row, Sizes(0, 0, rollouts[0].valid.shape[1]))
    for rollout in rollouts:
        buffer = added(buffer, rollout)
    return buffer


def targets(buffer, n_step, q):
    """By the observation that each drawn step starts from, with γ = 0.5 and a constant Q."""
    algorithm = Algorithm([Phase("q", [QLoss()], Minibatch(learning_rate=0))], 0.5, OneStep())
    state = make_state(algorithm, spaces.Discrete(1), box(), critic_network=linear(0, q), normalize_rewards=False)
    batch = draw(buffer, 200, n_step, 0.5, jax.random.key(0))
    found = eqx.filter_jit(lambda *x: compute_targets(*x)[0].rows.targets.q)(
        at_progress(algorithm, 0), state, batch, jax.random.key(0)
    )
    return dict(zip(batch.obs[batch.valid][:, 0].tolist(), found[batch.valid].tolist(), strict=True))


@pytest.mark.parametrize(("ending", "expected"), [("truncated", 3.5), ("terminated", 1.5)])
def test_a_sum_stops_at_its_episode_s_end(ending, expected):
    steps = {"obs": [0, 1, 10, 11], "next_obs": [1, 2, 11, 12], "time": [0, 1, 0, 1], "reward": [1, 1, 100, 100]}
    found = targets(filled(make_batch(4, **steps, **{ending: [0, 1, 0, 0]})), 3, q=8)
    assert found[0] == expected and found.keys() == {0, 1, 10, 11}


def counting(first, last):
    steps = list(range(first, last))
    return make_batch(len(steps), obs=steps, next_obs=[x + 1 for x in steps], time=steps, reward=[x + 1 for x in steps])


def test_the_newest_step_is_not_joined_to_the_oldest():
    assert targets(filled(counting(0, 3), counting(3, 6), capacity=4), 2, q=0) == {3: 6.5, 4: 8, 5: 6}


def test_rollouts_are_joined_only_where_one_goes_on_from_the_other():
    buffer = filled(counting(0, 2), counting(2, 4), counting(7, 9))
    assert targets(buffer, 2, q=0) == {0: 2, 1: 3.5, 2: 5, 3: 4, 7: 12.5, 8: 9}
    assert targets(buffer, 4, q=0)[3] == 4, "a sum that is long enough to reach across the gap"
    assert buffer.held.tolist() == [8] and buffer.steps_held == 6  # each observation once


@pytest.mark.parametrize(("recency", "share"), [(1, 0.25), (2, 0.5)])
def test_draws_favour_the_newest_quarter_as_stated(recency, share):
    buffer = filled(counting(0, 250), counting(250, 500), capacity=400, recency=recency)
    drawn = draw(buffer, 40_000, 1, 0.5, jax.random.key(0))
    assert set(drawn.obs[drawn.valid][:, 0].tolist()) == set(range(101, 500))
    assert (drawn.obs > 400).mean() == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(("steps", "ratio"), [(20_000, 128), (150_000, 128), (300_000, 64), (10**7, 32)])
def test_a_long_run_replays_less_for_each_step(steps, ratio):
    assert [StepReplay(ratio=x)._settled(Sizes(steps, 1, 1))["replay_ratio"] for x in (None, 5)] == [ratio, 5]


@pytest.mark.parametrize("capacity", [3, 4, 9])
def test_a_restored_buffer_draws_the_same_and_may_have_grown(capacity):
    old = filled(counting(0, 3), counting(3, 6), capacity=4)
    saved = jax.tree.map(lambda x: x if isinstance(x, int) else x.copy(), old.snapshot())
    new = filled(counting(0, 3), capacity=capacity).restored(saved)
    assert targets(new, 2, q=0) == targets(old, 2, q=0)
    assert len(targets(added(new, counting(6, 9)), 2, q=0)) == (6 if capacity == 9 else 3)


def test_images_are_held_as_bytes_and_a_snapshot_copies_nothing():
    pixels = np.ones((2, 1, 8, 8), np.uint8)
    buffer = filled(make_batch(2, obs=pixels, next_obs=pixels, time=[0, 1]), capacity=1000)
    assert total_bytes(buffer.places) < 1000 * (64 + 32)
    assert buffer.snapshot()["places"]["obs"].ctypes.data == buffer.places.obs.unsafe_buffer_pointer()


def test_what_will_not_fit_is_refused_before_training(tmp_path, monkeypatch):
    with pytest.raises(SettingError, match=r"replay_capacity .* GB"):
        surefoot.train("trpo-q", lambda: Sampler(box(shape=(1000,)), box(-1, 1)), replay_capacity=10**9)
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    with pytest.raises(RunFolderError, match="Checkpoints of a full replay"):
        surefoot.train("trpo-q", Counter, steps=1000, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
