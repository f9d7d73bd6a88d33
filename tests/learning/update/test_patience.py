"""Rewards that only price effort are overlooked, and no others."""

import dataclasses

import equinox as eqx
import gymnasium
import numpy as np
import pytest

import surefoot
from surefoot import recipes
from surefoot._learning.update.patience import with_patience

from support.build import make_state, random_batch
from support.envs import box

ALGORITHM = recipes.trpo(patience=1.0)


def rewards_after(patience, state, batch, reward):
    algorithm = dataclasses.replace(ALGORITHM, patience=patience)
    return np.asarray(eqx.filter_jit(with_patience)(algorithm, state.model, batch.replace(reward=reward)).reward)


def uneventful(count, distribution="squashed", steps=64, seed=0):
    """Return a state, a batch in which no episode terminates, and the actions as the environment got them."""
    state = make_state(ALGORITHM, box(-1, 1, (count,)), distribution=distribution)
    batch = random_batch(state, steps=steps, seed=seed)
    sample = np.asarray(batch.action)
    actions = {"squashed": np.tanh(sample), "gaussian": sample.clip(-1, 1), "beta": sample}[distribution]
    return state, batch.replace(terminated=np.zeros_like(batch.terminated)), actions


@pytest.mark.parametrize(("count", "distribution"), [(1, "squashed"), (5, "gaussian"), (3, "beta"), (20, "squashed")])
def test_any_price_on_effort_is_levelled_and_a_trace_of_the_task_is_kept(count, distribution):
    state, batch, actions = uneventful(count, distribution)
    rng = np.random.default_rng(count)
    for _ in range(20):
        prices = rng.exponential(size=(2, count)) * (rng.random((2, count)) < 0.6)
        prices[rng.integers(2), rng.integers(count)] = 1
        unit = 10 ** rng.uniform(-4, 4)
        price = unit * (rng.normal() - actions**2 @ prices[0] - np.abs(actions) @ prices[1])
        valid = rng.random(price.shape) < 0.9
        rollout = batch.replace(valid=valid)
        reward = np.where(valid, price, np.nan).astype(np.float32)
        assert np.ptp(rewards_after(1.0, state, rollout, reward)[valid]) == 0
        halved = (price + price[valid].mean()) / 2
        assert rewards_after(0.5, state, rollout, reward)[valid] == pytest.approx(
            halved[valid], abs=1e-5 * unit * count
        )

        size = price.std()
        goal = np.zeros(price.shape)
        goal[tuple(np.argwhere(valid)[7])] = size
        others = [goal, 0.05 * size * batch.obs[..., 0], 0.1 * size * actions[..., 0], -2 * price]
        for other in others:
            kept = (reward + other).astype(np.float32)
            np.testing.assert_array_equal(rewards_after(1.0, state, rollout, kept), kept)


def test_a_price_stands_without_patience_beside_an_end_or_in_too_few_rows():
    state, batch, actions = uneventful(2)
    reward = -(actions**2).sum(-1)
    ends = batch.terminated.copy()
    ends[5, 1] = True
    few = np.zeros_like(batch.valid)
    few[:2] = True
    for patience, rollout in [
        (None, batch),
        (0.0, batch),
        (1.0, batch.replace(terminated=ends)),
        (1.0, batch.replace(valid=few)),
    ]:
        np.testing.assert_array_equal(rewards_after(patience, state, rollout, reward), reward)


class Idle(gymnasium.Env):
    """Effort costs, and brings nothing."""

    observation_space = box(-1, 1, (1,))
    action_space = box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -float(action[0] ** 2), False, False, {}


def test_a_run_keeps_its_noise_while_it_is_patient_and_then_saves_effort():
    def rewards(**settings):
        sizes = {"steps": 40 * 256, "num_envs": 4, "rollout_steps": 64, "hidden": [8], "critic_hidden": [8]}
        run = surefoot.train("trpo", lambda: gymnasium.wrappers.TimeLimit(Idle(), 64), max_kl=0.02, **sizes, **settings)
        return np.array([line["reward/mean"] for line in run.metrics])

    patient = rewards()
    assert patient[20:28].mean() < 3 * rewards(patience=0)[20:28].mean()
    assert patient[-3:].mean() > patient[20:28].mean() / 2


def test_choices_and_unbounded_actions_may_stand_beside_the_priced_ones():
    space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(3), box(-5, 5, (2,)), box(-np.inf, np.inf, (1,))])
    state = make_state(ALGORITHM, space, distribution="gaussian", memory="gru")
    batch = random_batch(state, steps=32)
    batch = batch.replace(terminated=np.zeros_like(batch.terminated))
    choice, bounded, unbounded = map(np.asarray, batch.action)
    price = -(bounded.clip(-1, 1) ** 2).sum(-1) - np.abs(unbounded[..., 0])
    assert np.ptp(rewards_after(1.0, state, batch, price)) == 0
    with_a_choice = price + np.float32(0.1) * (choice.reshape(price.shape) == 1)
    np.testing.assert_array_equal(rewards_after(1.0, state, batch, with_a_choice), with_a_choice)
