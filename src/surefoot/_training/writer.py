"""The listener that keeps a run's folder."""

import contextlib
import time
from collections.abc import Callable, Collection
from typing import Any

from surefoot._rollout.collector import Snapshot
from surefoot._runs import RunFolder, append_metrics, cut_metrics, locked, read_checkpoint, read_run_record
from surefoot._runs.files import read_json
from surefoot._runs.metrics_file import replace_last_metrics
from surefoot._runs.policy_file import RUN_FILE
from surefoot._settings.run import CHANGEABLE_ON_RESUME
from surefoot._training.envs import Envs
from surefoot._training.learner import BaseLearner, Line
from surefoot._training.results import Report
from surefoot._update.step_replay import StepBuffer
from surefoot.errors import NonFiniteError, RunFolderError, SettingError

_LASTING_CHANGES = [name for name in ("steps", *CHANGEABLE_ON_RESUME) if name not in ("callback", "ray")]
_SHARE_OF_TIME = 0.03
# The checkpoint, the one before it, and the one that is being written.
_COPIES_ON_DISK = 3


class FolderWriter:
    """Writes the log and the checkpoints. It holds the folder's lock until `stack` closes."""

    def __init__(
        self, folder: RunFolder, stack: contextlib.ExitStack, resuming: bool, saves_every_step: bool = False
    ) -> None:
        """With `saves_every_step`, the last checkpoint also holds the steps since the last update."""
        self.folder, self._stack, self._resuming, self._saves_every_step = folder, stack, resuming, saves_every_step
        self._next_save = 0.0
        self.history: list[Line] = []
        self.checkpoint: dict[str, Any] | None = None
        """The one that a resumed run goes on from."""
        self.envs = Envs(None)
        self._added_keys: dict[str, None] = {}
        if resuming:
            stack.enter_context(locked(folder.path))
            self.record, self.checkpoint = read_run_record(folder.path), read_checkpoint(folder.path)
            self._added_keys = dict.fromkeys(self.record.get("callback_keys", ()))

    def begin(
        self, learner: BaseLearner[Any], snapshot_envs: Callable[[], Snapshot | None], /, **notes: object
    ) -> None:
        """Create the run, with `notes` in its record, or put the learner where the checkpoint left it."""
        self._learner, self._snapshot_envs, record = learner, snapshot_envs, learner.plan.record()
        if self.checkpoint is None:
            if isinstance(learner.state.replay, StepBuffer):
                self.folder.check_room(_COPIES_ON_DISK * learner.state.replay.nbytes, "Checkpoints of a full replay")
            self._stack.enter_context(locked(self.folder.path))
            self.folder.create(record | notes, learner.snapshot() | {"collector": None})
        else:
            old, step = self.record["settings"], self.checkpoint["step"]
            if learner.plan.run.steps < min(step, old.get("steps", step)):
                raise SettingError(f"steps is the run's new total, and it has already taken {step:,}.")
            try:
                learner.restore(self.checkpoint)
            except SettingError as error:
                raise SettingError(f"{error} Check {self.folder.path / RUN_FILE} and any code passed again.") from None
            self.history = cut_metrics(self.folder.path, step, learner.updates)
            lasting = {name: record["settings"][name] for name in _LASTING_CHANGES}
            if old | lasting != old:
                # Its schedules keep their first length, so it is not a run that had this budget from the start.
                first = self.checkpoint["first_budget"]
                extended = {"first_steps": None if first == lasting["steps"] else first}
                self.folder.write_record(self.record | {"settings": old | lasting} | extended)
        self._logged, self._saved, self._saved_step = learner.updates, learner.updates, learner.step
        self._stack.push(lambda _, error, __: self._close(error))

    def __call__(self, report: Report) -> None:
        append_metrics(self.folder.path, report)
        self._logged = self._learner.updates
        every, started = self._learner.plan.run.checkpoint_every, time.perf_counter()
        if started >= self._next_save if every is None else self._logged % every == 0:
            self._save()
            self._next_save = started + (time.perf_counter() - started) / _SHARE_OF_TIME

    def amend(self, line: Line, added: Collection[str], envs_changed: bool) -> None:
        """With what the callbacks made of the update that was just logged."""
        if added:
            replace_last_metrics(self.folder.path, {name: x for name, x in line.items() if name not in added}, line)
        if self._added_keys.keys() < (self._added_keys | dict.fromkeys(added)).keys():
            self._added_keys |= dict.fromkeys(added)
            self.folder.write_record(read_json(self.folder.path / RUN_FILE) | {"callback_keys": list(self._added_keys)})
        if envs_changed and self._saved == self._logged:
            self._save(again=True)

    def save_if_between_updates(self) -> None:
        """From another thread, while the run's own is stuck in a simulator."""
        if self._learner.is_gathering:
            self._save()

    def _save(self, again: bool = False) -> None:
        learner, checkpoint = self._learner, None
        # A checkpoint must never be ahead of the log.
        if (
            learner.is_whole
            and learner.updates == self._logged
            and (again or self._logged > self._saved or self._saves_every_step)
        ):
            envs = self._snapshot_envs()
            checkpoint = learner.snapshot() | {"collector": envs and envs._asdict(), "env_changes": self.envs._changes}
        self.folder.save(learner.judged_policy(self.history), checkpoint)
        if checkpoint is not None:
            self._saved, self._saved_step = learner.updates, learner.step

    def _close(self, error: BaseException | None) -> None:
        """However the run ends, its last good policy is saved; a new one that failed to begin leaves nothing."""
        path, step = self.folder.path, self._learner.step
        if error is not None and not (
            self._resuming or self._saves_every_step or step or isinstance(error, NonFiniteError)
        ):
            self.folder.discard()
            return
        try:
            self._save()
        except RunFolderError:
            if error is None:
                raise
            error.add_note(f"The last checkpoint in {path} is whole, and the run can be resumed from it.")
        else:
            use = (
                "use or resume" if self._saved_step == step else f"use. A resume goes on from step {self._saved_step:,}"
            )
            if error is not None:
                error.add_note(f"The policy after step {step:,} is saved in {path}, to {use}.")
