"""Fitting the parameters of a user's own equations, by the error of their simulation."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from surefoot._control.identification.stretches import Stretches
from surefoot._control.identification.validation import Validation
from surefoot._control.levels import at_levels
from surefoot._control.plants.dead_time import drives_of
from surefoot._control.plants.dynamics import Dynamics
from surefoot._control.plants.equations import Equations
from surefoot._control.plants.open_loop import Stimulus, respond, steps_for
from surefoot._control.plants.plant import Plant
from surefoot._control.plants.substeps import fewest_substeps, refinement_error
from surefoot._control.ranges import Range, drawn
from surefoot.errors import SettingError, SimulatorError

DELAY = "delay"
# Shorter steps must move no output by this share of its standard deviation.
_CONVERGED = 1e-4
# Equations that need more steps to a tick are too stiff to fit.
_MOST_SUBSTEPS = 128
# Each stretch adds its starts to the unknowns.
_MOST_STRETCHES = 20
# An interval of 95% reaches this many standard errors to each side.
_Z_OF_95 = 1.96
# A fit simulates the log no more often than this.
_MOST_EVALUATIONS = 60
# A parameter is on the edge of its range if it ends within this share of it.
_ON_THE_EDGE = 1e-3


class Parameters(NamedTuple):
    intervals: dict[str, Range]
    simulated: np.ndarray
    """This is the simulation of the whole log, before the held-out rows were learnt from."""
    notes: list[str]


def fit_parameters(
    plant: Plant, validation: Validation, disturbances: Sequence[str], outputs: Sequence[str]
) -> Parameters:
    """Fit the parameters and the dead times that are ranges, within them. Each stretch also has its start fitted."""
    log = validation.log
    if not isinstance(plant._dynamics, Equations):
        raise SettingError("identify can fit the parameters only of a plant that is written as equations.")
    if plant._sensors:
        raise SettingError("identify cannot fit a plant whose delay names an output. Give that delay to the inputs.")
    if len(log.pieces()) > _MOST_STRETCHES:
        raise SettingError(
            f"The log has {len(log.pieces())} stretches, and with plant= the limit is {_MOST_STRETCHES}."
        )
    with plant._dynamics.precise() as dynamics:
        problem = _LeastSquares(plant, dynamics, log, disturbances, outputs)
        early = problem.solved(problem.first_guess, validation.is_learnt)
        simulated = problem.simulated(early.x)
        found = problem.solved(early.x, np.ones(len(log.age), bool))
    spare = _Z_OF_95 * _standard_errors(found.jac, found.fun.reshape(-1, len(outputs)))
    ends = np.clip([found.x - spare, found.x + spare], 0, 1).T
    intervals = {}
    notes = []
    for (name, each), share, shares in zip(problem.ranges.items(), found.x, ends, strict=False):
        intervals[name] = Range(*each.at(shares).tolist())
        # Nothing lies beyond a dead time of 0.
        is_no_delay = name.startswith(f"{DELAY}/") and each.at(share) < _ON_THE_EDGE * each.span
        if each.span and min(share, 1 - share) < _ON_THE_EDGE and not is_no_delay:
            notes.append(
                f"The fit of {name} ended on the edge of its range, at {each.at(round(share)):g}. Its true value may "
                "lie beyond, and no interval then holds. Widen that range."
            )
    return Parameters(intervals, simulated, notes)


class _LeastSquares:
    """The unknowns are a share of each of the `ranges`, and then a change to each stretch's guessed start."""

    def __init__(
        self, plant: Plant, dynamics: Dynamics, log: Stretches, disturbances: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self._plant = plant
        self._dynamics = dynamics
        self._log = log
        self._disturbances = disturbances
        self._outputs = outputs
        given = plant._parameters | plant._disturbances
        self._unknown = {name: each for name, each in given.items() if each.span and name not in disturbances}
        self.ranges = dict(self._unknown)
        delayed = list(plant.inputs)[:1] if plant._dead_time.is_shared else plant.inputs
        for name, ticks in zip(delayed, plant._dead_time.ranges, strict=False):
            self.ranges[f"{DELAY}/{name}"] = Range(ticks.low * plant.dt, ticks.high * plant.dt)
        if not any(each.span for each in self.ranges.values()):
            raise SettingError("The plant has nothing to fit. Give each unknown parameter as a (low, high).")
        self._starts = _guessed_starts(plant, log, outputs)
        self.first_guess = np.append(np.full(len(self.ranges), 0.5), np.zeros(self._starts.size))
        self._simulate = jax.jit(self._simulation)
        self._jacobian = jax.jit(jax.jacfwd(self._simulation))
        self._substeps = self._enough_substeps(self.first_guess)

    def simulated(self, unknowns: np.ndarray) -> np.ndarray:
        return np.asarray(self._simulate(unknowns, self._substeps))

    def solved(self, first: np.ndarray, rows: np.ndarray) -> Any:
        """Fit the rows that are flagged, from these unknowns. The result is SciPy's."""
        log = self._log
        is_counted = log.is_read & rows[:, None]
        weights = (is_counted / log.outputs.std(0)).ravel()

        def errors(unknowns: np.ndarray) -> np.ndarray:
            return weights * np.ravel(self.simulated(unknowns) - log.outputs)

        def jacobian(unknowns: np.ndarray) -> np.ndarray:
            slopes = np.reshape(self._jacobian(unknowns, self._substeps), (len(weights), -1))
            return weights[:, None] * np.nan_to_num(slopes)

        is_start = np.arange(len(first)) >= len(self.ranges)
        bounds = (np.where(is_start, -np.inf, 0), np.where(is_start, np.inf, 1))
        found = scipy.optimize.least_squares(errors, first, jacobian, bounds, x_scale="jac", max_nfev=_MOST_EVALUATIONS)
        # The values that were found may make the equations stiffer than the first ones did.
        needed = self._enough_substeps(found.x, may_fail=True)
        if needed <= self._substeps:
            return found
        self._substeps = needed
        return self.solved(found.x, rows)

    def _enough_substeps(self, unknowns: np.ndarray, may_fail: bool = False) -> int:
        """Give twice the steps that converge, which leaves room for the values that a fit tries. A failure gives 0."""
        simulate = functools.cache(lambda substeps: np.asarray(self._simulate(unknowns, substeps)))
        scales = self._log.outputs.std(0)
        count = fewest_substeps(lambda count: refinement_error(simulate, count, scales) < _CONVERGED, _MOST_SUBSTEPS)
        if count is None and not may_fail:
            raise SimulatorError(
                "With the middle of each range, the equations cannot be simulated under the log's inputs. They may be "
                "unstable or too stiff. Without plant=, identify can fit an unstable plant."
            )
        return 2 * (count or 0)

    def _simulation(self, unknowns: Array, substeps: Array) -> Array:
        """Give the outputs at every row of the log."""
        plant = self._plant
        log = self._log
        rows = len(log.age)
        shares, delay_shares, start_changes = jnp.split(unknowns, [len(self._unknown), len(self.ranges)])
        constants = plant._nominal | drawn(self._unknown, shares)
        commands, measured = np.split(log.inputs, [len(plant.inputs)], 1)
        commands = at_levels(plant._levels, commands)
        commands = np.vstack([plant._hardware.positions(commands[x], commands[x.start]) for x in log.pieces()])
        parameters = {name: jnp.full(rows, value) for name, value in constants.items()}
        parameters |= dict(zip(self._disturbances, measured.T, strict=True))
        low, high = np.array(plant._dead_time.ranges).T
        # Before a stretch, its first command is taken to have held.
        earlier = commands[np.arange(rows) - log.age]
        drive = drives_of(commands, low + delay_shares * (high - low), earlier, log.age)
        is_first = log.age == 0
        starts = (self._starts + start_changes.reshape(self._starts.shape))[np.cumsum(is_first) - 1]
        stimulus = Stimulus(drive, parameters, is_first, starts)
        signals = respond(self._dynamics, starts[0], stimulus, steps_for(rows, substeps)).signals
        return jnp.column_stack([signals[name] for name in self._outputs])


def _guessed_starts(plant: Plant, log: Stretches, outputs: Sequence[str]) -> np.ndarray:
    """Give [stretch, state]. A state that is measured starts at its first reading."""
    states = list(plant._starts)
    first_rows = [piece.start for piece in log.pieces()]
    guesses = np.tile([each.middle for each in plant._starts.values()], (len(first_rows), 1))
    for place, name in enumerate(outputs):
        if name in states:
            guesses[:, states.index(name)] = log.outputs[first_rows, place]
    return guesses


def _standard_errors(slopes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Errors that follow each other count as fewer. A parameter that the log does not show has a huge one."""
    following = np.clip((errors[1:] * errors[:-1]).sum() / max((errors**2).sum(), 1e-300), 0, 1 - 2 / len(errors))
    sizes = np.maximum(np.linalg.norm(slopes, axis=0), 1e-30)
    inverse = np.linalg.inv((slopes / sizes).T @ (slopes / sizes) + 1e-14 * np.eye(len(sizes)))
    return np.sqrt(inverse.diagonal() * (errors**2).mean() * (1 + following) / (1 - following)) / sizes
