"""The training loop: a learner, a collector and listeners."""

import contextlib
import time
import warnings
from functools import partial
from typing import Any, cast

from surefoot._core.jax_settings import compile_cache
from surefoot._remote.stopping import forget_request, signals_held, stop_if_asked
from surefoot._rollout.collector import Collector, Snapshot
from surefoot._rollout.opening import open_collector
from surefoot._runs import RunFolder
from surefoot._training.envs import Envs
from surefoot._training.evaluator import Evaluator, evaluation_request, open_for_evaluation
from surefoot._training.gradient import GradientLearner
from surefoot._training.learner import BaseLearner
from surefoot._training.lookahead import Lookahead
from surefoot._training.plan import Plan
from surefoot._training.population import PopulationLearner
from surefoot._training.resources import open_resources
from surefoot._training.results import Run
from surefoot._training.session import Session
from surefoot._training.unused import warn_of_unused
from surefoot._training.writer import FolderWriter
from surefoot.errors import EnvError, SettingError


def run_plan(plan: Plan, folder: RunFolder | None, progress: bool = False, resuming: bool = False) -> Run:
    with contextlib.ExitStack() as stack:
        stack.callback(forget_request)
        session, collector = open_run(plan, folder, progress, resuming, stack)
        learner, ahead = session.learner, Lookahead.of(session.learner, collector)
        while not session.finished:
            session.announce(learner.learn(learner.gather(collector)) if ahead is None else ahead.next_update())
            stop_if_asked()
    return session.result()


def open_run(
    plan: Plan, folder: RunFolder | None, progress: bool, resuming: bool, stack: contextlib.ExitStack
) -> tuple[Session, Collector]:
    """What it opens stays open until `stack` closes."""
    started = time.perf_counter()
    stack.enter_context(compile_cache(plan.run.compile_cache))
    writer = None if folder is None else FolderWriter(folder, stack, resuming)
    evaluated_on = None if plan.run.eval_every is None else evaluation_request(plan)
    plan, collector = open_resources(plan, stack)
    learner = (GradientLearner if plan.algorithm.population is None else PopulationLearner)(plan, collector.spec)
    learner.started = started
    if not resuming:
        warn_of_unused(plan, learner.state.model, collector.spec, has_folder=folder is not None)
    evaluator = None
    if evaluated_on is not None:
        evaluator = Evaluator(learner, stack.enter_context(open_for_evaluation(evaluated_on)), collector)
    elif plan.algorithm._limits and collector.count > 1:
        # What is deployed must keep the limits too. One environment alone may be a rig, which is not run unasked.
        with contextlib.suppress(SettingError, EnvError):
            evaluator = Evaluator(learner, stack.enter_context(open_collector(evaluation_request(plan))), collector)
    envs = Envs(collector)
    if writer is not None:
        writer.envs = envs
        stack.enter_context(signals_held(when_stuck=writer.save_if_between_updates))
        writer.begin(learner, partial(_snapshot_envs, learner, collector), loop=collector.loop)
        if evaluator is not None:
            evaluator.keep_in(writer.folder.path)
        if writer.checkpoint is not None and 0 < learner.step < plan.run.steps:
            _restore_envs(learner, collector, envs, writer.checkpoint)
    return Session(learner, writer, evaluator, progress, collector.info_names, stack, envs), collector


def _snapshot_envs(learner: BaseLearner[Any], collector: Collector) -> Snapshot | None:
    return None if learner.is_gathering else collector.snapshot()


def _restore_envs(learner: BaseLearner[Any], collector: Collector, envs: Envs, checkpoint: dict[str, Any]) -> None:
    run, reason = learner.plan.run, cast(str | None, "it had stopped in the middle of a rollout")
    may_rerun = learner.plan.env.entry_point is not None if run.restore_episodes is None else run.restore_episodes
    changes = envs._restore(checkpoint.get("env_changes", []), learner.updates, run.rollout_steps, may_rerun)
    if changes and run.callback is None:
        warnings.warn(
            "A callback steered this run's environments. Pass it again, or they stay as they are.", stacklevel=1
        )
    if checkpoint["collector"] is None:
        collector.make_again(learner.actor(), changes)
        collector.restart(learner.actor(), learner.step % 2**32)
    else:
        reason = collector.restore(learner.actor(), Snapshot(**checkpoint["collector"]), may_rerun, changes)
    if reason:
        warnings.warn(f"The run goes on with new episodes, so not exactly as it would have: {reason}.", stacklevel=1)
