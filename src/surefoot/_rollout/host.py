from typing import Any

import jax
import numpy as np

from surefoot._core.arrays import stack
from surefoot._core.batch import Batch, View
from surefoot._core.compiling import bind
from surefoot._core.named_arrays import host_arrays, restore
from surefoot._core.seeds import Stream
from surefoot._models.actor import Actor
from surefoot._rollout.collector import Collector, Position, Snapshot, batch_row, keys_by_environment
from surefoot._rollout.envs import HostEnvs, NotRestorable, Outcome, check_outcome, check_view


class HostCollector(Collector):
    """A Python loop that calls the compiled policy once per step."""

    def __init__(self, envs: HostEnvs) -> None:
        self.envs, self.spec, self.count = envs, envs.spec, envs.count
        self._keys = jax.device_put(keys_by_environment(envs.request, Stream.ACTIONS, envs.count))
        self.simulators = frozenset(id(getattr(env, "unwrapped", env)) for env in envs.objects)
        self._everyone = np.ones(envs.count, bool)
        self.position = Position(View(None, None), None, {}, np.uint32(0))

    def reset(self, actor: Actor) -> None:
        view = self.envs.reset()
        self._check_view(view, self._everyone)
        time = np.zeros(self.count, np.int32)
        self.position = Position(view, time, actor.initial_memory(self.count), self.position.tick)

    def collect(self, actor: Actor, steps: int, active: np.ndarray | None = None) -> Batch:
        decide = bind(Actor.decide, actor)
        rows: list[dict[str, Any]] = []
        while len(rows) < steps and (not rows or active is None or active.any()):
            view, time, memory, tick = position = self.position
            # JAX takes an array much sooner than a NumPy scalar.
            decision = decide(view, time, memory, self._keys, np.asarray(tick))
            outcome = self.envs.step(jax.tree.map(np.asarray, decision.action), active)
            self._check_outcome(outcome)
            if active is not None:
                active = active & ~(outcome.terminated | outcome.truncated)
            self._check_view(outcome.current, self._everyone if active is None else active)
            self.position = position.after(decision, outcome, np)
            rows.append(batch_row(position, decision, outcome))
        # Steps that nobody played still count, so that noise does not depend on how environments are grouped.
        self.position = self.position._replace(tick=np.add(self.position.tick, np.uint32(steps - len(rows))))
        rows += [rows[-1] | {"valid": ~self._everyone}] * (steps - len(rows))
        return Batch(**stack(rows))

    def restart(self, actor: Actor, tick: int) -> None:
        self.envs.reseed(tick + 1)
        self.position = self.position._replace(tick=np.uint32(tick))
        self.reset(actor)

    def snapshot(self) -> Snapshot:
        view, time, memory, tick = self.position
        arrays = host_arrays({"view": view, "time": time, "memory": memory, "steps": self.envs.steps_taken.copy()})
        return Snapshot(int(tick), arrays, self.envs.episodes())

    def restore(self, actor: Actor, snapshot: Snapshot, may_replay: bool) -> str | None:
        arrays = dict(snapshot.arrays)
        self.envs.steps_taken[:] = arrays.pop("steps")
        try:
            if not may_replay and all(snapshot.episodes):
                raise NotRestorable("restore_episodes is off, as it is by default for anything but a registered id")
            view = self.envs.replay(snapshot.episodes)
            if not all(np.array_equal(x, arrays.get(name, ())) for name, x in host_arrays({"view": view}).items()):
                raise NotRestorable("playing an episode again led to another observation")
        except NotRestorable as reason:
            self.restart(actor, snapshot.tick)
            return str(reason)
        template = {"view": view, "time": np.zeros(self.count), "memory": actor.initial_memory(self.count)}
        saved: Any = restore(template, arrays, "The saved position")
        self.position = Position(view, np.asarray(saved["time"]), saved["memory"], np.uint32(snapshot.tick))
        return None

    def close(self) -> None:
        self.envs.close()

    def _check_outcome(self, outcome: Outcome) -> None:
        check_outcome(self.spec, outcome, self.envs.steps_taken, self.envs.request.first_index)

    def _check_view(self, view: View, rows: np.ndarray) -> None:
        check_view(self.spec, view, rows, self.envs.steps_taken, self.envs.request.first_index)
