"""An ensemble of networks that predict one step, as a JAX environment."""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.spatial
from gymnasium import Space
from jaxtyping import Array, PyTree

from surefoot._control.plants.ensemble import Units
from surefoot._core.arrays import take_rows
from surefoot._core.batch import Batch
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._envs.env_request import EnvSpec
from surefoot._models.bases import box_of
from surefoot._models.layers import orthogonal

_MEMBERS, _WIDTHS = 4, (128, 128)
_GRADIENT_STEPS, _BATCH, _LEARNING_RATE, _DECAY = 2000, 128, 4e-3, 0.01
# In standard deviations. A larger error, as at a contact, counts only by its size.
_SMALL_ERROR = 0.1
_HORIZON, _STARTS, _SHARE_OF_FIRST_STATES = 100, 4096, 1 / 8
_LANDMARKS, _NEIGHBOURS = 256, 4
# An episode is cut off where the members differ by this many standard deviations, and by this many times the usual.
_LEAST_DISAGREEMENT, _UNUSUAL = 0.25, 3.0
# Of the range that was seen: how far a state, and a reward, may be predicted beyond it.
_STATES_BEYOND, _REWARDS_BEYOND = 1.0, 0.1


class Transitions(NamedTuple):
    """[step, ...], with flat observations and unit actions."""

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

        box = box_of(spec.actions)
        actions = steps.action.clip(np.where(box.bounded_below, -1, -np.inf), np.where(box.bounded_above, 1, np.inf))
        # What follows the end of an episode may be anything, even NaN.
        states, after = flat(steps.obs), flat(steps.next_obs)
        columns = states, actions, np.where(np.isfinite(after), after, states), steps.reward, steps.terminated
        return cls(*(np.asarray(x, np.float32) for x in (*columns, steps.time == 0)))

    @property
    def inputs(self) -> np.ndarray:
        return np.hstack([self.states, self.actions])

    @property
    def targets(self) -> np.ndarray:
        return np.column_stack([self.next_states - self.states, self.rewards])


class LearntEnv(eqx.Module):
    """Episodes start from states that were really seen, and each step is that of a member drawn at random.

    A member gives the change of the state, the reward, and the logit of the episode's end.
    """

    layers: list[tuple[Array, Array]]
    """The weights and biases of each, with a leading axis for the members."""
    inputs: Units
    targets: Units
    bounds: Array
    """The least and the most of the state and the reward."""
    starts: Array
    most_disagreement: Array
    observations: ObservationLayout = eqx.field(static=True)
    actions: ActionLayout = eqx.field(static=True)
    max_episode_steps: int = eqx.field(static=True)

    @classmethod
    def blank(cls, spec: EnvSpec, rng: np.random.Generator) -> Self:
        size = sum(math.prod(leaf.shape) for leaf in spec.observations.leaves)
        widths = size + spec.actions.dimensions, *_WIDTHS, size + 2
        layers = [
            (np.array([orthogonal(rng, a, b) for _ in range(_MEMBERS)]), np.zeros((_MEMBERS, b)))
            for a, b in itertools.pairwise(widths)
        ]
        units = (Units(np.zeros(count), np.ones(count)) for count in (widths[0], size + 1))
        arrays = _placed((layers, *units, np.zeros((2, size + 1)), np.zeros((_STARTS, size)), 0))
        return cls(*arrays, spec.observations, spec.actions, min(spec.time_limit or _HORIZON, _HORIZON))

    @property
    def observation_space(self) -> Space[Any]:
        return self.observations.space

    @property
    def action_space(self) -> Space[Any]:
        return self.actions.space

    def fitted(self, steps: Transitions, room: int, rng: np.random.Generator) -> Self:
        """It goes on from its own weights. With the same `room` for steps, nothing is compiled again."""
        inputs, targets = (Units(x.mean(0), np.maximum(x.std(0), 1e-30)) for x in (steps.inputs, steps.targets))
        inputs = inputs._replace(stds=np.where(np.ptp(steps.inputs, axis=0) > 0, inputs.stds, 1))
        table = inputs.standard(steps.inputs), targets.standard(steps.targets), steps.terminated
        chances = _evenly(table[0][:, : steps.states.shape[1]], rng)
        draws = rng.choice(len(chances), (_MEMBERS, _GRADIENT_STEPS, _BATCH), p=chances).astype(np.int32)
        layers, usual = _fit(self.layers, take_rows(table, np.arange(room) % len(chances)), draws)
        chances += _SHARE_OF_FIRST_STATES * steps.is_first / max(steps.is_first.sum(), 1)
        arrays = {
            "inputs": inputs,
            "targets": targets,
            "bounds": self._bounds_of(steps),
            "starts": rng.choice(steps.states, _STARTS, p=chances / chances.sum()),
            "most_disagreement": max(_UNUSUAL * float(usual), _LEAST_DISAGREEMENT),
        }
        return dataclasses.replace(self, layers=layers, **_placed(arrays))

    def error_on(self, steps: Transitions) -> float:
        """Of the members' mean, in standard deviations of what they predict."""
        predicted = np.asarray(_outputs(self.layers, np.float32(self.inputs.standard(steps.inputs)))).mean(0)
        errors = (predicted[:, :-1] - np.asarray(self.targets.standard(steps.targets)))[:, self.targets.stds > 1e-30]
        return float(np.sqrt(np.mean(errors**2))) if errors.size else 0.0

    def reset(self, key: Array) -> tuple[PyTree, Array]:
        state = jax.random.choice(key, self.starts)
        return self._observed(state), state

    def step(self, key: Array, state: Array, action: Array) -> tuple[Any, Any, Any, Any, Any, dict[str, Any]]:
        given = jnp.append(state, box_of(self.actions).to_unit(action.ravel()))
        outputs = _outputs(self.layers, self.inputs.standard(given)[None])[:, 0]
        chosen = jax.random.choice(key, outputs)
        after = jnp.clip(jnp.append(state, 0) + self.targets.means + self.targets.stds * chosen[:-1], *self.bounds)
        is_unknown = _disagreement(outputs) > self.most_disagreement
        return self._observed(after[:-1]), after[:-1], after[-1], chosen[-1] > 0, is_unknown, {}

    def _bounds_of(self, steps: Transitions) -> np.ndarray:
        """Beyond what was seen, but not beyond the observation's space."""
        seen, boxes = np.column_stack([steps.next_states, steps.rewards]), [x.space for x in self.observations.leaves]
        spare = np.ptp(seen, axis=0) * np.append(np.full(steps.states.shape[1], _STATES_BEYOND), _REWARDS_BEYOND)
        low = np.hstack([*(np.ravel(box.low) for box in boxes), -np.inf])
        high = np.hstack([*(np.ravel(box.high) for box in boxes), np.inf])
        return np.array([low.clip(seen.min(0) - spare, seen.min(0)), high.clip(seen.max(0), seen.max(0) + spare)])

    def _observed(self, state: Array) -> PyTree:
        leaves = self.observations.leaves
        parts = jnp.split(state, np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1].tolist())
        return self.observations.nest(part.reshape(leaf.shape) for leaf, part in zip(leaves, parts, strict=True))


def _evenly(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A chance for each that grows with the room around it. A good policy would fill the data with one state."""
    others = states[rng.choice(len(states), min(len(states), _LANDMARKS), replace=False)]
    room = scipy.spatial.KDTree(others).query(states, [min(_NEIGHBOURS, len(others))])[0][:, 0]
    room = np.minimum(room, np.quantile(room, 0.9)) + 1e-9
    return (0.2 / len(room) + 0.8 * room / room.sum()).astype(float)


def _placed(tree: PyTree) -> PyTree:
    return jax.device_put(jax.tree.map(np.float32, tree))


def _member(layers: list[tuple[Array, Array]], rows: Array) -> Array:
    for weight, bias in layers[:-1]:
        rows = jax.nn.silu(rows @ weight + bias)
    return rows @ layers[-1][0] + layers[-1][1]


@jax.jit
def _outputs(layers: list[tuple[Array, Array]], rows: Any) -> Array:
    """[member, row, output]"""
    return jnp.stack([_member(take_rows(layers, index), rows) for index in range(_MEMBERS)])


def _disagreement(outputs: Array) -> Array:
    return jnp.sqrt(outputs[..., :-2].var(0).mean(-1))


@jax.jit
def _fit(layers: PyTree, table: PyTree, draws: Array) -> tuple[PyTree, Array]:
    """The new weights, and a disagreement that few real steps exceed."""
    adam = optax.adamw(optax.cosine_decay_schedule(_LEARNING_RATE, _GRADIENT_STEPS), weight_decay=_DECAY)

    def loss(own: PyTree, rows: Array) -> Array:
        inputs, targets, terminated = take_rows(table, rows)
        outputs = _member(own, inputs)
        errors = optax.huber_loss(outputs[:, :-1], targets, delta=_SMALL_ERROR) / _SMALL_ERROR
        return errors.mean() + optax.sigmoid_binary_cross_entropy(outputs[:, -1], terminated).mean()

    def descend(carry: PyTree, rows: Array) -> tuple[PyTree, None]:
        own, moments = carry
        changes, moments = adam.update(jax.grad(loss)(own, rows), moments, own)
        return (optax.apply_updates(own, changes), moments), None

    # One member after another, since a CPU is slow at batched products of matrices.
    layers = jax.lax.map(lambda x: jax.lax.scan(descend, (x[0], adam.init(x[0])), x[1])[0][0], (layers, draws))
    return layers, jnp.quantile(_disagreement(_outputs(layers, table[0][draws[0, :16].ravel()])), 0.95)
