"""What all collectors share."""

import abc
from types import ModuleType
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np

from surefoot._core.batch import Batch, View
from surefoot._core.seeds import Stream, key_data
from surefoot._models.actor import Actor, Decision
from surefoot._rollout.envs import EnvRequest, EnvSpec, Outcome


class Collector(abc.ABC):
    spec: EnvSpec
    count: int
    simulators: frozenset[int] = frozenset()
    """The ids of the objects in this process that it steps."""

    @abc.abstractmethod
    def reset(self, actor: Actor) -> None:
        """Start a new episode in every environment."""

    @abc.abstractmethod
    def collect(self, actor: Actor, steps: int, active: np.ndarray | None = None) -> Batch:
        """The next `steps` steps of every environment, on the host.

        With `active`, only those environments play, and each only to the end of its episode; all other
        rows are invalid. Call `reset` before any of them plays again.
        """

    @abc.abstractmethod
    def restart(self, actor: Actor, tick: int) -> None:
        """`reset`, on random streams that depend only on the seed and `tick`."""

    @abc.abstractmethod
    def snapshot(self) -> "Snapshot": ...

    @abc.abstractmethod
    def restore(self, actor: Actor, snapshot: "Snapshot", may_replay: bool) -> str | None:
        """Go on from a snapshot. Where that cannot be exact, `restart` and give the reason."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Snapshot(NamedTuple):
    """A collector between two rollouts. Each array, and the list, has an entry per environment."""

    tick: int
    arrays: dict[str, np.ndarray]
    episodes: list[dict[str, Any]]


class Position(NamedTuple):
    """Where the environments stand between two steps."""

    view: View
    time: Any
    memory: dict[str, Any]
    tick: Any
    """Steps taken side by side, which keys the noise. It wraps around as a uint32."""

    def after(self, decision: Decision, outcome: Outcome, xp: ModuleType) -> "Position":
        goes_on = outcome.valid & ~(outcome.terminated | outcome.truncated)
        return Position(outcome.current, (self.time + 1) * goes_on, decision.memory, xp.add(self.tick, 1))


def batch_row(position: Position, decision: Decision, outcome: Outcome) -> dict[str, Any]:
    """The fields of a `Batch` for one step. A dict is cheaper to make, and a host loop makes one per step."""
    return {
        "obs": position.view.obs,
        "action": decision.sample,
        "log_prob": decision.log_prob,
        "reward": outcome.reward,
        "terminated": outcome.terminated,
        "truncated": outcome.truncated,
        "next_obs": outcome.arrived.obs,
        "time": position.time,
        "valid": outcome.valid,
        "mask": position.view.mask,
        "next_mask": outcome.arrived.mask,
        "memory": position.memory,
        "info": outcome.info,
        "behaviour": decision.distribution,
    }


def keys_by_environment(request: EnvRequest, stream: Stream, count: int) -> np.ndarray:
    return np.array([key_data(request.seed, stream, request.first_index + index) for index in range(count)])


def blank_row(actor: Actor, spec: EnvSpec, info_keys: tuple[str, ...]) -> Batch:
    """The shapes and types of one step of one environment, found without taking one."""
    options, number, flag = sum(spec.actions.mask_sizes), np.zeros(1, np.float32), np.zeros(1, bool)
    view = View(spec.observations.blank((1,)), np.ones((1, options), bool) if options else None)
    position = Position(view, np.zeros(1, np.int32), actor.initial_memory(1), np.uint32(0))
    decision = eqx.filter_eval_shape(Actor.decide, actor, *position[:3], np.zeros((1, 2), np.uint32), position.tick)
    outcome = Outcome(number, flag, flag, flag, dict.fromkeys(info_keys, number), view, view)
    row = Batch(**batch_row(position, decision, outcome))
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), row)
