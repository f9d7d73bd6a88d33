"""State-space models are fitted by their simulation error, over windows that lengthen."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from surefoot._control.identification.fit import rms
from surefoot._control.identification.regressors import Tap, moves_of, pasts_of, rates_for, residual_rms, tapped
from surefoot._control.identification.stretches import Stretches
from surefoot._control.plants.predictor import Past, Predictor, Weights, features
from surefoot._core.arrays import select, stack, take_rows

# The windows' lengths are in time scales.
WINDOWS = (0.25, 1, 4, 16)
# In standard deviations of the outputs. A window lengthens only while the error over the longer one is under this.
_MOST_ERROR = 0.7
# Nor does it lengthen once that makes the error over the shortest window grow by this factor.
_MOST_SHORT_ERROR_GROWTH = 1.1
# In standard deviations. A simulation is clipped here, so that the errors of an unstable model stay finite.
_FARTHEST = 50.0
# An output saturates if at least this many rows have its very highest value, or its very lowest.
_LEAST_SATURATED_ROWS = 10

# Each is what a weight of 1 costs, beside the squared error of one row. Small inner weights keep a network smooth.
_WEIGHT_DECAYS = Weights(linear=0.1, inner=3.0, outer=0.003, schedule=1.0)
# This is what a linear weight costs for leaving its anchor. Else a model may learn an unstable map, which its
# network cancels only within the log.
_ANCHOR_DECAY = 100.0
# An error under this share of the base's is not worth chasing.
_ERROR_FLOOR = 0.3
# The rows of one window err together, so up to this many of them count as one.
_CORRELATED_ROWS = 10
# In root mean square errors. Beyond this, Huber's loss grows only linearly.
_HUBER_THRESHOLD = 2

# Levenberg and Marquardt's method takes at most this many steps for one window.
_ITERATIONS = 12
# It stops sooner, once a step lowers the loss by less than this share.
_LEAST_IMPROVEMENT = 1e-3
# It tries this many dampings for one step.
_DAMPING_TRIALS = 12
# As a share of the curvature's diagonal. The first guess is good, so the first step is nearly Gauss and Newton's.
_FIRST_DAMPING = 1e-4
# Less damping than this would be lost to rounding.
_LEAST_DAMPING = 1e-14


class Rows(NamedTuple):
    """This is a log as the predictor takes it."""

    pasts: Past
    taps: Any
    is_read: Any
    age: Any


def rows_of(log: Stretches, taps: Sequence[Tap], rates: np.ndarray) -> Rows:
    delayed_inputs = tapped(log, taps)
    pasts = jax.tree.map(np.float32, pasts_of(log, delayed_inputs, rates))
    return Rows(pasts, np.float32(delayed_inputs), np.float32(log.is_read), log.age)


def first_guesses(
    log: Stretches, taps: Sequence[Tap], scale: float, masks: Sequence[np.ndarray]
) -> tuple[Predictor, list[Weights]]:
    """Give the predictor, and for each mask of the features the linear map that best predicts one step ahead."""
    rates = rates_for(scale)
    regressors, moves = _regression_of(log, taps, rates)
    centres = regressors.mean(0)
    spreads = np.maximum(regressors.std(0), 1e-6)
    standardised = (regressors - centres) / spreads
    usual_move = moves.std(0)

    predictor = Predictor(
        rates=rates,
        centres=centres,
        spreads=spreads,
        low=standardised.min(0),
        high=standardised.max(0),
        move=usual_move,
        surprise=residual_rms(standardised, moves),
        floors=-_ceilings(-log.outputs),
        ceilings=_ceilings(log.outputs),
    )
    guesses = [_ridge_regression(standardised * mask, moves / usual_move) for mask in masks]
    return jax.tree.map(np.float32, predictor), guesses


def first_guess(predictor: Predictor, log: Stretches, taps: Sequence[Tap], ridge: float) -> Weights:
    """Give the linear map that best predicts one step ahead, for a predictor that was made for another log.

    A weight of 1 costs `ridge` at each row.
    """
    regressors, moves = _regression_of(log, taps, predictor.rates.astype(float))
    return _ridge_regression(
        (regressors - predictor.centres) / predictor.spreads, moves / predictor.move, ridge * len(moves)
    )


def _regression_of(log: Stretches, taps: Sequence[Tap], rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the features of each row from which the next move is known, and those moves."""
    delayed_inputs = tapped(log, taps)
    rows, moves = moves_of(log, skipped=max(tap.delay for tap in taps))
    return features(pasts_of(log, delayed_inputs, rates), delayed_inputs, np)[rows], moves


def _ridge_regression(regressors: np.ndarray, moves: np.ndarray, decay: float = 1e-6) -> Weights:
    """Give the weights of a linear model, whose network has no units."""
    design = np.column_stack([regressors, np.ones(len(regressors))])
    linear = np.linalg.solve(design.T @ design + decay * np.eye(design.shape[1]), design.T @ moves)
    linear[-1] += 1e-20  # so that the constant is never taken for a weight that is left out
    inputs, outputs = linear.shape
    return Weights(
        linear=np.float32(linear),
        inner=np.zeros((inputs, 0), np.float32),
        outer=np.zeros((0, outputs), np.float32),
        schedule=np.zeros((outputs, outputs), np.float32),
    )


def _ceilings(outputs: np.ndarray) -> np.ndarray:
    """An output saturates at its top if far more rows have that very value than lie just below it."""
    top = outputs.max(0)
    depth = top - outputs
    rows_at_top = (depth == 0).sum(0)
    rows_near_top = (depth < 0.05 * np.ptp(outputs, axis=0)).sum(0)
    saturates = (rows_at_top >= _LEAST_SATURATED_ROWS) & (rows_at_top > rows_near_top / 3)
    return np.where(saturates, top, _FARTHEST)


def with_network(weights: Weights, units: int, rng: np.random.Generator, mask: np.ndarray | bool = True) -> Weights:
    """Add a network that changes nothing yet, and that sees only the features which `mask` flags."""
    inputs, outputs = weights.linear.shape
    with_bias = np.append(np.broadcast_to(mask, inputs - 1), True)[:, None]
    inner = np.float32(with_bias * rng.standard_normal((inputs, units)) / np.sqrt(with_bias.sum()))
    return weights._replace(inner=inner, outer=np.zeros((units, outputs), np.float32))


@jax.jit
def simulated(predictor: Predictor, weights: Weights, rows: Rows, restarts: Array) -> Array:
    """Simulate the outputs at every row, from the logged state at the last restart before it."""

    def tick(past: Past, row: tuple[Past, Array, Array]) -> tuple[Past, Array]:
        logged, taps, restart = row
        following = predictor.advanced(weights, select(restart, logged, past), taps)
        clipped = jax.tree.map(lambda part: jnp.clip(part, -_FARTHEST, _FARTHEST), following)
        return clipped, past.outputs

    with jax.default_matmul_precision("highest"):
        _, outputs = jax.lax.scan(tick, take_rows(rows.pasts, 0), (rows.pasts, rows.taps, restarts))
    return outputs


class _Masks(NamedTuple):
    """These cut a log into windows."""

    restarts: np.ndarray
    """This flags each row at which the simulation starts again from the log."""
    counted: np.ndarray
    """This is 1 for each [row, output] whose error counts, and otherwise 0."""


class Fitter:
    """This fits and simulates models on one log. The first `warm_up` rows of each stretch only set the state."""

    def __init__(self, predictor: Predictor, rows: Rows, scale: float, warm_up: int) -> None:
        self._predictor = predictor
        self._rows = jax.device_put(rows)
        self._age = rows.age - warm_up
        self._windows = [max(round(scale * scales), 2 + place) for place, scales in enumerate(WINDOWS)]
        self._counted = rows.is_read * (self._age > 0)[:, None]

    def errors(self, weights: Weights, window: float, rows: slice | np.ndarray) -> np.ndarray:
        """Give each output's root mean square error over these rows."""
        masks = self._masks(window, rows)
        outputs = simulated(self._predictor, weights, self._rows, masks.restarts)
        return rms(np.asarray(outputs) - np.asarray(self._rows.pasts.outputs), masks.counted > 0)

    def fit_lengthening(self, weights: Weights, rows: slice | np.ndarray) -> tuple[Weights, list[int]]:
        """Fit over ever longer windows, and give those that were reached. An unstable plant allows only short ones."""
        reached: list[int] = []
        least_short_errors = np.array(np.inf)
        for window in self._windows:
            trial = self.fit(weights, window, rows)
            short_errors = self.errors(trial, self._windows[0], rows)
            least_short_errors = np.minimum(least_short_errors, short_errors)
            spoils_quick_response = (short_errors > _MOST_SHORT_ERROR_GROWTH * least_short_errors).any()
            if reached and (spoils_quick_response or self.errors(trial, window, rows).max() > _MOST_ERROR):
                break
            weights = trial
            reached.append(window)
        return weights, reached

    def fit(
        self, weights: Weights, window: int, rows: slice | np.ndarray, phase: float = 0, base: Weights | None = None
    ) -> Weights:
        """Lower the simulation error over windows of one length, which are shifted by the share `phase` of it.

        The shortest window always counts too, or a long one would bend quick dynamics to explain slow disturbances.
        An error well under that of a `base` is not worth chasing, and the linear map stays near the base's. A
        weight that is 0 stays so, unless it is in the network's outer layer.
        """
        windows = np.array([self._windows[0], window])
        masks = stack([self._masks(length, rows, phase) for length in windows])
        error_floors: Any = 1e-7
        decays = _WEIGHT_DECAYS
        anchor = jax.tree.map(np.zeros_like, weights)
        if base is not None:
            decays = decays._replace(linear=_ANCHOR_DECAY)
            anchor = anchor._replace(linear=base.linear)
            error_floors = _ERROR_FLOOR * np.array([[self.errors(base, length, rows)] for length in windows])

        flat, unravel = ravel_pytree(weights)
        sizes = [part.size for part in weights]
        is_outer = np.repeat([name == "outer" for name in Weights._fields], sizes)
        free = np.flatnonzero(is_outer | (flat != 0))
        fixed_arguments = (free, self._predictor, weights, self._rows, masks)

        parameters = _levenberg_marquardt(
            errors_at=lambda values: np.asarray(_simulation_errors(np.float32(values), *fixed_arguments), float),
            jacobian_at=lambda values: _simulation_jacobian(np.float32(values), *fixed_arguments),
            weigh=lambda errors: _robust_weights(errors, masks.counted, error_floors, windows),
            parameters=np.asarray(flat, float)[free],
            decays=np.repeat(decays, sizes)[free],
            anchor=np.concatenate([part.ravel() for part in anchor])[free],
        )
        return jax.device_get(unravel(flat.at[free].set(parameters)))

    def _masks(self, window: float, rows: slice | np.ndarray, phase: float = 0) -> _Masks:
        begins_window = (self._age + int(phase * window)) % window == 0
        restarts = (self._age <= 0) | begins_window
        counted = np.zeros_like(self._counted)
        counted[rows] = self._counted[rows]
        return _Masks(restarts, counted)


@jax.jit
def _simulation_errors(
    values: Array, free: Array, predictor: Predictor, weights: Weights, rows: Rows, masks: _Masks
) -> Array:
    """Give the errors [window, row, output] when the weights at the places `free` have these values."""
    flat, unravel = ravel_pytree(weights)
    weights = unravel(flat.at[free].set(values))
    outputs = jax.vmap(simulated, (None, None, None, 0))(predictor, weights, rows, masks.restarts)
    return masks.counted * (outputs - rows.pasts.outputs)


_simulation_jacobian = jax.jit(jax.jacfwd(_simulation_errors))


def _robust_weights(errors: np.ndarray, counted: np.ndarray, floors: Any, windows: np.ndarray) -> np.ndarray:
    """Give the factor on each error that makes least squares minimise Huber's loss, in units of the usual error."""
    usual_errors = np.sqrt((errors**2).sum(1, keepdims=True) / counted.sum(1, keepdims=True)) + floors
    huber_weights = np.minimum(1, _HUBER_THRESHOLD * usual_errors / (np.abs(errors) + 1e-12))
    correlated_rows = np.minimum(windows, _CORRELATED_ROWS)[:, None, None]
    return (np.sqrt(huber_weights / correlated_rows) / usual_errors).ravel()


def _levenberg_marquardt(
    errors_at: Callable[[np.ndarray], np.ndarray],
    jacobian_at: Callable[[np.ndarray], Any],
    weigh: Callable[[np.ndarray], np.ndarray],
    parameters: np.ndarray,
    decays: np.ndarray,
    anchor: np.ndarray,
) -> np.ndarray:
    """Minimise the weighted squared errors plus a decay to the anchor. The errors are weighed anew at each step."""

    def loss_of(parameters: np.ndarray, errors: np.ndarray, factors: np.ndarray) -> float:
        return ((factors * errors.ravel()) ** 2).sum() + decays @ (parameters - anchor) ** 2

    errors = errors_at(parameters)
    damping = _FIRST_DAMPING
    for _ in range(_ITERATIONS):
        factors = weigh(errors)
        jacobian = factors[:, None] * np.reshape(jacobian_at(parameters), (len(factors), -1))
        curvature = jacobian.T @ jacobian + np.diag(decays)
        if not np.isfinite(curvature).all():
            break
        gradient = jacobian.T @ (factors * errors.ravel()) + decays * (parameters - anchor)
        loss = loss_of(parameters, errors, factors)

        for _ in range(_DAMPING_TRIALS):
            trial = parameters - np.linalg.solve(curvature + damping * np.diag(curvature.diagonal()), gradient)
            trial_errors = errors_at(trial)
            improvement = 1 - loss_of(trial, trial_errors, factors) / loss
            if improvement > 0:
                parameters = trial
                errors = trial_errors
                damping = max(damping / 10, _LEAST_DAMPING)
                break
            damping *= 6
        if not improvement > _LEAST_IMPROVEMENT:
            break
    return parameters
