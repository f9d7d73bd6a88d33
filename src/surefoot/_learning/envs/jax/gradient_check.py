"""This finds out whether a JAX environment's gradient tells how an action changes what comes later.

The first action of some episodes is nudged, and the gradient is compared with central differences.
"""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from surefoot._core.arrays import select, take_rows, with_types_of
from surefoot._core.effort import Effort, jit
from surefoot._core.gradients import with_finite_gradients
from surefoot._learning.envs.jax.jax_envs import JaxEnvs
from surefoot.errors import IncompatibleError, SurefootError

_EPISODES = 64
# The episodes are followed for 2 to this many steps: few for a chaotic simulator, and many for a dead time.
_MOST_STEPS = 128
# The actions are random within this distance of the middle of their range, whose ends are ±1.
_ACTION_SPREAD = 0.5
# The first action moves by these amounts. Two small ones tell a slope from rounding, and a large one finds a jump.
_NUDGES = np.array([0.01, 0.03, 0.5], np.float32)
# A slope counts as measured where the two small nudges agree on it to within this share.
_AGREEMENT = 0.1
# The gradient is wrong where it misses a measured slope by more than this share.
_TOLERANCE = 0.5
# A verdict needs this many measured slopes, since a few may agree by chance.
_LEAST_MEASURED = 8
_ADVICE = "Use trpo, which needs no gradient."


class _Slopes(NamedTuple):
    """These say how one later quantity of each episode follows its first action."""

    gradient: Float[np.ndarray, " episode"]
    differences: Float[np.ndarray, "nudge episode"]

    @property
    def responds(self) -> bool:
        return bool(np.nan_to_num(self.differences).any())

    @property
    def is_cut(self) -> bool:
        """It is true if the quantity follows the action, and the gradient is absent or mostly wrong."""
        if not self.gradient.any():
            return self.responds
        fine, coarse, _ = self.differences
        is_measured = np.abs(fine - coarse) < _AGREEMENT * np.abs(fine)
        is_wrong = np.abs(self.gradient - fine) > _TOLERANCE * np.abs(fine)
        return bool(is_measured.sum() >= _LEAST_MEASURED and is_wrong[is_measured].mean() > 0.5)


def check_gradient(envs: JaxEnvs, steps: int) -> None:
    """Refuse an environment with continuous actions, if a gradient through `steps` of its steps would mislead."""
    if steps < 2:
        return
    rewards, observations = _measure(envs, min(steps, _MOST_STEPS))
    if rewards.is_cut:
        raise IncompatibleError(
            "trpo-diff needs a gradient through the environment's state, and here it is lost: an action changes later "
            "rewards, but their gradient does not show how. Look for stop_gradient, rounding or a reward that only "
            f"jumps. {_ADVICE}"
        )
    if observations.responds and not rewards.gradient.any():
        fault = "In a trial, actions moved the observations but no later reward had a gradient, as with a sparse reward"
        warnings.warn(f"{fault}. trpo-diff may learn nothing here. {_ADVICE}", stacklevel=1)
    elif observations.is_cut:
        fault = "No true gradient passes through the environment's observations"
        warnings.warn(f"{fault}, so trpo-diff's steps ignore how the policy reacts to them.", stacklevel=1)


def _measure(envs: JaxEnvs, steps: int) -> tuple[_Slopes, _Slopes]:
    """Return the slopes of the later rewards, and those of the observations."""
    rng = np.random.default_rng(0)
    blank = envs.spec.actions.blank(_EPISODES)
    actions = jax.tree.map(lambda x: _ACTION_SPREAD * _uniform(rng, (steps, *x.shape)), blank)
    directions = jax.tree.map(lambda x: _uniform(rng, x.shape), blank)
    weights = jax.tree.map(lambda x: _uniform(rng, x.shape), envs.spec.observations.blank((_EPISODES,)))
    horizons = np.geomspace(2, steps, _EPISODES).round()

    def outcomes(nudges: Array) -> Float[Array, "2 episode"]:
        nudged = jax.tree.map(lambda x, way: jnp.asarray(x).at[0].add(nudges[:, None] * way), actions, directions)
        return _later_sums(envs, nudged, weights, horizons)

    def with_gradients(nudges: Array) -> tuple[Array, Array]:
        values, pull_back = jax.vjp(outcomes, nudges)
        one_at_a_time = jnp.eye(2, dtype=values.dtype)[..., None].repeat(_EPISODES, -1)
        [gradients] = jax.lax.map(pull_back, one_at_a_time)
        return values, gradients

    compiled = jit(with_gradients, Effort.LEAST)

    def played(nudge: float) -> tuple[np.ndarray, np.ndarray]:
        return jax.device_get(compiled(np.full(_EPISODES, nudge, np.float32)))

    try:
        _, gradients = played(0.0)
    except SurefootError:
        raise
    except (ValueError, NotImplementedError) as error:  # as for a while_loop or a callback
        message = f"trpo-diff cannot take a gradient through this environment. {_ADVICE} JAX says: {error}"
        raise IncompatibleError(message) from error
    differences = np.stack([(played(nudge)[0] - played(-nudge)[0]) / (2 * nudge) for nudge in _NUDGES], 1)
    return _Slopes(gradients[0], differences[0]), _Slopes(gradients[1], differences[1])


def _later_sums(envs: JaxEnvs, actions: PyTree, weights: PyTree, horizons: np.ndarray) -> Float[Array, "2 episode"]:
    """Play the actions. Up to each episode's horizon, sum the rewards but the first, and the weighted observations."""
    steps = len(jax.tree.leaves(actions)[0])
    keys = jax.random.split(jax.random.key(0), (steps + 1, _EPISODES))
    first_state, _ = envs.reset(keys[0])

    def step(carry: PyTree, given: tuple[Array, Array, PyTree]) -> tuple[PyTree, Array]:
        time, step_keys, action = given
        state, is_active = with_finite_gradients(carry)
        moved, result = envs.advance(step_keys, state, with_finite_gradients(action), jnp.full(_EPISODES, time))
        goes_on = is_active & ~(result.terminated | result.truncated) & (time + 1 < horizons)
        weighted = jax.tree.map(lambda x, weight: (x * weight).reshape(_EPISODES, -1), result.arrived.obs, weights)
        observed = jnp.concatenate(jax.tree.leaves(weighted), 1).sum(1)
        sums = jnp.stack([jnp.where(is_active & (time > 0), result.reward, 0), jnp.where(goes_on, observed, 0)])
        return (select(goes_on, moved, state), goes_on), sums

    start = first_state, jnp.ones(_EPISODES, bool)
    given = jnp.arange(steps), keys[1:], actions
    carry_types, _ = jax.eval_shape(step, start, take_rows(given, 0))
    _, sums = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), with_types_of(carry_types, start), given)
    return sums.sum(0)


def _uniform(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.uniform(-1, 1, shape).astype(np.float32)
