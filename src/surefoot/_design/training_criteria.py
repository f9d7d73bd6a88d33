"""A task's criteria as constraints on a network's correction."""

import dataclasses
from functools import partial
from typing import Any, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot._control.controllers.pid_law import PidLaw
from surefoot._control.controllers.residual import Correction, GivenCorrection, ResidualLaw
from surefoot._control.controllers.spec import setpoint_of
from surefoot._control.controllers.supervision import Supervision
from surefoot._control.tasks.problem import Problem
from surefoot._control.tasks.process import Process
from surefoot._control.tuning.controller_response import Slopes, slopes_at_rest, split, transfer, unstable_poles
from surefoot._control.tuning.experiments import Experiments, experiment_shortfalls, some_experiments
from surefoot._control.tuning.loop_margins import margin_shortfalls
from surefoot._control.tuning.operating_points import OperatingPoints
from surefoot._control.tuning.requirements import Group, Requirements
from surefoot._control.tuning.trials import operating_points, rest_points_of
from surefoot._core.arrays import stack, take_rows
from surefoot._core.effort import Effort, jit

_POINTS = 64
_EXPERIMENTS = 24
# A network can be gentle exactly at rest and bold beside it. So its slopes are taken at features that are moved from
# rest by a random amount between these two, in spans.
_LEAST_STRAY = 0.001
_MOST_STRAY = 0.05


class TrainingCriteria(eqx.Module):
    """The base and the features do not learn, so their frequency responses are found once.

    Attributes:
        requirements: The bounds. The offset is the base's business, and the limits have a price of their own.
        points: The plant's rest points, if it has any.
        at_rest: The features at each point.
        of_base: The base's response to the readings and the applied command, as [input, heard, point, frequency].
        of_features: That of the features, as [point, feature, heard, frequency, real or imaginary].
        unstable_poles: How many unstable poles the base has.
        experiments: The steps that a criterion needs, if any does.
        of_action: If the action moves set points, the command's response to it, as [input, action, point, frequency].
    """

    requirements: Requirements
    points: OperatingPoints | None
    at_rest: Any
    of_base: Any
    of_features: Any
    unstable_poles: Any
    experiments: Experiments | None
    of_action: Any = None

    @classmethod
    def of(cls, problem: Problem, law: ResidualLaw, rng: np.random.Generator) -> Self:
        requirements = Requirements.of(problem).without("offset", "excess")
        steps = operating_points(problem, _POINTS, rng)
        experiments = some_experiments(problem, requirements, steps, _EXPERIMENTS)
        points = rest_points_of(problem, steps, rng) if requirements.has_margins else None
        if points is None:
            return cls(requirements, None, None, None, None, None, experiments)
        inputs = len(problem.spec.inputs)
        base_alone = dataclasses.replace(law, correction=GivenCorrection(np.zeros(inputs, np.float32)))
        if law.supervision is None:
            slopes = _slopes(base_alone, problem.process, points)
            responses = transfer(slopes, points).astype(np.complex64)
            of_action = None
        else:
            slopes, responses, of_action = _of_a_supervisor(base_alone, problem.process, points)
        of_features = responses[inputs:].transpose(2, 0, 1, 3)
        return cls(
            requirements=requirements,
            points=points,
            at_rest=slopes.watched[:, inputs:],
            of_base=responses[:inputs],
            of_features=np.stack([of_features.real, of_features.imag], -1),
            unstable_poles=np.array(unstable_poles(slopes.a, points), np.float32),
            experiments=experiments,
            of_action=of_action,
        )

    def strays(self, rng: np.random.Generator) -> np.ndarray | None:
        """Draw how far from rest each point's features are, in one update."""
        if self.points is None:
            return None
        sizes = _LEAST_STRAY * (_MOST_STRAY / _LEAST_STRAY) ** rng.random((len(self.at_rest), 1))
        return (sizes * rng.standard_normal(self.at_rest.shape)).astype(np.float32)

    def along(self, features: Array, strays: Array | None) -> Array | None:
        """A batch never rests, so its strays lead to moments of its episodes, from features [tick, episode, ...]."""
        if self.points is None:
            return None
        ticks, episodes, _ = features.shape
        points = np.arange(len(self.at_rest))
        moments = features[points * ticks // len(points), points % episodes]
        return jax.lax.stop_gradient(moments) - self.at_rest + strays

    def of_points(self, law: ResidualLaw, strays: Array | None) -> Group:
        if self.points is None:
            return {}
        correction: Correction = law.correction
        slopes_of = jax.jacrev(lambda features: correction(correction.start(), features)[0])
        reach = law.half_range[:, None] * (1 if law.base is None else 2 * law.authority)
        gains = (reach if self.of_action is None else law.authority) * jax.vmap(slopes_of)(self.at_rest + strays)
        added = jnp.einsum("pix,pxhfc->ihpfc", gains, self.of_features)
        added = jax.lax.complex(added[..., 0], added[..., 1])
        if self.of_action is not None:
            added = (self.of_action[:, :, None] * added).sum(1)
        whole = self.of_base + added
        response = split(whole, self.unstable_poles, gap=self.points.command)
        return margin_shortfalls(response, self.points, self.requirements)

    def of_experiments(self, law: ResidualLaw, process: Process) -> Group:
        if self.experiments is None:
            return {}
        play = jax.vmap(experiment_shortfalls, (None, None, None, 0), 1)
        return play(process, law, self.requirements, self.experiments)


def _of_a_supervisor(law: ResidualLaw, process: Process, points: OperatingPoints) -> tuple[Slopes, Any, Any]:
    """Give the slopes and the responses with each set point where its output rests, and the response to the action."""
    supervision = cast(Supervision, law.supervision)
    pid = cast(PidLaw, law.base)
    keys = tuple(setpoint_of(f"loop {loop}") for loop in range(len(pid.outputs)))
    setpoints = {key: points.readings[str(output)] for key, output in zip(keys, pid.outputs, strict=True)}
    slopes = _slopes(
        dataclasses.replace(law, base=dataclasses.replace(pid, setpoint_keys=keys, outer={}), supervision=None),
        dataclasses.replace(process, outputs=(*keys, *process.outputs)),
        dataclasses.replace(points, readings=points.readings | setpoints),
    )
    of_setpoints, responses = np.split(transfer(slopes, points).astype(np.complex64), [len(keys)], 1)
    inputs = len(law.half_range)
    moves = supervision.reach[:, None] * np.eye(inputs)[list(pid.inputs)]
    directly = np.diag(2 * law.half_range * supervision.is_added)[..., None, None]
    return slopes, responses, (np.einsum("ilpf,la->iapf", of_setpoints[:inputs], moves) + directly).astype(np.complex64)


def _slopes(law: ResidualLaw, process: Process, points: OperatingPoints) -> Slopes:
    """The points take turns, since the features have a state for each tick of dead time, and `a` has its square."""
    placed = jax.device_put((law, process))
    rows = [take_rows((points.readings, points.command), row) for row in range(len(points.command))]
    stacked = stack([_slopes_with_features(*placed, *row)._replace(a=None) for row in rows])
    return stacked._replace(a=np.asarray(_slopes_with_features(*placed, *rows[0]).a))


@partial(jit, effort=Effort.LEAST)
def _slopes_with_features(law: ResidualLaw, process: Process, readings: dict[str, Array], command: Array) -> Slopes:
    return slopes_at_rest(law, process.outputs, process.guard.rest, readings, command, lambda report: report[0])
