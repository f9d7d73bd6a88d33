"""Which policy runs on a real plant: the one that is kept, or a new one that is on trial."""

import dataclasses
import enum
from typing import Any, NamedTuple

from surefoot._control.controllers.monitor import Envelope
from surefoot._core.named_arrays import host_arrays, restore
from surefoot._design.rig.trials import Trials
from surefoot._learning.models.model import Model


class Rung(enum.IntEnum):
    """A run climbs these in turn. A correction keeps the retuning under it."""

    BASE = 0
    RETUNING = 1
    CORRECTION = 2


class Candidate(NamedTuple):
    number: int
    """The base is 0."""
    model: Model
    envelope: Envelope


class Verdict(NamedTuple):
    over_base: float | None
    """This is the cost of the policy on trial, as a share of the base's, once there is enough to go by."""
    is_worse: bool


@dataclasses.dataclass
class Candidates:
    kept: Candidate
    newest: Candidate
    """It is the one that is kept, unless a newer one waits for its trial or is on it."""
    is_on_trial: bool = False
    kept_over_base: float | None = None
    """This is the cost of the policy that is kept, as a share of the base's."""
    retunings: list[int] = dataclasses.field(default_factory=list)
    """These are the numbers of the policies that only changed the base's gains."""

    def rung_of(self, number: int) -> Rung:
        if not number:
            return Rung.BASE
        return Rung.RETUNING if number in self.retunings else Rung.CORRECTION

    @property
    def failed_retunings(self) -> int:
        """So many have been rolled back since the last policy that was kept."""
        return sum(number > self.kept.number for number in self.retunings)

    @property
    def has_new(self) -> bool:
        return self.newest is not self.kept

    def judge(self, trials: Trials, has_had_turn: bool) -> Verdict:
        """Keep the policy on trial if it has had its turn and is no worse. A worse one must be rolled back."""
        against_kept = trials.compared(self.newest.number, self.kept.number) if self.is_on_trial else None
        against_base = against_kept and trials.compared(self.newest.number, 0)
        if against_kept is None or against_base is None:
            return Verdict(None, False)
        # Small losses may add up, so each policy must also stand beside the base.
        had_gain = self.kept_over_base is not None and self.kept_over_base < 1
        loses_gain = has_had_turn and had_gain and against_base.ratio >= 1
        is_worse = against_kept.is_worse or against_base.is_worse or loses_gain
        if has_had_turn and not is_worse:
            self.kept = self.newest
            self.is_on_trial = False
            self.kept_over_base = against_base.ratio
        return Verdict(against_base.ratio, is_worse)

    def roll_back(self, learnt: Model) -> Model:
        """Go back to the policy that is kept, and give the model that learning goes on from."""
        if self.rung_of(self.kept.number) < Rung.CORRECTION:  # the normaliser is set only once
            self.kept = self.kept._replace(model=self.kept.model.with_normalizers(learnt.normalizers))
        self.newest = self.kept
        self.is_on_trial = False
        return self.kept.model

    def snapshot(self) -> dict[str, Any]:
        return {
            "kept": [self.kept.number, host_arrays(self.kept.model.saved()), self.kept.envelope],
            "newest": [self.newest.number, self.newest.envelope],
            "is_on_trial": self.is_on_trial,
            "over_base": self.kept_over_base,
            "retunings": self.retunings,
        }

    @classmethod
    def restored(cls, snapshot: dict[str, Any], learnt: Model) -> "Candidates":
        number, arrays, envelope = snapshot["kept"]
        kept = Candidate(
            number, learnt.restored(restore(learnt.saved(), arrays, "The checkpoint")), Envelope(*envelope)
        )
        number, envelope = snapshot["newest"]
        newest = kept if number == kept.number else Candidate(number, learnt, Envelope(*envelope))
        return cls(kept, newest, snapshot["is_on_trial"], snapshot["over_base"], list(snapshot["retunings"]))
