"""The learner that a caller's own loop drives."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import TracebackType
from typing import Any, Self, Unpack, overload

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode

from surefoot._core.devices import device_count
from surefoot._core.spaces import ActionLayout, ObservationLayout, describe, rebuild
from surefoot._envs.checks import non_finite
from surefoot._envs.env_request import EnvSpec
from surefoot._envs.host.reader import Reader
from surefoot._envs.reading import BadValue, NonFiniteValue
from surefoot._models.policy import Policy
from surefoot._remote.shield import end_thread_if_signalled, lower_shield, raise_shield, uninterrupted
from surefoot._rollout.arguments import Arguments
from surefoot._rollout.recorder import Recorder
from surefoot._runs import RunFolder, read_run_record
from surefoot._runs.costs import handed_over, keys_given
from surefoot._settings.keywords import LearnerKeywords
from surefoot._settings.kinds import COUNT, Choice, Flag, Optional
from surefoot._settings.run import RunSettings
from surefoot._training.driving.updater import Updater
from surefoot._training.listeners.folder_writer import checked_folder
from surefoot._training.listeners.limits import CostWatch
from surefoot._training.planning.plan import Plan, make_plan
from surefoot._training.resume import plan_to_resume
from surefoot._update.algorithm import Algorithm
from surefoot.errors import IncompatibleError, OrderError, RunFolderError, SettingError, SpaceError

_ABOUT_ENVIRONMENTS = (
    "env_kwargs",
    "wrappers",
    "stagger",
    "workers",
    "ray",
    "restore_episodes",
    "eval_every",
    "eval_episodes",
    "eval_env",
    "eval_env_kwargs",
    "eval_wrappers",
)
_AUTORESET_MODE = Optional(Choice("next-step", "same-step", "disabled"))


class Learner:
    """Learns from the steps of your own loop, such as that of a rig, in the environment's own units.

    Call `act`, apply its action, and tell `observe` what came of it. Fed the same transitions, it learns exactly what
    `train` learns. The constructor does all the compiling.

    With `out`, no step is lost to Ctrl-C or SIGTERM. A signal waits for the call in progress, and then ends the program
    by an exception, on whose way the learner saves.

    Args:
        algorithm: A recipe's name, a recipe function or an `Algorithm`; any but a population search.
        observation_space: The Gymnasium space of one environment's observations.
        action_space: And of its actions.
        steps: How many steps to learn from, rounded up to whole rollouts.
        seed: Decides the first weights and all noise.
        out: A run folder to write. By default a checkpoint follows every update, or with replay, takes 3% of the time.
        background: Run updates, checkpoints and the callback in a thread, so that `act` and `observe` never wait.
            Steps that an older policy took are weighted by π/μ, in the surrogate and, with V-trace in place of GAE,
            in the targets. If rollouts come faster than updates, the newest is kept, and a warning says so.
        autoreset_mode: Of the vector environment that you step, if any. Under `next-step`, Gymnasium's default, the
            step after an episode's end only resets, and is left out. Without a mode, such a step is refused.
        max_episode_steps: The time limit, which only `critic_time` needs. Truncating is left to you.
        progress: Report on standard error.
        **settings: Those of `train`, such as `init`, but for the ones that make or evaluate environments. With
            `num_envs`, every argument and action is a batch.

    Example:
        ```python
        import gymnasium
        import surefoot

        rig = gymnasium.make("CartPole-v1")
        with surefoot.Learner("trpo", rig.observation_space, rig.action_space, steps=10_000) as learner:
            obs, info = rig.reset()
            while not learner.finished:
                obs, reward, terminated, truncated, info = rig.step(learner.act(obs))
                learner.observe(obs, reward, terminated, truncated, info)
                if terminated or truncated:
                    obs, info = rig.reset()
        policy = learner.policy
        ```
    """

    _is_closed = _was_refused = False

    @overload
    def __init__(
        self,
        algorithm: str | Algorithm,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        steps: int = ...,
        seed: int = ...,
        out: str | os.PathLike[str] | None = ...,
        background: bool = ...,
        autoreset_mode: AutoresetMode | str | None = ...,
        max_episode_steps: int | None = ...,
        progress: bool = ...,
        **settings: Unpack[LearnerKeywords],
    ) -> None: ...
    @overload
    def __init__(
        self,
        algorithm: Callable[..., Algorithm],
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        steps: int = ...,
        seed: int = ...,
        out: str | os.PathLike[str] | None = ...,
        background: bool = ...,
        autoreset_mode: AutoresetMode | str | None = ...,
        max_episode_steps: int | None = ...,
        progress: bool = ...,
        **settings: Any,
    ) -> None: ...
    def __init__(
        self,
        algorithm: str | Callable[..., Algorithm] | Algorithm,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        steps: int = RunSettings.steps,
        seed: int = RunSettings.seed,
        out: str | os.PathLike[str] | None = None,
        background: bool = False,
        autoreset_mode: AutoresetMode | str | None = None,
        max_episode_steps: int | None = None,
        progress: bool = False,
        **settings: Any,
    ) -> None:
        _refuse_environment_settings(settings)
        plan = make_plan(algorithm, None, {"steps": steps, "seed": seed, **settings})
        if "checkpoint_every" not in plan.given:  # a rig's steps are dear
            plan = plan.replace(checkpoint_every=1 if plan.algorithm.replay is None else None)
        setup = {
            "observation_space": describe(observation_space),
            "action_space": describe(action_space),
            "max_episode_steps": Optional(COUNT).read("max_episode_steps", max_episode_steps),
            "batched": "num_envs" in plan.given,
            "autoreset_mode": _AUTORESET_MODE.read("autoreset_mode", getattr(autoreset_mode, "name", autoreset_mode)),
            "background": Flag().read("background", background),
        }
        self._open(plan, setup, checked_folder(plan, out), progress, resuming=False)

    @classmethod
    def resume(
        cls,
        folder: str | os.PathLike[str],
        *,
        steps: int | None = None,
        background: bool | None = None,
        progress: bool = False,
        **again: Any,
    ) -> "Learner":
        """Go on from a folder that a `Learner` wrote, with the steps of the rollout that it was closed in.

        An episode goes on if the first observation is the one that it stood at. Otherwise a new one begins.

        Args:
            folder: The run folder.
            steps: A new total, to extend the run.
            background: By default, as the run began.
            progress: Report on standard error.
            **again: What came from your own code, such as `algorithm` or `extra_terms`, as for `surefoot.resume`.
        """
        _refuse_environment_settings(again)
        if (setup := read_run_record(folder).get("learner")) is None:
            raise RunFolderError(
                f"{folder} was written by train, not by a Learner. Use surefoot.resume, or start from it with init=."
            )
        if background is not None:
            setup["background"] = Flag().read("background", background)
        learner = cls.__new__(cls)
        learner._open(plan_to_resume(folder, steps, again), setup, RunFolder(folder), progress, resuming=True)
        return learner

    def act(self, obs: Any, mask: Any = None) -> Any:
        """Choose the next action. After an episode's end, this begins the next episode.

        After an `observe` that was refused, this gives up that step and the episodes in progress, and begins new ones.

        Args:
            obs: A raw observation.
            mask: Which actions are legal (1). By default the observation's `action_mask`, or that of the last `info`.
                Once there has been a mask, every call needs one.

        Returns:
            A member of the action space, with the exploration noise of training.
        """
        with uninterrupted(), self._lock:
            return self._act(obs, mask)

    def _act(self, obs: object, mask: object) -> Any:
        end_thread_if_signalled()
        self._check_open()
        if self._recorder.awaits_result:
            if not self._was_refused:
                raise OrderError(
                    "act was called twice in a row. Call observe with the result of the last action first."
                )
            self._recorder.abandon_episodes(np.True_)
            self._arguments.forget()
            self._was_refused = False
        with _naming("act"):
            self._recorder.show(self._arguments.observation(obs, mask, self._recorder.state))
        if self._recorder.is_full:
            self._updater.hand_over()
        return self._arguments.actions(self._recorder.decide(self._updater.next_decider()))

    def observe(
        self, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any = None, mask: Any = None
    ) -> None:
        """Take in the result of the last action, as a Gymnasium `step` returns it. A full rollout starts an update.

        A value that is refused, such as a NaN, changes nothing. Call this again with good values, or reset and `act`.

        Args:
            obs: What the action led to. Where an episode ended, its final observation and not that of a reset.
            reward: In your own units.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether it was cut off.
            info: Read for limited costs, `info_keys` and `action_mask`, and for a vector environment's `final_obs`.
            mask: Which actions are legal at `obs`, if neither it nor `info` says so.
        """
        with uninterrupted(), self._lock:
            self._observe((obs, reward, terminated, truncated, info), mask)

    def _observe(self, answer: tuple[object, ...], mask: object) -> None:
        self._check_open()
        if not self._recorder.awaits_result:
            raise OrderError("observe was called with no action waiting for its result. Call act first.")
        self._was_refused = True
        with _naming("observe"):
            result = self._arguments.result(answer, mask, self._recorder.state)
            self._costs.check(answer[-1], result)
            self._recorder.record(result)
        self._arguments.accept()
        self._was_refused = False
        if self._recorder.is_full and not (self._arguments.masks_come_late and self._updater.can_wait_for_masks):
            self._updater.hand_over()

    @property
    def finished(self) -> bool:
        """Whether it has all its steps, or a callback has stopped it. It can still act then, but learns no more."""
        return self._updater.finished

    @property
    def policy(self) -> Policy:
        """`last_policy`. But once it has finished or is closed, one that breaks a limit on cost raises `LimitError`."""
        driver = self._updater.settled()
        if not (self._is_closed or self.finished):
            return driver.learner.policy
        return handed_over(driver.learner.judged_policy(driver.history), None)

    @property
    def last_policy(self) -> Policy:
        """As the last update left it, whatever its costs. Once `finished`, this waits for one that is under way."""
        return self._updater.settled().learner.policy

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One dict per update, as in `metrics.jsonl`. It waits as `last_policy` does."""
        return list(self._updater.settled().history)

    def close(self) -> None:
        """Wait for the updates under way, and save, as the end of a `with` block does. `policy` stays."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with uninterrupted(), self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._at_exit.detach()
                _close(self._updater, self._lock, self._process, error)

    def _open(
        self, plan: Plan, setup: dict[str, Any], folder: RunFolder | None, progress: bool, resuming: bool
    ) -> None:
        if plan.algorithm.pathwise is not None:
            raise IncompatibleError("trpo-diff needs the plant's equations, so it needs train. On a rig, use trpo-q.")
        if plan.algorithm.population is not None:
            raise IncompatibleError("A population search plays whole episodes of many policies, so it needs train.")
        layouts = ObservationLayout(rebuild(setup["observation_space"])), ActionLayout(rebuild(setup["action_space"]))
        spec, count = EnvSpec(*layouts, setup["max_episode_steps"]), plan.run.num_envs if setup["batched"] else 1
        plan = plan.for_envs(spec, count).replace(devices=device_count(plan.run.devices, count))
        reader = Reader(spec, plan.run.masks, plan.run.info_keys, plan.logged_only)
        self._arguments: Arguments = Arguments(spec, count, reader, setup["batched"], setup["autoreset_mode"])
        self._updater: Updater = Updater(plan, spec, setup, reader.info_names)
        self._updater.start(folder, resuming, progress)
        self._recorder: Recorder = self._updater.recorder
        self._arguments.expects_masks = reader.obeys_masks and self._updater.has_met_masks
        self._costs = CostWatch(plan, keys_given(self.metrics, list(plan.algorithm._limits)), reader.info_names)
        self._lock, self._process = threading.RLock(), os.getpid()
        raise_shield()
        # Without a `with` block, nothing else would save.
        self._at_exit = weakref.finalize(self, _close, self._updater, self._lock, self._process, None)

    def _check_open(self) -> None:
        if self._is_closed:
            raise OrderError("The learner is closed. Act with learner.policy, or go on with Learner.resume.")
        self._updater.check()


def _close(
    updater: Updater, lock: contextlib.AbstractContextManager[object], process: int, error: BaseException | None
) -> None:
    if process != os.getpid():  # a fork's copy must not write over the folder
        return
    with uninterrupted(), lock:
        try:
            updater.close(error)
        finally:
            lower_shield()


@contextlib.contextmanager
def _naming(call: str) -> Iterator[None]:
    """Say which call a fault in the arguments belongs to."""
    try:
        yield
    except NonFiniteValue as error:
        raise non_finite(str(error), call) from None
    except (SpaceError, BadValue) as error:
        raise SpaceError(f"Cannot use the arguments of {call}: {error}.") from None


def _refuse_environment_settings(settings: Mapping[str, object]) -> None:
    for name in (name for name in _ABOUT_ENVIRONMENTS if name in settings):
        raise SettingError(f"A Learner has no environment of its own, so it does not take {name}.")
