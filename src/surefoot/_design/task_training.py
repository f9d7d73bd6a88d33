"""`trpo-diff` on a task: the gradient runs through the one closed loop, on scenarios that are made harder."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._control.controllers.residual import Correction, ResidualLaw
from surefoot._control.simulation import Trace, play, start
from surefoot._control.tasks.criteria import Penalty, blamed_excess, limit_penalty
from surefoot._control.tasks.faults import Perturbation
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.process import Process
from surefoot._control.tasks.scenarios import Scenario, towards_corners
from surefoot._control.tasks.task import Task, problem_of
from surefoot._control.tuning.legs import TOLERATED
from surefoot._control.tuning.passages import needs_a_passage, with_passage
from surefoot._control.tuning.requirements import Shortfalls
from surefoot._control.tuning.trials import hard_points
from surefoot._core.batch import Batch
from surefoot._core.compiling import bind
from surefoot._core.effort import Effort
from surefoot._core.gradients import with_finite_gradients, without_gradient
from surefoot._design.correction import CorrectionWrapper
from surefoot._design.hand_over import compile_ahead
from surefoot._design.networks import NetworkCorrection
from surefoot._design.playing import TASK_INFO
from surefoot._design.training_criteria import TrainingCriteria
from surefoot._learning.envs.jax.jax_envs import JaxEnvs
from surefoot._learning.learners.pathwise_learner import EpisodeSource, PathwiseLearner
from surefoot._learning.models.model import Model
from surefoot._learning.rollout.differentiable import EnvEpisodes, Episodes
from surefoot.terms._pathwise import CRITERIA_PENALTY, EXCESS, PENALTY, SHORTFALL, STAKE, USUAL_COST

# This share of the episodes lie near a corner of the ranges, and this share of the inputs are perturbed.
_CORNER_SHARE = 0.5
_PERTURBED_SHARE = 0.5
# This share of the episodes are those at which a review has failed, if one has.
_HARD_SHARE = 0.15
# In this share, the gain is at the margin that the task asks for. Such an episode is not held to the limits.
_MARGIN_SHARE = 0.18
# A perturbation multiplies or divides the gain by at most this, and adds at most 0.5 × (dead time + 1.5 ticks).
_MOST_GAIN = 2.0
_MOST_DELAY = 0.5
# A perturbation's running mean has a time constant of a quarter of the duration.
_MEAN_RATE_PER_DURATION = 4
# A change of the action from one tick to the next is this much further than a steady one of the same size.
_CHATTER_WEIGHT = 10.0
# A feature varies by at least this many spans. Magnifying one that the base hardly moves would chase noise.
_LEAST_SPREAD = 0.15
# The penalty of a criterion begins this far inside its bound, since one step may go some way towards it.
_PENALTY_REACH = 0.05


class TaskLearner(PathwiseLearner):
    """A task's criteria are constraints of the step, and its corners are where a controller fails."""

    _episodes: "TaskEpisodes | None" = None

    def _source(self, envs: JaxEnvs) -> EpisodeSource:
        wrapper = cast(CorrectionWrapper | None, self.state.model.wrapper)
        source = partial(EpisodeSource, chatter_weight=_CHATTER_WEIGHT, least_spread=_LEAST_SPREAD, effort=Effort.SOME)
        is_plain = isinstance(envs.env, Task) and set(envs.request.info_keys) <= set(TASK_INFO)
        if not is_plain or wrapper is None or wrapper.description is None:
            request = dataclasses.replace(envs.request, info_keys=tuple({*envs.request.info_keys, "excess"}))
            return source(_WrappedTaskEpisodes(JaxEnvs(request, envs.env), wrapper))
        problem = problem_of(envs.env)
        if wrapper.law.base is not None:
            compile_ahead(self.policy, problem)
            if needs_a_passage(problem) and wrapper.law.base.is_compiled:
                problem = with_passage(problem, wrapper.law.base)
        penalties = tuple(criterion.penalty for criterion in problem.criteria if criterion.penalty is not None)
        criteria = TrainingCriteria.of(problem, wrapper.law, np.random.default_rng(self.plan.run.seed))
        self._episodes = TaskEpisodes(problem.process, wrapper.law, penalties, problem.ticks, criteria)

        def draw(keys: np.ndarray) -> Draws:
            scenarios = training_scenarios(problem, keys, criteria.requirements.gain_margins)
            return Draws(scenarios, criteria.strays(np.random.default_rng(keys.ravel())))

        return source(self._episodes, draw)

    def mends_the_base(self) -> bool:
        """Say whether the correction meets margins or criteria on steps which its base alone misses."""
        if self._episodes is None:
            return False
        arrays, others = eqx.partition(dataclasses.replace(self.state.model, wrapper=None), eqx.is_array)
        worst = bind(_worst_at_rest, (self._episodes, others), effort=Effort.LEAST)
        return bool(worst(arrays, np.float32(1)) <= TOLERATED < worst(arrays, np.float32(0)))


class Draws(NamedTuple):
    """An update's episodes, and how far from rest the slopes of its network are taken."""

    scenarios: Scenario
    strays: Any


def training_scenarios(problem: Problem, keys: np.ndarray, gain_margins: Any = 1.0) -> Scenario:
    """Give a scenario for each key. Many lie near a corner, many are perturbed, and some are at a margin."""
    scenarios = problem.scenarios
    inputs = len(problem.spec.inputs)
    rngs = [np.random.default_rng(key) for key in keys]
    uniform = np.array([rng.random(scenarios.dimensions + 3 + 3 * inputs, np.float32) for rng in rngs])
    noise = np.array([rng.standard_normal(scenarios.noise_shape(1)[1:], np.float32) for rng in rngs])
    points, of_loop, of_inputs = np.split(uniform, [scenarios.dimensions, scenarios.dimensions + 3], 1)
    corner, hard_choice, _ = of_loop.T
    perturbed, gain, delay = np.split(of_inputs, 3, 1)
    points = np.where(corner[:, None] < _CORNER_SHARE, towards_corners(points), points)
    if problem.hard_points:
        hard = hard_points(problem)[(len(problem.hard_points) * hard_choice).astype(int)]
        points = np.where(corner[:, None] < _HARD_SHARE, hard, points)
    scenario = scenarios.at(points, noise)
    is_perturbed = perturbed < _PERTURBED_SHARE
    is_at_margin = np.array([rng.random(1) < _MARGIN_SHARE for rng in rngs]) & (np.max(gain_margins) > 1)
    gains = np.where(is_at_margin, gain_margins, _MOST_GAIN ** (is_perturbed * (2 * gain - 1)))
    # A mean that never moves stays at the command that holds the start.
    mean_rates = np.where(is_at_margin[:, 0], 0, min(_MEAN_RATE_PER_DURATION / problem.ticks, 1))
    fault = Perturbation(
        gain=gains.astype(np.float32),
        delay=(is_perturbed & ~is_at_margin) * delay * _MOST_DELAY * (scenario.delay + 1.5),
        mean_rate=mean_rates.astype(np.float32),
        is_whole=is_at_margin,
        first_command=_first_commands(problem, rngs) if problem.logged else None,
    )
    return scenario._replace(fault=fault)


def _first_commands(problem: Problem, rngs: list[np.random.Generator]) -> np.ndarray:
    """A log does not show from which command the controller will start. Its usual one is only the log's middle."""
    guard = problem.spec.guard
    anywhere = np.array([rng.uniform(guard.low, guard.high) for rng in rngs])
    is_perturbed = np.array([rng.random(1) < _PERTURBED_SHARE for rng in rngs])
    return np.where(is_perturbed, anywhere, guard.rest).astype(np.float32)


class _OffsetCorrection(Correction):
    """The network's action with an offset, so that a gradient can be taken with respect to each action."""

    network: NetworkCorrection
    offset: Any
    gain: Any = 1.0

    def start(self) -> PyTree:
        return self.network.start()

    def __call__(self, memory: PyTree, features: PyTree) -> tuple[Array, PyTree]:
        action, memory = self.network(memory, features)
        return with_finite_gradients(self.gain * (action + self.offset)), memory


class TaskEpisodes(Episodes):
    """A task's episodes. Each has a `Scenario`, with a `Perturbation` as its fault."""

    process: Process
    law: ResidualLaw
    penalties: tuple[Penalty, ...] = eqx.field(static=True)
    ticks: int = eqx.field(static=True)
    criteria: TrainingCriteria | None = None

    def traces(self, model: Model, scenarios: Scenario, offsets: Array) -> Trace:
        """The arrays are [tick, episode, ...]."""
        network = NetworkCorrection.of(model)

        def one(scenario: Scenario, offsets: Array) -> Trace:
            def law_at(offset: Array) -> ResidualLaw:
                return dataclasses.replace(self.law, correction=_OffsetCorrection(network, offset))

            command = cast(Perturbation, scenario.fault).first_command
            first = start(self.process, law_at(offsets[0]), scenario, np.int32(0), command)
            return play(self.process, law_at, scenario, first, of_each_tick=offsets)[1]

        # A rollout may be set to be shorter than an episode, or longer.
        noise = scenarios.noise[:, np.minimum(np.arange(len(offsets) + 1), self.ticks)]
        return jax.vmap(one, (0, 1), 1)(scenarios._replace(noise=noise), offsets)

    def play(self, model: Model, draws: Draws, offsets: Array) -> Batch:
        trace = self.traces(without_gradient(model), draws.scenarios, offsets)
        features, memory = trace.report
        is_at_margin = jnp.reshape(cast(Perturbation, draws.scenarios.fault).is_whole, -1)
        excess = jnp.where(is_at_margin, -1, trace.excess)
        time = np.broadcast_to(np.arange(len(offsets), dtype=np.int32)[:, None], trace.cost.shape)
        episodes = Batch(
            obs=features,
            action=None,
            log_prob=None,  # type: ignore[arg-type]
            reward=-trace.cost,
            terminated=jnp.zeros(time.shape, bool),
            truncated=jnp.asarray(time + 1 == self.ticks),
            next_obs=None,
            time=jnp.asarray(time),
            valid=jnp.asarray(time < self.ticks),
            memory=memory,
            info={"excess": excess, "broken": (excess > 0).astype(float)},
        )
        episodes = _with_limits(episodes, self.penalties)
        stake = self.process.cost.stake
        episodes = _with_rows(episodes, {USUAL_COST: stake.usual / self.ticks, STAKE: stake.amount})
        if self.criteria is None:
            return episodes
        requirements = self.criteria.requirements
        figures = jax.vmap(requirements.episode_figures, 1, 1)(trace._replace(report=None))
        _, of_means, _ = requirements.of_episodes(figures, 1 / time.shape[1])
        never_rests = self.process.cost.terminal is not None or requirements.is_following
        strays = self.criteria.along(features, draws.strays) if never_rests else draws.strays
        at_rest = self.shortfalls_at_rest(model, strays)
        penalty = sum(at_rest._replace(of_means=of_means).penalties(_PENALTY_REACH).values(), 0.0)
        # The means of a few hard episodes are too uncertain to refuse a step on.
        return _with_rows(episodes, {CRITERIA_PENALTY: penalty, SHORTFALL: at_rest.worst()})

    def shortfalls_at_rest(self, model: Model, strays: Any, share: Any = 1.0) -> Shortfalls:
        """These are of the margins and the steps, with this share of the correction."""
        criteria = cast(TrainingCriteria, self.criteria)
        law = dataclasses.replace(self.law, correction=_OffsetCorrection(NetworkCorrection.of(model), 0.0, share))
        return Shortfalls({}, {}, criteria.of_points(law, strays), criteria.of_experiments(law, self.process))


def _worst_at_rest(fixed: tuple[TaskEpisodes, Model], arrays: Model, share: Array) -> Array:
    episodes, others = fixed
    return episodes.shortfalls_at_rest(eqx.combine(arrays, others), 0.0, share).worst()


class _WrappedTaskEpisodes(EnvEpisodes):
    """A task inside the user's wrappers is played as any environment is, but its limits are still priced."""

    def play(self, model: Model, draws: Array, offsets: PyTree) -> Batch:
        return _with_limits(super().play(model, draws, offsets), (limit_penalty,))


def _with_rows(episodes: Batch, added: dict[str, Any]) -> Batch:
    """Put each of these numbers in every row of `info`."""
    return episodes.replace(info=episodes.info | {key: jnp.full(episodes.time.shape, x) for key, x in added.items()})


def _with_limits(episodes: Batch, penalties: tuple[Penalty, ...]) -> Batch:
    excess = blamed_excess(jnp.where(episodes.valid, episodes.info["excess"], -1))
    penalty = sum(each({"excess": excess}) for each in penalties)
    added = {EXCESS: excess, PENALTY: jnp.broadcast_to(penalty / len(excess), excess.shape)}
    return episodes.replace(info=episodes.info | added)
