import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from surefoot._core.arrays import take_rows
from surefoot._core.batch import Observation
from surefoot._core.seeds import Stream, integer
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._rollout.envs.source import EnvSource
from surefoot.errors import IncompatibleError, SettingError

_MOST_HOST_ENVS = 2**16
UNREACHABLE = "report.envs reaches only Gymnasium environments: not EnvPool, a JAX environment or a Learner's own loop."


@dataclasses.dataclass(frozen=True)
class EnvRequest:
    """Which environments to open. Each has a global index, which alone decides its random stream."""

    source: EnvSource
    count: int
    seed: int
    first_index: int = 0
    count_is_fixed: bool = False
    """Whether the user asked for `count`; otherwise an instance may bring its own."""
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: tuple[Callable[[Any], Any], ...] = ()
    info_keys: tuple[str, ...] = ()
    masks: bool = True
    logged_only: frozenset[str] = frozenset()
    """Those of `info_keys` that learning does not read, so that a bad value need not stop a run."""
    for_scoring: bool = False
    """Whether to leave out what distorts a return, such as clipped rewards."""
    stagger_among: int | None = None
    """The number of environments, over all workers, whose first episodes are to end out of step."""
    episode_steps: int | None = None
    """A length that episodes must be able to reach, whatever their own time limit."""

    def __post_init__(self) -> None:
        if self.count > _MOST_HOST_ENVS and not self.source.is_compiled:
            raise SettingError(f"num_envs may be at most {_MOST_HOST_ENVS:,} outside JAX, not {self.count:,}.")

    def reads_masks(self, actions: ActionLayout) -> bool:
        """A mask beside continuous actions is looked for only to refuse it, which is a matter for training."""
        return self.masks and (bool(actions.mask_sizes) or not self.for_scoring)

    def global_seed(self, *stage: int) -> int:
        return integer(self.seed, Stream.GLOBALS, self.first_index, *stage)

    def seeds(self, count: int, restart: int = 0) -> list[int]:
        indices = range(self.first_index, self.first_index + count)
        return [integer(self.seed, Stream.ENVIRONMENT, index, restart) for index in indices]


class Reach(NamedTuple):
    """A callback's request to every environment."""

    kind: str
    """`call`, `set` or `get`."""
    name: str
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = {}
    age: int = 0
    """On resume, how many steps each environment has taken since."""


class NotRestorable(Exception):
    """Why environments cannot be put back where they stood."""


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    observations: ObservationLayout
    actions: ActionLayout
    time_limit: int | None
    privileged: tuple[str, ...] = ()
    """Observation keys that the environment means for a critic alone."""


class StepResult(NamedTuple):
    """One step of every environment."""

    reward: PyTree
    terminated: PyTree
    truncated: PyTree
    valid: PyTree
    info: dict[str, Any]
    arrived: Observation
    """Where the step led, before any reset."""
    current: Observation
    """What to act on next."""


class HostEnvs(abc.ABC):
    """Environments that run outside JAX. Every array that they give is new, with a row per environment."""

    has_own_seeds = True
    """Whether each is started by its own one of the request's seeds."""

    def __init__(self, request: EnvRequest, spec: EnvSpec, count: int, objects: list[Any]) -> None:
        self.request, self.spec, self.count, self.objects = request, spec, count, objects
        self.steps_taken = np.zeros(count, np.int64)
        self.info_names: set[str] = set()

    @abc.abstractmethod
    def reset(self) -> Observation:
        """Start new episodes. The first call seeds the environments."""

    @abc.abstractmethod
    def step(self, actions: PyTree, active: np.ndarray | None) -> StepResult:
        """Apply unit actions and reset what ends. With `active`, only those rows count, and need no reset."""

    @abc.abstractmethod
    def abandon(self, rows: np.ndarray, current: Observation) -> Observation | None:
        """Start new episodes in these rows alone. `None` if that cannot be done, and nothing has changed."""

    @abc.abstractmethod
    def reseed(self, restart: int) -> None:
        """Make the next `reset` start random streams that depend only on the request and this number."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def episodes(self) -> list[dict[str, Any]]:
        """What `rerun` needs to know of each episode in progress."""
        return [{} for _ in range(self.count)]

    def reach(self, request: Reach) -> list[Any]:
        """A result for each environment."""
        raise IncompatibleError(UNREACHABLE)

    def raw_observation(self, stored: PyTree) -> Any:
        """The first environment's, as nearly as possible as it gave it."""
        return self.spec.observations.raw(take_rows(stored, 0))

    def rerun(self, episodes: list[dict[str, Any]], changes: Sequence[Reach]) -> Observation:
        """Bring fresh environments to where `episodes` left off. Even if that fails, `changes` are made."""
        if changes:
            self.reset()
        for change in changes:
            self.reach(change)
        raise NotRestorable("neither EnvPool nor a vector environment can be put back in an earlier state")
