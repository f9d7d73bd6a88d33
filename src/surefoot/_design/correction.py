"""The wrapper in which a network learns to correct a base, or to control a task by itself."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, ArrayLike, PyTree

from surefoot._control.controllers.controller import Controller, bound_to, law_of, unbound
from surefoot._control.controllers.features import WEIGHT_SCALE, Features
from surefoot._control.controllers.guard import Guard, read_command, saturated
from surefoot._control.controllers.guarded import GuardedLaw
from surefoot._control.controllers.law import Law, control_step
from surefoot._control.controllers.monitor import Envelope, FallbackMonitor
from surefoot._control.controllers.own_law import OwnLaw
from surefoot._control.controllers.pid import PID, as_pid
from surefoot._control.controllers.python_law import law_of_code
from surefoot._control.controllers.residual import Correction, GivenCorrection, ResidualLaw
from surefoot._control.controllers.retuning import Retuning
from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.controllers.state_space import as_state_space
from surefoot._control.controllers.supervision import Supervision
from surefoot._core.arrays import with_types_of, zero_rows
from surefoot._core.named_arrays import restore
from surefoot._core.spaces import ActionLayout, ObservationLayout
from surefoot._core.spaces.one_box import box_of
from surefoot._core.status import Status
from surefoot._design.networks import PolicyLaw
from surefoot._design.tracking import with_tracking
from surefoot._learning.models.policy import Policy
from surefoot._learning.models.wrapper import Wrapper, correction_layout
from surefoot._learning.runs.policy_file import Wrapped
from surefoot.errors import SpaceError

RETUNING = "retuning"
"""Saved files have the changes of a base's gains under this name."""


class CorrectionWrapper(Wrapper):
    """A `ResidualLaw` whose correction is the action of the network inside. Its description is a task's spec.

    Attributes:
        law: The base, the features and the authority.
        guard: The task's guard. In training it only limits the command, and once deployed it does all of its work.
        is_deployed: Whether it has left training.
    """

    law: ResidualLaw
    guard: Guard | None
    is_deployed: bool = eqx.field(static=True, default=False)

    def with_correction(self, correction: Correction) -> Law:
        """Give the whole law, with the correction in its place."""
        law = dataclasses.replace(self.law, correction=correction)
        return GuardedLaw(law, cast(Guard, self.guard)) if self.is_deployed else law

    def layouts_for_learning(self) -> tuple[ObservationLayout, ActionLayout]:
        actions = correction_layout(self.actions)
        if self.law.features is None:
            return self.observations, actions
        features = jax.eval_shape(self.features, self.initial_memory(), self.observations.blank(()))
        return ObservationLayout(spaces.Box(-np.inf, np.inf, features.shape)), actions

    def initial_memory(self) -> PyTree:
        rest = (
            saturated(np.zeros(len(self.law.low)), self.law.low, self.law.high)
            if self.guard is None
            else self.guard.rest
        )
        return self.with_correction(self.law.correction).start(rest)

    def features(self, memory: PyTree, obs: PyTree) -> PyTree:
        if self.is_deployed:
            memory, obs, _ = GuardedLaw(self.law, cast(Guard, self.guard)).prepared(memory, obs)
        return self.law.shown(memory, obs)

    def command(self, memory: PyTree, obs: PyTree, action: Array) -> tuple[Array, PyTree]:
        law = self.with_correction(GivenCorrection(action))
        if self.is_deployed or self.guard is None or self.law.features is None:
            command, pending = law.propose(memory, obs)
            after = law.track(pending, command, 0.0)
        else:
            command, after, _ = control_step(law, self.guard, memory, obs, self.law.features.last_command(memory))
        return box_of(self.actions).to_unit(command), with_types_of(memory, after)

    @property
    def neutral(self) -> tuple[bool, ...] | None:
        """At rest at the task's set points, the correction is 0, so that the base's integrator has the last word."""
        if self.law.features is None or self.law.base is None or not self.description.tracked:
            return None
        [count] = cast(spaces.Box, self.layouts_for_learning()[0].space).shape
        return tuple(index < self.law.features.steady_count for index in range(count))

    @property
    def weight_scale(self) -> float:
        return 1.0 if self.law.features is None else WEIGHT_SCALE

    @property
    def is_compiled(self) -> bool:
        return self.law.is_compiled

    def deployed(self, calibration: Any) -> Self:
        if self.description is None:
            return self
        monitor = calibration and FallbackMonitor.of(self.description, Envelope(*calibration))
        return dataclasses.replace(self, law=dataclasses.replace(self.law, monitor=monitor), is_deployed=True)

    def is_holding(self, memory: PyTree) -> Any:
        return memory["guard"]["missed"][0] > 0 if self.is_deployed else False

    def status(self, memory: PyTree) -> Status:
        return Status(int(memory["guard"]["status"].item()))

    def take_over(self, command: Any) -> PyTree:
        return self.with_correction(self.law.correction).init(read_command(command, self.description.input_names))

    def check_fit(self, description: ControllerSpec | None) -> None:
        own = self.description
        if own is not None and description is not None and not math.isclose(own.dt, description.dt):
            raise SpaceError(f"The policy acts every {own.dt:g}, but the plant's dt is {description.dt:g}.")

    def with_authority(self, authority: ArrayLike) -> Self:
        return eqx.tree_at(lambda each: each.law.authority, self, jnp.asarray(authority, np.float32))

    def base_in_use(self, base: Any) -> Any:
        retuning = self.law.retuning
        return base if retuning is None or not self.law.authority else retuning.pid(base, self.description.dt)

    def record(self) -> Any:
        return None if self.description is None else self.description.record()

    def saved(self) -> dict[str, PyTree]:
        base = self.law.base
        saved = {"authority": self.law.authority, "base": base.arrays if isinstance(base, OwnLaw) else None}
        return saved | {RETUNING: self.law.retuning}

    def restored(self, saved: dict[str, PyTree]) -> Self:
        base = self.law.base
        if isinstance(base, OwnLaw):
            base = dataclasses.replace(base, arrays=saved["base"])
        law = dataclasses.replace(self.law, base=base, authority=saved["authority"], retuning=saved[RETUNING])
        return dataclasses.replace(self, law=law)


def wrapper_of(
    base: object, authority: float, observations: ObservationLayout, actions: ActionLayout, spec: ControllerSpec | None
) -> CorrectionWrapper | None:
    """Give `None` where the network acts alone, on the observation as it is."""
    if base is None and spec is None:
        return None
    box = box_of(actions)
    of_base = None if base is None else base_law(base, observations, actions, spec)
    law = ResidualLaw(
        base=of_base,
        correction=GivenCorrection(None),
        authority=np.array(authority, np.float32),
        centre=box.centre,
        half_range=box.scale,
        low=np.where(box.bounded_below, box.centre - box.scale, -np.inf),
        high=np.where(box.bounded_above, box.centre + box.scale, np.inf),
        features=None if spec is None else Features.of(spec, integrates=base is None),
        supervision=Supervision.of(of_base, spec),
    )
    return CorrectionWrapper(observations, actions, spec, law, None if spec is None else spec.guard)


def base_law(base: object, observations: ObservationLayout, actions: ActionLayout, spec: ControllerSpec | None) -> Law:
    if isinstance(base, Controller):
        space = box_of(actions).space
        low, high = (np.ravel(bound).astype(float) for bound in (space.low, space.high))
        return law_of(as_base(base, spec), zero_rows(observations.blank(()), ()), low, high)
    if isinstance(base, Policy):
        base._check_spaces(observations, actions)
        return PolicyLaw.of(base)
    return law_of_code(cast(Callable[[Any], Any], base), observations, actions, may_share=False)


def as_base(base: Any, spec: ControllerSpec | None) -> Any:
    """A controller is bound to the task that it is a base on, and to no other."""
    if not isinstance(base, Controller):
        return base
    return unbound(base) if spec is None else bound_to(base, spec)


def rewrapped(
    observations: ObservationLayout,
    actions: ActionLayout,
    description: Any,
    base: Any,
    calibration: Any,
    arrays: Mapping[str, np.ndarray],
    tracking: Sequence[Sequence[Any]],
) -> Wrapped:
    """Make a saved policy's wrapper again."""
    spec = description and ControllerSpec.from_record(description)
    base = as_base(restored_base(base, arrays), spec)
    inner = wrapper_of(base, 0.0, observations, actions, spec)
    if inner is not None and f"{RETUNING}.kp" in arrays:
        inner = dataclasses.replace(
            inner, law=dataclasses.replace(inner.law, retuning=Retuning.none_of(inner.law.base))
        )
    wrapper = with_tracking(inner, tracking, observations, actions)
    return Wrapped(wrapper, base, calibration and Envelope(*calibration))


def restored_base(base: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Make a controller from its record. One of the user's gets the arrays that were saved with it."""
    base = as_pid(base) or as_state_space(base) or base
    if isinstance(base, Controller) and not isinstance(base, PID):
        saved = {name: array for name, array in arrays.items() if name.startswith("base.")}
        base = restore({"base": unbound(base)}, saved, "The base that was saved")["base"]
    return base
