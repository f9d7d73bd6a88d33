"""The step through the plant, against finite differences and the Riccati equation."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from gymnasium import spaces
from jax.flatten_util import ravel_pytree

import surefoot
from surefoot._control.tasks.task import keywords_of, problem_of
from surefoot._design.task_training import Draws, TaskEpisodes, training_scenarios
from surefoot._learning.update.pathwise import weights_gradient
from surefoot.errors import IncompatibleError

from support.build import without_timings
from support.envs import JaxCounter, JaxTarget, box
from support.plants import LAG_PID, lag_task

STEPS = 100 * 16 * 24


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return surefoot.train("trpo-diff", lag_task(), base=LAG_PID, steps=STEPS, out=tmp_path_factory.mktemp("run"))


def test_it_beats_its_base_by_steps_that_lower_the_cost_within_the_kl_limit(run):
    old, new = (surefoot.evaluate(x, lag_task(), episodes=100, seed=5, info_keys=["broken"]) for x in (LAG_PID, run))
    assert new.mean > 0.6 * old.mean and not new.info["broken"].any()
    assert all(
        x["policy/kl"] <= x["policy/max_kl"] and x["policy/loss"] <= x["policy/loss_before"] for x in run.metrics
    )
    assert run.metrics[-1]["base/return"] == pytest.approx(old.mean, rel=0.1)


def test_it_keeps_margins_that_it_would_otherwise_spend():
    def margin_after_training(bound):
        criteria = {"gain_margin": bound, "phase_margin": 0, "delay_margin": 0}
        task = surefoot.Task(lag_task().plant, **keywords_of(lag_task()) | {"criteria": criteria})
        policy = surefoot.train("trpo-diff", task, base=LAG_PID, steps=STEPS).policy
        cell = surefoot.assess({"trained": policy}, task).cells[0]
        assert cell.evaluation.mean > 0.9 * surefoot.evaluate(LAG_PID, task, episodes=299).mean
        return cell.review.figures["gain_margin/u"]

    wanted = 1.3 * margin_after_training(1.01)
    # The review also tries large steps at that gain, which a hundred updates have hardly met.
    assert margin_after_training(wanted) >= 0.98 * wanted


def test_it_leaves_no_offset(run):
    y = 0.0
    memory = None
    for _ in range(600):
        [u], memory = run.policy.act({"y": y, "y_setpoint": 0.7}, memory)
        y += (1 - np.exp(-0.25)) * (1.15 * u - y)
    assert y == pytest.approx(0.7, abs=1e-4)


def test_the_gradient_is_that_of_finite_differences(run):
    model = run.policy._model
    problem = problem_of(lag_task())
    scenarios = training_scenarios(problem, np.arange(6, dtype=np.uint32).reshape(3, 2))
    source = TaskEpisodes(problem.process, model.wrapper.law, (), problem.ticks)
    still = jnp.zeros((6, 3, 1))
    weights, unravel = ravel_pytree(model.parameters(["policy"]))

    def total(vector, offsets):
        episodes = source.play(model.with_parameters(unravel(vector)), Draws(scenarios, None), offsets)
        return episodes.reward.sum(), episodes

    (_, episodes), slopes = (measured := jax.jit(jax.value_and_grad(total, 1, has_aux=True)))(weights, still)
    gradient = ravel_pytree(jax.jit(lambda *x: weights_gradient(model, *x))(episodes, slopes))[0]
    step = 1e-4 * gradient / np.linalg.norm(gradient)
    ahead, behind = (measured(weights + sign * step, still)[0][0] for sign in (1, -1))
    assert float(ahead - behind) / 2 == pytest.approx(float(gradient @ step), rel=0.02)


def test_it_resumes_exactly_and_its_policy_needs_no_plant(run, tmp_path):
    stop = {"callback": lambda report: report["step"] >= STEPS / 2, "out": tmp_path}
    surefoot.train("trpo-diff", lag_task(), base=LAG_PID, steps=STEPS, **stop)
    resumed = surefoot.resume(tmp_path, env=lag_task())
    assert without_timings(resumed.metrics[50:]) == without_timings(run.metrics[50:])
    reading = {"y": 0.1, "y_setpoint": 0.4}
    assert (
        surefoot.load(tmp_path).act(reading)[0]
        == run.policy.act(reading)[0]
        != run.policy._with(model=run.policy._model.with_authority(0)).act(reading)[0]
    )
    assert surefoot.compare([run.folder, tmp_path]).groups[0].folders == [run.folder, tmp_path]


def test_it_exports_with_its_base(run, tmp_path):
    assert "y_setpoint" in surefoot.export(run.policy, tmp_path / "level.c").with_suffix(".h").read_text()


class Wrapped:
    def __init__(self, task):
        self.unwrapped = task

    def __getattr__(self, name):
        return getattr(self.unwrapped, name)


def test_a_task_in_a_wrapper_still_trains_within_its_limits_and_gets_a_guard():
    run = surefoot.train("trpo-diff", lag_task(), base=LAG_PID, steps=40 * 16 * 24, wrappers=[Wrapped])
    assert run.metrics[-1]["base/beaten"] and run.metrics[-1]["base/broken_gain"] >= 0
    assert run.policy.status(run.policy.act({"y": 9, "y_setpoint": 0.5})[1]) == surefoot.Status.OUT_OF_RANGE


A = np.array([[1.0, 0.2], [0.1, 1.0]])
B = np.array([0.0, 0.2])


@dataclasses.dataclass
class Regulator:
    observation_space = box(shape=(2,))
    action_space = box()
    max_episode_steps = 40

    def reset(self, key):
        state = jax.random.normal(key, (2,))
        return state, state

    def step(self, key, state, action):
        after = A @ state + B * action[0]
        # A square root at 0 has no slope, which must not spoil the other episodes.
        rare = 1e-6 * jnp.sqrt(action[0] ** 2 * (jnp.abs(state[0]) < 2.5))
        return after, after, -(state @ state) - action[0] ** 2 - rare, False, False, {}


@pytest.mark.parametrize("whole_episodes", [True, pytest.param(False, marks=pytest.mark.long)])
def test_on_a_linear_quadratic_problem_it_reaches_the_riccati_cost(whole_episodes):
    """The plant is unstable, so on windows the critic diverges at first."""
    riccati = scipy.linalg.solve_discrete_are(A, B[:, None], np.eye(2), 1)
    policy = surefoot.train("trpo-diff", Regulator(), whole_episodes=whole_episodes).policy
    result = surefoot.evaluate(policy, Regulator(), episodes=100, record=True)
    best = np.mean([episode.obs[0] @ riccati @ episode.obs[0] for episode in result.episodes])
    assert -result.mean == pytest.approx(best, rel=0.02)


class Flat(JaxTarget):
    max_episode_steps = 1

    def step(self, key, target, action):
        return target, target, 1.0 * (action[0] > 0), True, False, {}


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", {}, "use trpo-model with the same base"),
        (JaxCounter(), {"rollout_steps": 3}, "No gradient flows"),
        (JaxTarget(), {}, "whole episodes"),
        (Flat(), {}, "reward has no gradient"),
        (Flat(), {"base": lambda obs: [float(obs[0])]}, "function in jax.numpy"),
    ],
)
def test_what_has_no_gradient_is_refused(env, settings, message):
    with pytest.raises(IncompatibleError, match=message):
        surefoot.train("trpo-diff", env, hidden=[], **settings)


def test_a_learner_is_told_to_use_another_recipe():
    with pytest.raises(IncompatibleError, match="use trpo-model"):
        surefoot.Learner("trpo-diff", box(), spaces.Box(-1, 1))
