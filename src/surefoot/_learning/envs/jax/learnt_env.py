"""An ensemble of networks that predict one step serves as a JAX environment."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from gymnasium import Space
from jaxtyping import Array, PyTree

from surefoot._core.arrays import take_rows
from surefoot._core.batch import Batch
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._core.spaces.one_box import box_of
from surefoot._core.units import Units
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.envs.jax.learnt_networks import Examples, Networks, disagreement, outputs_of

# An episode lasts at most this many steps, since the networks' errors compound.
_HORIZON = 100
# This many start states are kept. The number is fixed so that a new fit compiles nothing.
_STARTS = 4096
# The real episodes' first states get this much weight as starts, beside a weight of 1 for all the states.
_SHARE_OF_FIRST_STATES = 1 / 8
# Sparseness is measured against this many random states, which is quicker than against all of them.
_LANDMARKS = 256
# A state's sparseness is its distance from the landmark that has this rank in nearness.
_NEIGHBOURS = 4
# A standard deviation is floored here, so that a constant signal can be standardised.
_SMALLEST_STD = 1e-30
# An episode is cut off only where the members differ by at least this many standard deviations.
_LEAST_DISAGREEMENT = 0.25
# They must also differ by this many times as much as they usually do on the data.
_UNUSUAL_DISAGREEMENT = 3.0
# A predicted state may lie beyond the range that was seen, by this share of that range.
_STATE_EXTRAPOLATION = 1.0
# A predicted reward gets a smaller share, since a policy seeks out rewards that are too high.
_REWARD_EXTRAPOLATION = 0.1


class Transitions(NamedTuple):
    """Real steps are held as [step, ...] arrays, with flat observations and unit actions."""

    states: Any
    actions: Any
    next_states: Any
    rewards: Any
    terminated: Any
    is_first: Any

    @classmethod
    def of(cls, batch: Batch, spec: EnvSpec) -> "Transitions":
        steps = take_rows(batch.replace(memory={}, behaviour=None), np.asarray(batch.valid))

        def flat(obs: PyTree) -> np.ndarray:
            return np.hstack(
                [x.pick(obs).reshape(len(steps.valid), math.prod(x.shape)) for x in spec.observations.leaves]
            )

        states = flat(steps.obs)
        actions = box_of(spec.actions).features(steps.action, np)
        next_states = flat(steps.next_obs)
        # What follows the end of an episode may be anything, even NaN.
        next_states = np.where(np.isfinite(next_states), next_states, states)
        columns = (states, actions, next_states, steps.reward, steps.terminated, steps.time == 0)
        return cls(*(np.asarray(column, np.float32) for column in columns))

    @property
    def inputs(self) -> np.ndarray:
        return np.hstack([self.states, self.actions])

    @property
    def moves(self) -> np.ndarray:
        return self.next_states - self.states


class LearntEnv(eqx.Module):
    """Episodes start from states that were really seen, and each step is that of a member drawn at random."""

    observations: ObservationLayout = eqx.field(static=True)
    actions: ActionLayout = eqx.field(static=True)
    max_episode_steps: int = eqx.field(static=True)
    networks: Networks
    inputs: Units
    moves: Units
    rewards: Units
    bounds: Array
    """The two rows hold the least and the greatest values of the state and, last, of the reward."""
    starts: Array
    most_disagreement: Array

    @classmethod
    def blank(cls, spec: EnvSpec, rng: np.random.Generator) -> Self:
        """Return an unfitted environment whose arrays have their final shapes."""
        state_size = sum(math.prod(leaf.shape) for leaf in spec.observations.leaves)
        action_size = spec.actions.dimensions
        arrays = {
            "networks": Networks.blank(state_size, action_size, rng),
            "inputs": _identity_units(state_size + action_size),
            "moves": _identity_units(state_size),
            "rewards": _identity_units(),
            "bounds": np.zeros((2, state_size + 1)),
            "starts": np.zeros((_STARTS, state_size)),
            "most_disagreement": 0,
        }
        horizon = min(spec.time_limit or _HORIZON, _HORIZON)
        return cls(spec.observations, spec.actions, horizon, **_on_device(arrays))

    @property
    def observation_space(self) -> Space[Any]:
        return self.observations.space

    @property
    def action_space(self) -> Space[Any]:
        return self.actions.space

    def fitted(self, steps: Transitions, room: int, rng: np.random.Generator) -> Self:
        """Fit the networks further, from their current weights. The same `room` for steps compiles nothing again."""
        inputs = _units_of(steps.inputs)
        varies = np.ptp(steps.inputs, axis=0) > 0
        inputs = inputs._replace(stds=np.where(varies, inputs.stds, 1))
        moves = _units_of(steps.moves)
        rewards = _units_of(steps.rewards)

        before = inputs.standard(steps.inputs)
        after = inputs.standard(np.hstack([steps.next_states, steps.actions]))
        examples = Examples(
            before, after, moves.standard(steps.moves), rewards.standard(steps.rewards), steps.terminated
        )
        standard_states = before[:, : steps.states.shape[1]]
        probabilities = _inverse_density(np.column_stack([standard_states, examples.rewards]), rng)
        padded = take_rows(examples, np.arange(room) % len(probabilities))
        networks, usual_disagreement = self.networks.fitted(padded, probabilities, rng)

        start_weights = probabilities + _SHARE_OF_FIRST_STATES * steps.is_first / max(steps.is_first.sum(), 1)
        arrays = {
            "inputs": inputs,
            "moves": moves,
            "rewards": rewards,
            "bounds": self._bounds_of(steps),
            "starts": rng.choice(steps.states, _STARTS, p=start_weights / start_weights.sum()),
            "most_disagreement": max(_UNUSUAL_DISAGREEMENT * usual_disagreement, _LEAST_DISAGREEMENT),
        }
        return dataclasses.replace(self, networks=networks, **_on_device(arrays))

    def error_on(self, steps: Transitions) -> float:
        """Return the root-mean-square error of the members' mean move, in standard deviations."""
        inputs, moves = jax.device_get((self.inputs, self.moves))
        predicted = np.asarray(outputs_of(self.networks.move, inputs.standard(steps.inputs))).mean(0)
        varies = moves.stds > 2 * _SMALLEST_STD
        errors = (predicted - moves.standard(steps.moves))[:, varies]
        return float(np.sqrt(np.mean(errors**2))) if errors.size else 0.0

    def reset(self, key: Array) -> tuple[PyTree, Array]:
        state = jax.random.choice(key, self.starts)
        return self._observed(state), state

    def step(self, key: Array, state: Array, action: Array) -> tuple[Any, Any, Any, Any, Any, dict[str, Any]]:
        unit_action = box_of(self.actions).to_unit(action.ravel())
        low, high = self.bounds

        moves = outputs_of(self.networks.move, self.inputs.standard(jnp.append(state, unit_action)))
        move = self.moves.raw(jax.random.choice(key, moves))
        next_state = jnp.clip(state + move, low[:-1], high[:-1])

        outcomes = outputs_of(self.networks.outcome, self.inputs.standard(jnp.append(next_state, unit_action)))
        reward, termination_logit = outcomes.mean(0)
        reward = jnp.clip(self.rewards.raw(reward), low[-1], high[-1])

        obs = self._observed(next_state)
        terminated = termination_logit > 0
        truncated = disagreement(moves) > self.most_disagreement
        return obs, next_state, reward, terminated, truncated, {}

    def _bounds_of(self, steps: Transitions) -> np.ndarray:
        """Return bounds that reach beyond what was seen, but not beyond the observation space."""
        seen = np.column_stack([steps.next_states, steps.rewards])
        shares = np.append(np.full(steps.states.shape[1], _STATE_EXTRAPOLATION), _REWARD_EXTRAPOLATION)
        margin = np.ptp(seen, axis=0) * shares

        boxes = [leaf.space for leaf in self.observations.leaves]
        space_low = np.hstack([*(np.ravel(box.low) for box in boxes), -np.inf])
        space_high = np.hstack([*(np.ravel(box.high) for box in boxes), np.inf])
        low = space_low.clip(seen.min(0) - margin, seen.min(0))
        high = space_high.clip(seen.max(0), seen.max(0) + margin)
        return np.array([low, high])

    def _observed(self, state: Array) -> PyTree:
        leaves = self.observations.leaves
        ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves])
        parts = jnp.split(state, ends[:-1].tolist())
        return self.observations.nest(part.reshape(leaf.shape) for leaf, part in zip(leaves, parts, strict=True))


def _identity_units(*shape: int) -> Units:
    return Units(np.zeros(shape), np.ones(shape))


def _units_of(values: np.ndarray) -> Units:
    return Units(values.mean(0), np.maximum(values.std(0), _SMALLEST_STD))


def _inverse_density(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a probability for each state, which is higher where the data are sparse.

    Without it, a good policy would fill the data with one state.
    """
    landmarks = states[rng.choice(len(states), min(len(states), _LANDMARKS), replace=False)]
    rank = min(_NEIGHBOURS, len(landmarks))
    distances, _ = scipy.spatial.KDTree(landmarks).query(states, [rank])
    sparseness = distances[:, 0]
    # The cap keeps outliers from taking all the weight.
    sparseness = np.minimum(sparseness, np.quantile(sparseness, 0.9)) + 1e-9
    uniform = 0.2 / len(sparseness)
    return (uniform + 0.8 * sparseness / sparseness.sum()).astype(float)


def _on_device(tree: PyTree) -> PyTree:
    return jax.device_put(jax.tree.map(np.float32, tree))
