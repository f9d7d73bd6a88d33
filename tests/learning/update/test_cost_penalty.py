"""Limits on cost under trpo-q."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot import Algorithm, CostPenalty, recipes
from surefoot._core.limits import CostEstimate
from surefoot._learning.update.base_replay import Sizes
from surefoot._learning.update.cost_penalty import Price, penalised
from surefoot.errors import IncompatibleError, SettingError

from support.build import KEY, make_batch, make_state, without_timings
from support.envs import box

LIGHT = {"replay_batch": 256, "replay_ratio": 16, "critic_hidden": [16], "hidden": [], "critic_bins": 31}
LIGHT |= {"critic_learning_rate": 0.01, "target_rate": 0.3, "gamma": 0.5}


class Heater:
    """The reward is the power, and the wear grows as its square. So a limit of 0.25 a step allows a power of 0.5."""

    observation_space = box()
    action_space = box(0, 1)
    max_episode_steps = 4

    def reset(self, key):
        return jnp.zeros(1), 0

    def step(self, key, state, action):
        return jnp.zeros(1), state, action[0], False, False, {"wear": 1000 * action[0] ** 2}


def test_it_spends_its_budget_and_no_more_and_resumes_exactly(tmp_path):
    settings = {"cost_limits": {"wear": 1000}, "steps": 40_000, "cost_integral": 0.01, **LIGHT}
    whole = surefoot.train("trpo-q", Heater(), **settings)
    assert 0.4 < whole.policy.act([0.0])[0][0] <= 0.5
    assert all(line["policy/kl"] <= line["policy/max_kl"] for line in whole.metrics)
    surefoot.train("trpo-q", Heater(), out=tmp_path, callback=lambda report: report["step"] > 8000, **settings)
    resumed = surefoot.resume(tmp_path, env=Heater())
    assert without_timings(resumed.metrics)[-2] == without_timings(whole.metrics)[-2]


def test_a_drawn_step_pays_for_every_cost_that_its_target_sums():
    obs = {"obs": [0, 1, 2], "next_obs": [1, 2, 3], "time": [0, 1, 2], "terminated": [0, 0, 1]}
    rollout = make_batch(3, reward=[1, 2, 4], info={"wear": np.float32([[0], [10], [np.nan]])}, **obs)
    row = jax.tree.map(lambda x: x[0, 0], rollout)
    buffer = surefoot.StepReplay(100, recency=1)._empty(row, Sizes(0, 0, 1)).added(rollout)
    # Rewards of size 2, and a cost that is 10 whenever it occurs.
    prices = {"wear": Price(0, 4.0, 25.0, 2.5)}
    drawn = buffer.draw(50, 3, 0.5, jax.random.key(0), lambda steps: penalised(prices, {"wear": 1.5}, steps))
    found = dict(zip(drawn.obs[drawn.valid][:, 0].tolist(), drawn.reward[drawn.valid].tolist(), strict=True))
    assert found == pytest.approx({0: 1 + (2 - 3) / 2 + 4 / 4, 1: (2 - 3) + 4 / 2, 2: 4})


@pytest.mark.parametrize("rarity", [1, 10])
def test_the_unit_of_a_price_does_not_depend_on_how_rare_the_cost_is(rarity):
    costs = np.where(np.arange(20) % rarity, 0, 5).astype(np.float32)[:, None]
    rollout = make_batch(20, reward=[-2] * 20, info={"wear": costs})
    estimate = CostEstimate(*np.ones(6))
    price = CostPenalty({"wear": 1})._adapted(Price.initial(), estimate, "wear", rollout, 1.0)
    assert price.unit == pytest.approx(2 / 5)


def test_what_would_ignore_the_limits_is_refused():
    with pytest.raises(SettingError, match="replay_data holds no costs"):
        surefoot.train("trpo-q", Heater(), cost_limits={"wear": 1}, replay_data="episodes.csv")
    with pytest.raises(IncompatibleError, match="needs a StepReplay"):
        Algorithm(recipes.trpo().phases, cost_penalty=CostPenalty({"wear": 1}))
    limited = recipes.trpo_q(cost_limits={"wear": 1})
    with pytest.raises(IncompatibleError, match="Use Learner"):
        surefoot.update(limited, make_state(limited, box(0, 1), box()), make_batch(2), KEY)
    with pytest.raises(SettingError, match="cost_limits"):
        recipes.cpo(cost_limits=None)
