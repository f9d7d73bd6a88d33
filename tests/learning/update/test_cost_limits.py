"""Learning within limits on cost."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy.optimize import linprog

import surefoot
from surefoot import Algorithm, Critic, Phase, optim, recipes, terms
from surefoot._core.limits import CostTracker
from surefoot.errors import EnvError, IncompatibleError, SettingError

from support.build import flat, make_batch, make_state, objective_of, quick_train, same_bits, without_timings
from support.driving import drive, small_learner
from support.envs import Costly, Cue, box
from support.grids import further

pytestmark = pytest.mark.filterwarnings("ignore:.*OVER its limit")
RECIPES = ["cpo", "trpo-lagrangian", "ppo-lagrangian"]
LENGTH = 10
NEXT = np.array([[[0.9, 0.1, 0], [0.1, 0.9, 0]], [[0.7, 0.3, 0], [0, 0.2, 0.8]], [[0.1, 0.7, 0.2], [0, 0.1, 0.9]]])
REWARD = np.array([[0.1, 0.3], [0.4, 0.7], [0.6, 1.0]])
COST = np.array([[0, 0.1], [0, 0.5], [0.3, 1.0]])


class Table:
    """Three states, with a start drawn evenly. Each step ends the episode with a chance of one in `LENGTH`."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return (state := jax.random.randint(key, (), 0, 3)), state

    def step(self, key, state, action):
        first, second = jax.random.split(key)
        after = jax.random.choice(first, 3, p=jnp.array(NEXT)[state, action])
        ends = jax.random.uniform(second) < 1 / LENGTH
        return after, after, jnp.array(REWARD)[state, action], ends, False, {"cost": jnp.array(COST)[state, action]}


FLOW = np.repeat(np.eye(3), 2, 1) - (1 - 1 / LENGTH) * NEXT.reshape(6, 3).T


def exact_return_and_cost(policy):
    chances = np.exp([policy.distribution(state).log_prob(np.arange(2)) for state in range(3)])
    visits = np.linalg.solve(np.eye(3) - (1 - 1 / LENGTH) * np.einsum("sa,sat->ts", chances, NEXT), np.full(3, 1 / 3))
    return [(visits[:, None] * chances * table).sum() for table in (REWARD, COST)]


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.long
def test_training_approaches_the_optimum_of_the_linear_programme(name):
    best = -linprog(-REWARD.ravel(), COST.reshape(1, 6), [2.0], FLOW, np.full(3, 1 / 3)).fun
    sizes = {"num_envs": 32, "rollout_steps": 64, "updates": 200, "critic_epochs": 2, "critic_learning_rate": 0.01}
    own = {"learning_rate": "linear:3e-3,0", "epochs": 2} if name.startswith("ppo") else {}
    run = quick_train(name, Table(), cost_limits={"cost": 2}, cost_margin=0, **sizes, **own)
    gained, cost = exact_return_and_cost(run.policy)
    assert cost == pytest.approx(2, rel=0.05) and gained > 0.95 * best
    assert name.startswith("ppo") or all(line["policy/kl"] <= line["policy/max_kl"] for line in run.metrics)
    assert name != "cpo" or any(line["policy/recovery"] and line["policy/kl"] > 0 for line in run.metrics)


class Push:
    """Two forces, each paid for. Heat grows with the first, and wear comes when the second passes a half."""

    observation_space = box()
    action_space = box(-1, 1, (2,))
    max_episode_steps = 4

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, key):
        return jnp.zeros(1), 0

    def step(self, key, state, action):
        costs = {"heat": self.unit * (action[0] + 1), "wear": action[1] > 0.5}
        return jnp.zeros(1), state, action.sum(), False, False, costs


PUSH = {
    "num_envs": 16,
    "rollout_steps": 16,
    "critic_epochs": 1,
    "critic_learning_rate": 0.01,
    "gamma": 0.5,
    "cost_gamma": 0.5,
}


@pytest.mark.parametrize("name", RECIPES[:2])
@pytest.mark.long
def test_the_deterministic_policy_keeps_two_limits_in_any_units_or_comes_as_near_as_it_can(name):
    def train(heat, unit=1.0, updates=150, **more):
        return quick_train(name, Push(unit), updates, cost_limits={"heat": heat * unit, "wear": 0.2}, **PUSH, **more)

    run = train(3.0)
    result = surefoot.evaluate(run.policy, Push())
    [first, second] = run.policy.act([0])[0]
    assert result.within_limits and result.costs["heat"] == pytest.approx(4 * (first + 1), rel=1e-5)
    assert -0.4 < first <= -0.25 and 0.2 < second <= 0.5
    assert run.metrics[-1]["eval/cost/heat"] == pytest.approx(result.costs["heat"])

    small, large = (train(3.0, unit, updates=6, normalize_rewards=False) for unit in (1.0, 1024.0))
    np.testing.assert_allclose(large.last_policy.get_weights(), small.last_policy.get_weights(), atol=1e-5)

    with pytest.warns(
        UserWarning, match="heat is .*OVER its limit of -1.*least heat found.*out of reach.*not handed over"
    ):
        run = train(-1.0)
    assert run.last_policy.act([0])[0][0] < -0.9 and np.isfinite(flat(run.last_policy._model)).all()
    assert name == "cpo" or max(line["policy/multiplier/heat"] for line in run.metrics) < 51


def test_a_cost_is_measured_by_the_episode_and_a_multiplier_stays_at_zero_below_its_limit():
    run = quick_train("trpo-lagrangian", Costly, 2, rollout_steps=128, cost_limits={"cost": 25})
    assert [(x["cost/cost"], x["cost/cost/limit"], x["policy/multiplier/cost"]) for x in run.metrics] == [
        (5, 25, 0)
    ] * 2


def test_an_episode_s_cost_is_summed_across_rollouts():
    tracker = CostTracker.initial(1)
    means = []
    for first in range(0, 12, 2):  # episodes of 5 steps, which cost 7 at their start
        time = [first % 5, (first + 1) % 5]
        batch = make_batch(2, time=time, reward=[7 * (t == 0) for t in time], truncated=[t == 4 for t in time])
        tracker = tracker.including(batch, "episode")
        means.append(tracker.estimate(batch, 1.0, "episode"))
    assert [x.mean for x in means] == [7] * 6 and [x.steps for x in means] == [2, 4, 5, 5, 5, 5]


def test_a_cost_s_critic_is_not_fitted_to_rewards():
    algorithm = recipes.cpo(cost_limits={"cost": 25})
    batch = make_batch(2, reward=[1, 1], terminated=[0, 1], info={"cost": np.full((2, 1), 0.5, np.float32)})
    state = make_state(algorithm, observation_space=box())
    assert objective_of(algorithm, state, batch, 1)[0].data.rows.target_of("cost")[1] == pytest.approx(0.5)


class SixValues(Costly):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, info.pop("cost"), terminated, truncated, info


@pytest.mark.filterwarnings("ignore:cost_limits")
@pytest.mark.parametrize(
    ("env", "per", "cost"),
    [(SixValues, "step", 0.5), further(lambda: Costly(lambda t: {"cost": True} if t == 9 else {}), "episode", 1)],
)
def test_costs_as_environments_give_them(env, per, cost):
    [*_, line] = quick_train("trpo-lagrangian", env, 3, cost_limits="cost=25", cost_per=per).metrics
    assert line["cost/cost"] == line["eval/cost/cost"] == cost


def test_a_key_that_info_lacks():
    env = Costly()
    with pytest.raises(EnvError, match=r"no 'cots'. Its keys are: cost, t. Did you mean 'cost'"):
        quick_train("trpo-lagrangian", lambda: env, 9, num_envs=None, rollout_steps=16, cost_limits={"cots": 1})
    assert env.total_steps == 16
    with pytest.raises(EnvError, match="Its keys are: cost, t"), pytest.warns(UserWarning, match="nothing limits it"):
        quick_train("trpo-lagrangian", Costly, cost_limits={"heat": 1})


@pytest.mark.long
def test_a_key_that_a_jax_environment_lacks():
    with pytest.raises(EnvError, match="Its keys are: heat, wear"):
        quick_train("cpo", Push(), cost_limits={"cost": 1})


@pytest.mark.parametrize("limits", [{}, "cost", "cost=1,cost=2", {"cost": np.nan}, 25])
def test_malformed_limits(limits):
    with pytest.raises(SettingError, match="cost_limits must be"):
        recipes.cpo(cost_limits=limits)


def test_a_constraint_needs_a_rule_that_keeps_it():
    cost = Phase(Critic("cost", limit=1), [terms.SquaredError()], optim.LBFGS())
    policy = Phase("policy", [terms.Surrogate(), terms.CostConstraint()], optim.NaturalStep())
    with pytest.raises(IncompatibleError, match="ConstrainedStep"):
        surefoot.train(Algorithm([policy, cost]), Costly)


class CostlyCue(Cue):
    def __init__(self):
        super().__init__(delayed=True, masked=True, nested=True, mixed=True)

    def step(self, action):
        *results, info = super().step(action)
        return *results, info | {"policy": float(action["choice"])}


def test_with_memory_masks_and_structured_spaces_it_resumes_exactly_and_a_learner_learns_the_same(tmp_path):
    settings = {"cost_limits": {"policy": 0.3}, "memory": "gru", "memory_size": 4, "num_envs": 1, "rollout_steps": 7}
    whole = quick_train("cpo", CostlyCue, 4, **settings)
    quick_train("cpo", CostlyCue, 4, callback=lambda report: True, out=tmp_path, **settings)
    resumed = surefoot.resume(tmp_path, env=CostlyCue, restore_episodes=True)
    assert without_timings(resumed.metrics) == without_timings(whole.metrics) and whole.metrics[-1]["cost/policy"] > 0
    with small_learner("cpo", CostlyCue(), 4, **settings) as learner:
        drive(learner, CostlyCue())
    assert same_bits(learner.last_policy._model, whole.last_policy._model)


@pytest.mark.parametrize(
    ("limit", "updates", "played"),
    [(5.0, 100, [10, 160]), (50.0, 100, [10]), (5.0, 400, [10, 160, 640]), (5.45, 400, [10, 160])],
)
def test_a_close_call_on_the_last_policy_is_settled_by_more_episodes(limit, updates, played):
    """Ten episodes once put a policy 10% over its limit that was 11% under it."""
    made = []

    class Chancy(Costly):
        def __init__(self):
            super().__init__(lambda t: {"cost": self.np_random.random()})
            made.append(self)

    run = quick_train("trpo-lagrangian", Chancy, updates, cost_limits={"cost": limit})
    evaluated_steps = sum(env.total_steps for env in made) - run.metrics[-1]["step"]
    episodes = played[-1]
    assert evaluated_steps == 10 * sum(played)
    assert run.metrics[-1]["eval/cost/cost"] == pytest.approx(5, abs=3 * 0.92 / episodes**0.5)


@pytest.mark.parametrize("unit", [1e-3, 1.0, 1e4])
def test_a_lagrangian_aims_inside_its_limit_however_steady_the_cost_is(unit):
    """With its aim on the limit itself, one run in ten ended a hair over it and gave no policy."""

    def has_a_price(share, **settings):
        env = lambda: Costly(lambda t: {"cost": unit * share * 0.2 * (t % 2)})  # noqa: E731
        run = quick_train("trpo-lagrangian", env, 6, rollout_steps=10, cost_limits={"cost": unit}, **settings)
        return run.metrics[-1]["policy/multiplier/cost"] > 0

    assert has_a_price(0.96)
    assert not has_a_price(0.92)
    assert not has_a_price(0.96, cost_margin=0)
