from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.tasks.scenarios import towards_corners
from surefoot._control.tasks.task import Task, TaskState

_CORNER_SHARE, _TAMPERED_SHARE = 0.5, 0.5
# The most that is added to the loop: a factor on its gain, and a share of its dead time with a tick and a half.
_MOST_GAIN, _MOST_DELAY = 2.0, 0.5
_LEAST_DELAY_TICKS = 0.1
# Of an input's range. It is enough to show a thin margin, and too little to make large moves timid.
_MOST_ADDED = 0.03
# A tick that is a tenth beyond what a model knows costs as much as an error of a whole span.
_STRANGENESS_WEIGHT = 10.0


class HardenedState(NamedTuple):
    task: TaskState
    gain: Array
    delay: Array
    delayed: Array
    """The last command, after an all-pass filter of that delay."""
    steady: Array
    """Its running mean, which the gain leaves as it is."""
    destabilised: Array


class HardenedTask:
    """A task to train on. Many episodes lie near its corners, and many have another gain, more delay or less stability.

    Training would otherwise spend all of the loop's margins on a slightly lower cost.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._wiring, self.max_episode_steps = task, task._wiring, task.max_episode_steps
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.correction_margin = task._correction_margin

    def reset(self, key: Array) -> tuple[dict[str, Array], HardenedState]:
        task, (point_key, noise_key, own_key) = self._task, jax.random.split(key, 3)
        point = jax.random.uniform(point_key, (task._scenarios.dimensions,))
        corner, tampered, gain, delay = jax.random.uniform(own_key, (4, len(task.plant.inputs)))
        scenario = task._scenarios.at(jnp.where(corner[0] < _CORNER_SHARE, towards_corners(point), point))
        state, is_tampered = task._begun(scenario, np.int32(0)), tampered < _TAMPERED_SHARE
        gain, delay = (
            _MOST_GAIN ** (is_tampered * (2 * gain - 1)),
            is_tampered * delay * _MOST_DELAY * (scenario.delay + 1.5),
        )
        destabilised = jax.random.uniform(jax.random.fold_in(own_key, 1))
        hardened = HardenedState(state, gain, delay, state.last, state.last, destabilised)
        return task._observed(state, task._noise(noise_key)), hardened

    def step(self, key: Array, state: HardenedState, action: Array) -> tuple[Any, Any, Any, Any, Any, dict[str, Any]]:
        task, command = self._task, self._task._reached(state.task, action)
        filtered = state.task.last + (1 - state.delay) / (1 + state.delay) * (command - state.delayed)
        delayed = jnp.where(state.delay < _LEAST_DELAY_TICKS, command, filtered)
        steady = state.steady + (delayed - state.steady) * min(4 / self.max_episode_steps, 1)
        most = _MOST_ADDED * (task.action_space.high - task.action_space.low)
        added = jnp.clip(steady + state.gain * (delayed - steady) - command, -most, most)
        sent = jnp.clip(command + added, task.action_space.low, task.action_space.high)
        plant = task._dynamics.destabilised(state.task.plant, state.destabilised * (state.task.lost_cost == 0))
        obs, after, reward, _, _, info = task._stepped(key, state.task._replace(plant=plant), command, sent)
        reward -= _STRANGENESS_WEIGHT * task._dynamics.strangeness(after.plant)
        return obs, state._replace(task=after, delayed=delayed, steady=steady), reward, False, False, info
