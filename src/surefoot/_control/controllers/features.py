"""What a network is shown of a task: scaled readings, errors, and filters of the past."""

from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.preview_features import PreviewFeatures
from surefoot._control.controllers.spec import ControllerSpec, Scaling
from surefoot._control.namespace import namespace_of
from surefoot._control.plain_module import PlainModule

# The running means have these time constants, in ticks.
_TIME_CONSTANTS = np.array([1, 2, 6, 20, 60], np.float32)[:, None]
# An error is shown again through tanh at this steepness, so that a small one is resolved.
_STEEPNESS = 5.0
_MOST_PAST_COMMANDS = 16
_INTEGRAL_RATE = 0.05
# The features feed past commands back, and with weights of the usual size that loop soon oscillates.
WEIGHT_SCALE = 0.45


class Features(PlainModule):
    """The features say where the plant stands, and then have what is 0 once it has settled.

    A base's integrator is not among them, since a network that sees it learns to cancel it and leaves an offset. With
    no base, they have an integrator of their own. The state holds commands from −1 to 1, the newest first.
    """

    outputs: Scaling
    tracked: Scaling
    inputs: Scaling
    delay_ticks: int = eqx.field(static=True)
    integrates: bool = eqx.field(static=True)
    previews: tuple[PreviewFeatures, ...] = ()
    unmeasured: Scaling | None = None
    """These disturbances are known only by their previews."""
    magnification: Any = None
    """Where an output follows a profile, its errors are so many times smaller than those after a step."""
    batch_ticks: Any = None
    """A batch ends after this many ticks, and the features say how many of them have passed."""

    @classmethod
    def of(cls, spec: ControllerSpec, integrates: bool) -> Self:
        outputs, tracked, inputs = map(Scaling.of, (spec.outputs, spec.tracked_outputs, spec.inputs))
        previews = tuple(PreviewFeatures.of(each, spec) for each in spec.previews)
        unmeasured = Scaling.of(spec.unmeasured) if spec.unmeasured else None
        magnification = tracked.spans / spec.error_spans if spec.followed else None
        batch_ticks = np.array(spec.batch_ticks, np.float32) if spec.batch_ticks else None
        return cls(
            outputs, tracked, inputs, spec.delay_ticks, integrates, previews, unmeasured, magnification, batch_ticks
        )

    @property
    def steady_count(self) -> int:
        """The first so many features say where the plant stands."""
        count = sum(len(each.names) for each in (self.tracked, self.outputs, self.inputs, self.unmeasured) if each)
        return count + (self.batch_ticks is not None)

    def init(self, command: Any) -> dict[str, Any]:
        unit = self._unit(command)
        xp = namespace_of(unit)
        optional = {"integral": np.zeros(len(self.tracked.names), np.float32)} if self.integrates else {}
        if self.batch_ticks is not None:
            optional["age"] = np.zeros(1, np.float32)
        return optional | {
            "has_begun": np.zeros(1, np.float32),
            "readings": np.zeros((len(_TIME_CONSTANTS), len(self.outputs.names)), np.float32),
            "commands": xp.broadcast_to(unit, (len(_TIME_CONSTANTS), len(unit))).astype(np.float32),
            "line": xp.broadcast_to(unit, (self.delay_ticks + 1, len(unit))).astype(np.float32),
        }

    def restart(self, state: dict[str, Any], applied: Any) -> dict[str, Any]:
        """The filters start again from the applied command."""
        fresh = self.init(applied)
        return {name: state[name] if name in ("integral", "age", "readings") else fresh[name] for name in fresh}

    def last_command(self, state: dict[str, Any]) -> Array:
        return self.inputs.centres + self.inputs.spans / 2 * state["line"][0]

    def __call__(self, state: dict[str, Any], readings: Mapping[str, Array]) -> Array:
        outputs = self.outputs.scaled(self.outputs.values(readings))
        errors = self._errors(readings)
        last = state["line"][0]
        stride = -(-len(state["line"]) // _MOST_PAST_COMMANDS)
        steady = [self.tracked.scaled(self.tracked.setpoints(readings)), outputs, last]
        if self.unmeasured is not None:
            steady.append(self.unmeasured.scaled(self.unmeasured.values(readings)))
        if self.batch_ticks is not None:
            steady.append(state["age"] / self.batch_ticks - 0.5)
        if self.integrates:
            steady.append(state["integral"])
        small_errors = jnp.tanh(_STEEPNESS * self._magnified(errors))
        transient = [errors, small_errors, state["has_begun"] * (outputs - state["readings"])]
        if self.delay_ticks:
            transient.append(state["line"][stride::stride] - last)
        transient.append(state["commands"][1:] - last)
        transient += [preview(readings) for preview in self.previews]
        return jnp.concatenate([part.ravel() for part in (*steady, *transient)]).astype(np.float32)

    def step(self, state: dict[str, Any], readings: Mapping[str, Array], applied: Array) -> dict[str, Array]:
        """Give the filters' state after a tick."""
        outputs = self.outputs.scaled(self.outputs.values(readings))
        means = jnp.where(state["has_begun"] > 0, state["readings"], outputs)
        unit = self._unit(applied)
        after = {
            "has_begun": jnp.ones_like(state["has_begun"]),
            "readings": means + (outputs - means) / _TIME_CONSTANTS,
            "commands": state["commands"] + (unit - state["commands"]) / _TIME_CONSTANTS,
            "line": jnp.concatenate([unit[None], state["line"]])[:-1],
        }
        if self.batch_ticks is not None:
            after["age"] = jnp.minimum(state["age"] + 1, self.batch_ticks)
        if self.integrates:
            increment = _INTEGRAL_RATE * self._magnified(self._errors(readings))
            after["integral"] = jnp.clip(state["integral"] + increment, -1, 1)
        return {name: value.astype(np.float32) for name, value in after.items()}

    def _magnified(self, errors: Array) -> Array:
        return errors if self.magnification is None else self.magnification * errors

    def _unit(self, command: Any) -> Any:
        return 2 * self.inputs.scaled(command)

    def _errors(self, readings: Mapping[str, Array]) -> Array:
        return (self.tracked.setpoints(readings) - self.tracked.values(readings)) / self.tracked.spans
