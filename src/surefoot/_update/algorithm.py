"""An algorithm is a value: an estimator, and phases that each lower some terms by a step rule."""

from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx

from surefoot._core.arrays import Scheduled
from surefoot._core.component import Component, checked
from surefoot._models.exploration import Exploration
from surefoot._models.model import NETWORKS_OF_PART
from surefoot._settings.kinds import Choice, Flag, Kind, Many, Real
from surefoot._settings.recipe import FRACTION
from surefoot._update.cross_entropy import CrossEntropy
from surefoot._update.replay import Replay
from surefoot.errors import IncompatibleError, SettingError
from surefoot.estimators import GAE, Estimator, MonteCarlo, QCritic
from surefoot.optim import StepRule
from surefoot.terms import Term


class Phase(Component):
    """Move `parts` (`policy`, `critic`, `q`, or several) to lower the sum of `terms`, by `rule`."""

    parts: Any = checked(Many(Choice(*NETWORKS_OF_PART)), static=True)
    terms: Sequence[Term] = checked(Kind())
    rule: StepRule = checked(Kind())
    holdout: float = checked(Real(least=0, below=1), 0.0, static=True)
    """The fraction of the rows that is only measured."""
    uses_replay: bool = checked(Flag(), True, static=True)
    """Otherwise it learns from the newest rollout alone."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.terms, Sequence) or not self.terms or not self.parts:
            raise SettingError("A Phase needs a part to train and a list of at least one term.")
        object.__setattr__(self, "terms", tuple(self.terms))
        for term in self.terms:
            if isinstance(term, type) or not callable(term):
                raise SettingError(f"{term!r} is not a term. A term is an instance that is called with the signals.")
        if isinstance(self.rule, type) or not (hasattr(self.rule, "init") and hasattr(self.rule, "step")):
            raise SettingError(f"{self.rule!r} is not a step rule. A rule is an instance with methods init and step.")


class Algorithm(Component):
    """Everything that decides how a policy learns. Any float in it may be a schedule."""

    phases: Sequence[Phase] = ()
    """Run in order in every update."""
    gamma: Scheduled = checked(FRACTION, 0.99)
    estimator: Estimator | None = None
    """By default GAE, or Monte Carlo returns if there is no critic."""
    standardize_advantages: bool = checked(Flag(), True, static=True)
    q_critic: QCritic = QCritic()
    exploration: Exploration = Exploration()
    """How the policy acts in training."""
    evaluation_exploration: Exploration = Exploration()
    """How the saved policy acts when it is asked to sample."""
    replay: Replay | None = None
    population: CrossEntropy | None = None
    """Search the policy's parameters directly, in place of phases."""
    defaults: Mapping[str, Any] = eqx.field(default_factory=dict)
    """Run settings that this algorithm suggests, such as `num_envs`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.phases, Sequence) or not all(isinstance(phase, Phase) for phase in self.phases):
            raise SettingError("An Algorithm's phases must be a list of Phase.")
        object.__setattr__(self, "phases", tuple(self.phases))
        if self.population is not None and (self.phases or self.replay is not None):
            raise IncompatibleError("A population search takes the place of phases and replay; it cannot have them.")
        if not {"policy", "q"} & set(self.parts):
            raise IncompatibleError("Nothing here learns to act: an Algorithm needs a phase for 'policy' or for 'q'.")
        if self.estimator is None:
            object.__setattr__(self, "estimator", MonteCarlo() if self.parts == ("policy",) else GAE())

    @property
    def parts(self) -> tuple[str, ...]:
        """The parts that the model has: those that are trained."""
        trained = {part for phase in self.phases for part in phase.parts} if self.population is None else {"policy"}
        return tuple(part for part in NETWORKS_OF_PART if part in trained)

    @property
    def needs_behaviour(self) -> bool:
        return any(getattr(term, "needs_behaviour", False) for phase in self.phases for term in phase.terms)
