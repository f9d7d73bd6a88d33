import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple, cast

import numpy as np

from surefoot._control.controllers.monitor import Envelope
from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.controllers.retuning import Retuning
from surefoot._control.identification.identify import check_bounds, model_of, read_stretches, signals_of
from surefoot._control.identification.stretches import Stretches, stretches_in
from surefoot._control.tasks.task import Task, in_model, problem_of
from surefoot._core.arrays import take_rows
from surefoot._core.batch import Batch
from surefoot._core.jax_settings import compile_cache
from surefoot._core.limits import Breach
from surefoot._core.named_arrays import host_arrays, restore
from surefoot._core.scheduling import at_progress
from surefoot._core.seeds import Stream, integer
from surefoot._design.correction import RETUNING
from surefoot._design.rig.authority import (
    FIRST_SHARE,
    authority_of,
    most_factor,
    next_authority,
    with_same_gain,
    with_same_noise,
)
from surefoot._design.rig.candidates import Candidate, Candidates, Rung
from surefoot._design.rig.rehearsal import deserves_trial, in_service, law_of, rehearsed_envelope, with_law
from surefoot._design.rig.retuner import Retuner
from surefoot._design.rig.step_log import StepLog, Steps
from surefoot._design.rig.trials import Trials, step_scores
from surefoot._design.sources import TaskSource
from surefoot._design.task_training import TaskLearner
from surefoot._learning.envs.env_request import EnvSpec
from surefoot._learning.learners.model_learner import ModelLearner
from surefoot._learning.models.actor import Actor
from surefoot._learning.models.exploration import Exploration
from surefoot._learning.models.model import Model
from surefoot._learning.models.policy import Policy
from surefoot._learning.models.wrapper import Wrapper
from surefoot._learning.planning.plan import Plan
from surefoot._learning.runs.costs import shortfall_of
from surefoot._learning.runs.metrics_file import Line
from surefoot._remote.process import Process
from surefoot._remote.resources import limited_to, usable_cores
from surefoot.errors import IncompatibleError, SettingError

_EPISODES = 16
_ROUNDS = 4


class PlantModelLearner(ModelLearner):
    """On a task the base runs first, and then each new policy is on trial until it is kept or rolled back.

    A new policy retunes the base, for as long as that gains much in the model. After that it is a correction.
    """

    def __init__(self, plan: Plan, spec: EnvSpec) -> None:
        self._task = _checked_task(plan, spec)
        self._problem = problem_of(self._task)
        super().__init__(plan, spec, TaskLearner, _EPISODES, self._problem.ticks)
        self._signals = signals_of(None, None, (), self._task.plant)
        self._given = self._read(plan.run.replay_data)
        self.log = StepLog(self._problem.spec)
        model = self.state.model.with_authority(FIRST_SHARE * plan.run.authority)
        # Every policy has the same arrays from the start, so that none compiles while the plant runs.
        self.state = self.state._replace(model=with_law(model, retuning=Retuning.none_of(law_of(model).base)))
        base = Candidate(0, self.state.model, Envelope.unbounded(self._problem.spec, self._problem.ticks))
        self._candidates = Candidates(base, base)

    @property
    def acting(self) -> Candidate:
        """No policy is on trial after the last update, since nothing would roll it back."""
        candidates = self._candidates
        return candidates.newest if candidates.is_on_trial and self.step < self.plan.run.steps else candidates.kept

    def actor(self) -> Actor:
        _, model, envelope = self.acting
        deployed = cast(Wrapper, model.wrapper).deployed(envelope)
        return Actor(dataclasses.replace(model, wrapper=deployed), self._exploration(model), for_learning=False)

    @property
    def policy(self) -> Policy:
        return self._policy_of(self.state.model, self._candidates.newest)

    def judged_policy(self, history: Sequence[Line]) -> Policy:
        """It is one that has run on the plant, if there is any."""
        if history and history[-1].get("base/beaten") is not None:
            return self.policy._with(breach=shortfall_of(history))
        kept = self._candidates.kept
        over_base = self._candidates.kept_over_base
        if over_base is None:
            reason = "No correction has passed a trial on the plant, and no retuning. Resume the run for more steps."
            return self.policy._with(breach=Breach(reason, falls_back=True))
        reason = f"On the plant the new policy cost {over_base:.3g} times as much as its base."
        policy = self._policy_of(kept.model, kept)
        return policy._with(breach=None if over_base < 1 else Breach(reason, falls_back=True))

    def prepare(self) -> None:
        """Learn from the log that was given, so that a policy is ready when the base has had its turn."""
        steps = self.log.steps()
        step_scores(self._problem, steps)  # so that no trial compiles
        has_begun = self._inner_updates or self._candidates.retunings
        if self._given is not None and not has_begun:
            self._train(steps)

    def learn(self, rollout: Batch | None) -> Line:
        """A rig has no rollouts, and adds its steps to the log itself."""
        waited = self.lap()
        if rollout is not None:
            self._add(rollout)
        candidates = self._candidates
        steps = self.log.steps()
        trials = Trials(self._problem, steps)
        is_last = len(steps.age) >= self.plan.run.steps
        turn = max(int(self.state.budget) // (_ROUNDS + 1), self._problem.ticks)
        has_had_turn = (steps.policy == self.acting.number).sum() >= turn
        metrics: Line = {"model/policy": self.acting.number, "model/authority": authority_of(self.acting.model)}
        metrics["model/rung"] = int(candidates.rung_of(self.acting.number))
        verdict = candidates.judge(trials, has_had_turn or is_last)
        metrics |= {"model/over_base": verdict.over_base, "model/rolled_back": verdict.is_worse}
        if verdict.is_worse or (is_last and candidates.kept.number):
            self._roll_back()
        elif has_had_turn and not candidates.is_on_trial:
            if not candidates.has_new:
                metrics |= self._train(steps)
            candidates.is_on_trial = candidates.has_new
        if rollout is None:
            costs = trials.costs[self.step :]
            metrics["reward/mean"] = None if np.isnan(costs).all() else -np.nanmean(costs)
            metrics["episode/count"] = None
        return self._concluded(len(steps.age), metrics, waited)

    def snapshot(self) -> dict[str, Any]:
        own = {"given": None if self._given is None else self._given._asdict(), "steps": self.log.table()}
        return super().snapshot() | {"plant": own | self._candidates.snapshot()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        # A checkpoint with no retuning has the base's own gains.
        unchanged = {RETUNING: Retuning.none_of(law_of(self.state.model).base)}
        snapshot["learner"]["arrays"] = host_arrays({"model": unchanged}) | snapshot["learner"]["arrays"]
        own = {"retunings": []} | snapshot["plant"]
        number, arrays, envelope = own["kept"]
        own["kept"] = number, host_arrays(unchanged) | arrays, envelope
        super().restore(snapshot)
        self._given = own["given"] and Stretches(**own["given"])
        self.log.restore(own["steps"])
        self._candidates = Candidates.restored(own, self.state.model)

    def _exploration(self, model: Model) -> Exploration:
        exploration = at_progress(self.plan.algorithm.exploration, self.progress)
        return with_same_noise(exploration, model, self.plan.run.authority)

    def _roll_back(self) -> None:
        self.state = self.state._replace(model=self._candidates.roll_back(self.state.model))

    def _train(self, steps: Steps) -> Line:
        """Fit the model to all that is known, and make the next policy in it.

        That is done in a process of its own. Tracing holds Python's lock for up to half a second, which would stall a
        control loop, and each round leaves compiled code behind.
        """
        plan = self.plan.replace(callback=None, replay_data=None)
        try:
            with Process(limited_to(usable_cores())) as process:
                metrics, found = process.submit(_trained, plan, self.spec, self.snapshot(), steps).result()
        except SettingError:  # the user's code cannot go there
            return self._train_here(steps)
        except BrokenExecutor as lost:
            warnings.warn(f"An update was lost, so the policy stays as it is: {lost}.", stacklevel=1)
            return {}
        if found is not None:
            self._inner_updates = found.inner_updates
            self.state = self.state._restored(restore(self.state._saved(), found.arrays, "The update"))
            self._candidates.newest = Candidate(found.number, self.state.model, found.envelope)
            self._candidates.retunings = found.retunings
        return metrics

    def _train_here(self, steps: Steps) -> Line:
        seed = integer(self.plan.run.seed, Stream.MODEL, len(steps.age))
        try:
            model = model_of(self._stretches(steps), self._signals, self._task.plant.dt, seed, is_closed_loop=True)
        except SettingError as refusal:
            warnings.warn(f"There is no new model yet, so the policy stays as it is. {refusal}", stacklevel=1)
            return {}
        task = in_model(self._task, model)
        self.state = self.state._replace(model=in_service(self.state.model, task))
        metrics = {} if self._retune(task, steps, seed) else self._correct(task, steps, seed)
        errors = [error / model.fit.std[name] for name, error in model.fit.window_rmse.items()]
        return metrics | {"model/error": max(errors)}

    def _retune(self, task: Task, steps: Steps, seed: int) -> bool:
        """Put a retuning forward, if the run is still on that rung and the model shows a good one. Say if it did."""
        candidates = self._candidates
        law = law_of(self.state.model)
        # With no set point, the cost follows from where the PID holds the plant, which is a correction's business.
        can_retune = law.retuning is not None and self._problem.spec.tracked
        if not can_retune or candidates.rung_of(candidates.kept.number) == Rung.CORRECTION:
            return False
        retuner = Retuner(problem_of(task), cast(PidLaw, law.base), seed)
        retuning = retuner.retuning(cast(Retuning, law.retuning), most_factor(candidates, self.plan.run.authority))
        if retuning is None:
            return False
        self.state = self.state._replace(model=with_law(self.state.model, retuning=retuning))
        self._put_forward(task, steps, seed)
        candidates.retunings.append(candidates.newest.number)
        return True

    def _correct(self, task: Task, steps: Steps, seed: int) -> Line:
        authority = next_authority(self._candidates, steps.policy.max(initial=0), self.plan.run.authority)
        self.state = self.state._replace(model=with_same_gain(self.state.model, authority))
        metrics = self._improve(self._copies_of(task), _ROUNDS)
        if deserves_trial(self.policy, problem_of(task), seed):
            self._put_forward(task, steps, seed)
        else:
            reason = "The new policy is unsound, or no better than the base in the model, so it is dropped."
            warnings.warn(reason, stacklevel=1)
            self._roll_back()
        return metrics

    def _put_forward(self, task: Task, steps: Steps, seed: int) -> None:
        """A policy's number counts the updates that its network has had, unless an earlier policy has that number."""
        model = self.state.model
        number = max(self._inner_updates, int(steps.policy.max(initial=0)) + 1)
        envelope = rehearsed_envelope(model, self._exploration(model), problem_of(task), steps, seed)
        self.state = self.state._replace(model=with_law(model, base=law_of(self._candidates.kept.model).base))
        self._candidates.newest = Candidate(number, self.state.model, envelope)

    def _stretches(self, steps: Steps) -> Stretches:
        signals = self._signals
        named = steps.obs | dict(zip(self._signals.inputs, steps.commands.T, strict=True))
        grid = np.column_stack([named[name] for name in (*signals.driven, *signals.outputs)]).astype(float)
        grids = np.split(grid, np.flatnonzero(steps.age == 0))
        if (given := self._given) is not None:
            whole = np.hstack([given.inputs, np.where(given.is_read, given.outputs, np.nan)])
            grids = [whole[rows] for rows in given.pieces()] + grids
        return stretches_in([each for each in grids if len(each)], len(signals.driven))[0]

    def _read(self, data: Any) -> Stretches | None:
        if data is None:
            return None
        given = data if isinstance(data, Mapping) else {"log": data}
        if "log" not in given or not given.keys() <= {"log", "time"}:
            raise SettingError("On a task, replay_data is a log under the task's own names, or a dict of log and time.")
        rows = read_stretches(given["log"], self._signals, given.get("time"), self._task.plant.dt)[0]
        check_bounds(rows, self._signals.inputs)
        return rows

    def _add(self, rollout: Batch) -> None:
        self.count_episodes(rollout)
        for index in np.flatnonzero(rollout.valid[:, 0]):
            obs, action, age = take_rows((rollout.obs, rollout.action, rollout.time), (index, 0))
            self.log.add(obs, self.spec.actions.to_env(action), int(age), self.acting.number)

    def _policy_of(self, model: Model, candidate: Candidate) -> Policy:
        """An envelope from real episodes comes before the candidate's own, which is from the model."""
        retuning = law_of(model).retuning
        if retuning is not None and retuning.changes_nothing:
            model = with_law(model, retuning=None)
        return super().policy._with(model=model, calibration=self.calibrations.get(self.step, candidate.envelope))


class _Made(NamedTuple):
    """What another process sends back of the policy that it made."""

    number: int
    arrays: dict[str, np.ndarray]
    envelope: Envelope
    inner_updates: int
    retunings: list[int]


def _trained(plan: Plan, spec: EnvSpec, snapshot: dict[str, Any], steps: Steps) -> tuple[Line, _Made | None]:
    """Give the metrics of one round, and the policy that it made, if any."""
    with compile_cache(plan.run.compile_cache):
        learner = PlantModelLearner(plan, spec)
        learner.restore(snapshot)
        metrics = learner._train_here(steps)
    candidates = learner._candidates
    if not candidates.has_new:
        return metrics, None
    number, _, envelope = candidates.newest
    return metrics, _Made(
        number, host_arrays(learner.state._saved()), envelope, learner._inner_updates, candidates.retunings
    )


def _checked_task(plan: Plan, spec: EnvSpec) -> Task:
    make_task = cast(TaskSource, plan.env).make_task
    if make_task is None or spec.description is None:
        raise IncompatibleError("A pathwise step inside a model needs a Task, with its own spaces.")
    task = make_task(**plan.run.env_kwargs)
    if plan.run.base is None:
        raise SettingError("On a task, trpo-model needs a base to run the plant first: a PID, or base='pid'.")
    if plan.run.num_envs != 1 or plan.init is not None:
        raise SettingError("On a task, trpo-model runs one plant and starts at its base. Leave num_envs and init out.")
    problem = problem_of(task)
    for name, *_ in problem.spec.limits:
        if name not in task.plant.outputs:
            raise IncompatibleError(f"{name} has a limit but is not measured, so no model of the readings can keep it.")
    problem.check_cost_of_readings()
    return task
