import jax
import numpy as np

from surefoot._arrays import bind, stack
from surefoot._batch import Batch
from surefoot._collect.actor import Actor
from surefoot._collect.collector import Collector, Position, batch_row, keys_by_environment
from surefoot._envs import HostEnvs, View, check_outcome, check_view
from surefoot._seeds import Stream


class HostCollector(Collector):
    """A Python loop that calls the compiled policy once per step."""

    def __init__(self, envs: HostEnvs) -> None:
        self.envs, self.spec, self.count = envs, envs.spec, envs.count
        self._keys = jax.device_put(keys_by_environment(envs.request, Stream.ACTIONS, envs.count))
        self._everyone = np.ones(envs.count, bool)
        self.position = Position(View(None, None), None, {}, np.uint32(0))

    def reset(self, actor: Actor) -> None:
        view = self.envs.reset()
        self._check_view(view, self._everyone)
        time = np.zeros(self.count, np.int32)
        self.position = Position(view, time, actor.initial_memory(self.count), self.position.tick)

    def collect(self, actor: Actor, steps: int, active: np.ndarray | None = None) -> Batch:
        decide = bind(Actor.decide, actor)
        rows: list[Batch] = []
        while len(rows) < steps and (not rows or active is None or active.any()):
            view, time, memory, tick = position = self.position
            decision = decide(view, time, memory, self._keys, tick)
            outcome = self.envs.step(jax.tree.map(np.asarray, decision.action), active)
            check_outcome(self.spec, outcome, self.envs.steps_taken, self.envs.request.first_index)
            if active is not None:
                active = active & ~(outcome.terminated | outcome.truncated)
            self._check_view(outcome.current, self._everyone if active is None else active)
            self.position = position.after(decision, outcome, np)
            rows.append(batch_row(position, decision, outcome))
        rows += [rows[-1].replace(valid=~self._everyone)] * (steps - len(rows))
        return stack(rows)

    def close(self) -> None:
        self.envs.close()

    def _check_view(self, view: View, rows: np.ndarray) -> None:
        check_view(self.spec, view, rows, self.envs.steps_taken, self.envs.request.first_index)
