"""`trpo-diff` on windows, against finite differences and plants whose best policy is known."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot
from surefoot import terms
from surefoot._learning.envs.env_request import EnvRequest
from surefoot._learning.envs.env_source import EnvSource
from surefoot._learning.models.actor import Actor
from surefoot._learning.models.forward import Forward, Inputs
from surefoot._learning.rollout.opening import open_collector
from surefoot._learning.rollout.scan_collector import rollout_step
from surefoot._learning.rollout.windows import differentiated_rollout
from surefoot.errors import IncompatibleError

from support.build import without_timings
from support.envs import box

SMALL = {"hidden": [8], "critic_hidden": [16]}


class Ledge:
    """Each step pays for being further right, and the episode terminates past 1. Only that speaks against going on."""

    observation_space = box()
    action_space = box(-1, 1)
    max_episode_steps = 50

    def reset(self, key):
        place = jax.random.uniform(key, (1,), minval=-0.5, maxval=0.5)
        return place, place

    def step(self, key, place, action):
        place = place + 0.1 * action + 0.02 * jax.random.normal(key)
        return place, place, 1 + 0.3 * place[0], place[0] > 1, False, {}


class Effort(terms.Term):
    weight: float = 0.0

    def __call__(self, s):
        effort = s.mean(s.differentiable_action(deterministic=True)[..., 0] ** 2)
        return self.weight * effort, {"effort": effort}


def test_each_action_has_the_gradient_of_its_own_discounted_return():
    env = Ledge()
    env.max_episode_steps = 4
    gamma = 0.8
    steps = 6
    rng = np.random.default_rng(0)
    algorithm = surefoot.recipes.trpo_diff().windowed
    model = surefoot.initial_state(algorithm, env.observation_space, env.action_space, **SMALL).model
    weights = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype("f4"), model.parameters(["policy"]))
    actor = Actor(model.with_parameters(weights), deterministic=True)
    collector = open_collector(EnvRequest(EnvSource.of(env), 3, 0))
    collector.reset(actor)
    collector.env_state = collector.env_state.at[0].set(
        1.5
    )  # which terminates at once, so that no action can put it off
    keys, start = collector.begin_rollout(steps)
    _, rollout = eqx.filter_jit(differentiated_rollout)(collector.envs, actor, steps, keys, start, gamma)
    assert rollout.terminated[0, 0] and rollout.truncated[3, 1]

    @jax.jit
    def played(offsets):
        def step(carry, offset):
            return rollout_step(collector.envs, dataclasses.replace(actor, offset=offset), keys, carry)

        _, batch = jax.lax.scan(step, start, offsets)
        return batch, jnp.where(batch.terminated, 0, Forward(model, Inputs.of(batch)).following(batch).value())

    def return_from(first, nudge):
        offsets = np.zeros((steps, 3, 1), "f4")
        offsets[first] = nudge
        batch, next_values = jax.device_get(played(offsets))
        later = next_values[-1]
        for row in reversed(range(first, steps)):
            later = np.where(batch.truncated[row] | batch.terminated[row], next_values[row], later)
            later = batch.reward[row] + gamma * later
        return later

    differences = [(return_from(row, 0.03) - return_from(row, -0.03)) / 0.06 for row in range(steps)]
    assert np.asarray(rollout.action_gradient[..., 0]) == pytest.approx(np.array(differences), abs=3e-4)


def test_it_stops_short_of_a_termination_within_the_kl_limit_and_reports_a_term():
    run = surefoot.train("trpo-diff", Ledge(), steps=400_000, extra_terms=[Effort()], **SMALL)
    assert all(line["policy/kl"] <= line["policy/max_kl"] and line["policy/effort"] >= 0 for line in run.metrics)
    # To follow the reward's gradient earns about 11, and to stay just clear of the edge about 62.
    assert surefoot.evaluate(run.policy, Ledge(), episodes=50).mean > 40


@pytest.mark.long
def test_it_resumes_exactly_in_the_middle_of_its_episodes(tmp_path):
    settings = {"steps": 8 * 16 * 10, "rollout_steps": 10, **SMALL}
    whole = surefoot.train("trpo-diff", Ledge(), **settings)
    surefoot.train("trpo-diff", Ledge(), out=tmp_path, callback=lambda report: report["step"] >= 480, **settings)
    assert without_timings(surefoot.resume(tmp_path, env=Ledge()).metrics) == without_timings(whole.metrics)


class Chaotic:
    """The reward is best at an action of 0.5. It also has a chaotic part, whose gradient grows tenfold in each step."""

    observation_space = box()
    action_space = box(-1, 1)
    max_episode_steps = 1000

    def reset(self, key):
        phase = jax.random.uniform(key, (1,))
        return phase, phase

    def step(self, key, phase, action):
        phase = (10.1 * phase + action) % 1
        return phase, phase, 0.01 * jnp.sin(2 * jnp.pi * phase[0]) - (action[0] - 0.5) ** 2, False, False, {}


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_where_the_gradient_explodes_the_likelihood_ratio_takes_over():
    run = surefoot.train("trpo-diff", Chaotic(), steps=300_000, **SMALL)
    assert np.mean([line["policy/pathwise_share"] for line in run.metrics]) < 0.5
    assert surefoot.evaluate(run.policy, Chaotic()).mean > -20  # an action of 0 earns −250


class Saving(Ledge):
    """An action costs its square now, and pays itself one step later. So the best action is γ/2."""

    max_episode_steps = 20

    def step(self, key, saved, action):
        return 0 * saved, action, saved[0] - action[0] ** 2 - 1, False, False, {}


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("whole_episodes", [False, True])
def test_a_discount_and_a_term_move_the_best_action(whole_episodes):
    """On windows the term is in the reward's units. On whole episodes it is in their cost, about 1 per step."""
    own = {"gamma": 0.6, "whole_episodes": whole_episodes, "extra_terms": [Effort(1.0), terms.Smoothness(0.01)]}
    run = surefoot.train("trpo-diff", Saving(), steps=150_000, hidden=[], **own)
    assert run.policy.act([0.0])[0] == pytest.approx(0.6 / 4, abs=0.02)
    assert {"policy/effort", "policy/action_change"} <= run.metrics[-1].keys()


def test_whole_episodes_refuse_a_term_that_needs_sampled_actions():
    with pytest.raises(IncompatibleError, match="Whole episodes of trpo-diff"):
        surefoot.train("trpo-diff", Ledge(), whole_episodes=True, extra_terms=[terms.Surrogate()], rollout_steps=1)
