"""This module judges whether a log excites its plant enough to identify it, and advises an experiment that would."""

from collections.abc import Mapping, Sequence

import numpy as np

from surefoot._control.identification.regressors import residual_rms, residuals, running_means
from surefoot._control.identification.stretches import Stretches
from surefoot._control.ranges import Range
from surefoot.errors import SettingError

# An input must have moved by this share of its range.
_LEAST_MOVE = 0.002
# An input is collinear with the others if they leave less than this share of its standard deviation.
_COLLINEAR_SHARE = 0.01
# An input only echoes the outputs if they leave less than this share of what its own past leaves unexplained.
_ECHO_SHARE = 0.1
# A loop is closed if they leave less than this share, once the kicks of its set points are left out.
_FEEDBACK_SHARE = 0.8
# The rows with the smallest moves, up to this share of all, are taken to be free of such kicks.
_CALM_ROWS = 0.9
# If under this share of the rows has the commands off their bounds and every reading, all rows count.
_LEAST_PLAIN_SHARE = 0.3
# A command is regressed on this many earlier rows, which is more than a PID with a filter remembers.
_LAGS = 6
# A signal's slow part is its median in each of this many blocks of the log.
_BLOCKS = 10
# Its slow moves are those over this many blocks.
_SHORT_BLOCKS = 40
# A signal stays at one level if its slow part has under this share of its spread.
_FLAT_SHARE = 0.25
# It visits several levels if its slow part has over this share, or rises and falls by as much.
_LEVELS_SHARE = 0.5
# A controller answers a reading at once if what is new in each has this correlation.
_PROMPT_ANSWER = 0.5
_ONLY_FEEDBACK = "the inputs only follow the outputs, so a fit would give the controller's inverse"

# The advised step test moves each input by this share of its range.
_STEP_SIZE = 0.1
# It goes up and down this many times.
_STEP_COUNT = 8
# Each step is held for this many time scales, so that the plant settles.
_HOLD_SCALES = 5
# It is also held for at least this many rows.
_LEAST_HOLD_ROWS = 30


class Excitation:
    """This tells what moved a log's inputs. `log` is in the plant's units, and its time scale `scale` is in rows."""

    def __init__(
        self,
        log: Stretches,
        inputs: Mapping[str, Range],
        outputs: Sequence[str],
        dt: float,
        scale: float,
        notes: Sequence[str],
    ) -> None:
        self._log = log
        self._inputs = inputs
        self._outputs = outputs
        self._dt = dt
        self._notes = notes
        self._scale = scale
        self._commands = log.inputs[:, : len(inputs)]
        self._moves = np.diff(self._commands, axis=0, prepend=self._commands[:1])

    def check(self) -> None:
        """Refuse a log that cannot tell how the plant responds."""
        self._check_signals_move()
        self._check_inputs_are_independent()
        self._check_inputs_are_not_only_feedback()

    def refusal(self, cause: str, names: Sequence[str], least_step: float = 0) -> SettingError:
        """Make the error that gives the cause, and advises a step test on the inputs `names`."""
        sizes = {name: max(_STEP_SIZE * self._inputs[name].span, least_step) for name in names}
        hold = self._dt * max(round(_HOLD_SCALES * self._scale), _LEAST_HOLD_ROWS)
        steps = " and then ".join(f"{name} by about {size:.3g}" for name, size in sizes.items())
        return SettingError(
            f"The log cannot tell how the plant responds: {cause}. Log an experiment: step {steps}, up and down "
            f"{_STEP_COUNT} times, and hold each step until the plant settles, for at least {hold:.4g}. If the loop "
            f"must stay closed, step its set point by enough to move the input as far. {' '.join(self._notes)}".strip()
        )

    @property
    def is_closed_loop(self) -> bool:
        return bool((self._exogenous_shares(_CALM_ROWS) < _FEEDBACK_SHARE).any())

    def check_sign(self, gain: float) -> None:
        """Refuse the gain of a single loop if the controller in the log would have driven such a plant away."""
        rows, input_history, output_history = self._histories(_CALM_ROWS)
        known = np.hstack([input_history, output_history[:, 1:]])
        surprise, answer = residuals(known, np.hstack([output_history[:, :1], self._moves[rows]])).T
        if gain * (surprise @ answer) > _PROMPT_ANSWER * abs(gain) * np.linalg.norm(surprise) * np.linalg.norm(answer):
            raise self.refusal(_ONLY_FEEDBACK, list(self._inputs))

    def _check_signals_move(self) -> None:
        for (name, bounds), values in zip(self._inputs.items(), self._commands.T, strict=True):
            if np.ptp(values) < _LEAST_MOVE * bounds.span:
                raise self.refusal(f"{name} hardly moves in it", [name])
        for name, values in zip(self._outputs, self._log.outputs.T, strict=True):
            if not np.ptp(values):
                raise self.refusal(f"{name} never changes in it", list(self._inputs))

    def _check_inputs_are_independent(self) -> None:
        if self._log.inputs.shape[1] == 1:
            return
        for place, name in enumerate(self._inputs):
            command = self._commands[:, place]
            others = np.delete(self._log.inputs, place, 1)
            if residual_rms(others, command) < _COLLINEAR_SHARE * command.std():
                raise self.refusal(f"{name} only moves together with the other inputs", [name])

    def _check_inputs_are_not_only_feedback(self) -> None:
        names = list(self._inputs)
        slow_outputs = _slow_parts(self._log.outputs)
        slow_commands = _slow_parts(self._commands)
        if (slow_outputs.std(0) < _FLAT_SHARE).all() and (slow_commands.std(0) > _LEVELS_SHARE).any():
            raise self.refusal("the outputs stay at one set point, so the inputs only show the disturbances", names)
        # A set point that moves smoothly hides from a fit of one move, but not from the outputs. They must go both
        # ways, or the loop may only have been switched on.
        moves = np.diff(slow_outputs, axis=0)
        goes_both_ways = np.minimum(moves.clip(0).sum(0), -moves.clip(None, 0).sum(0)) > 2 * _LEVELS_SHARE
        visits_levels = (goes_both_ways & (slow_outputs.std(0) > _LEVELS_SHARE)).any()
        if (self._exogenous_shares() < _ECHO_SHARE).all() and (not visits_levels or self._integrates_one_error()):
            raise self.refusal(_ONLY_FEEDBACK, names)

    def _integrates_one_error(self) -> bool:
        """Tell whether the commands' slow moves follow the outputs' levels, as they do only under one set point."""
        rows = self._plain_rows()
        if len(rows) < _SHORT_BLOCKS:
            return False
        blocks = rows[: len(rows) // _SHORT_BLOCKS * _SHORT_BLOCKS].reshape(_SHORT_BLOCKS, -1)
        outputs = self._log.outputs
        moves = self._moves[blocks].sum(1)
        changes = np.hstack([(outputs[blocks - lag] - outputs[blocks - lag - 1]).sum(1) for lag in range(3)])
        with_levels = np.hstack([changes, outputs[blocks].sum(1)])
        return bool((residual_rms(with_levels, moves) < residual_rms(changes, moves) / 3).all())

    def _plain_rows(self) -> np.ndarray:
        """A controller is not linear at its bounds, and may have seen readings that the log has lost."""
        log = self._log
        low, high = np.array(list(self._inputs.values())).T
        is_odd = ((self._commands <= low) | (self._commands >= high)).any(1) | ~log.is_read.all(1)
        is_plain = np.convolve(is_odd, np.ones(_LAGS + 1))[: len(is_odd)] == 0
        return np.flatnonzero((log.age > _LAGS) & (is_plain | (is_plain.mean() < _LEAST_PLAIN_SHARE)))

    def _exogenous_shares(self, calmest: float = 1.0) -> np.ndarray:
        """Give the share of each command's next move that the readings so far do not explain."""
        rows, input_history, output_history = self._histories(calmest)
        without_readings = residual_rms(input_history, self._moves[rows])
        with_readings = residual_rms(np.hstack([input_history, output_history]), self._moves[rows])
        return (with_readings + 1e-30) / (without_readings + 1e-30)

    def _histories(self, calmest: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the share `calmest` of the rows with the smallest moves, and the inputs and the outputs before each."""
        log = self._log
        move_sizes = (np.abs(self._moves) / self._commands.std(0)).sum(1)
        rows = self._plain_rows()
        rows = rows[move_sizes[rows] <= np.quantile(move_sizes[rows], calmest)]
        rates = 1 / np.geomspace(2, 4 * self._scale, 3)[:, None]

        def history(signals: np.ndarray, first_lag: int) -> np.ndarray:
            lagged = [signals[rows - lag] for lag in range(first_lag, _LAGS + 1)]
            means = running_means(log, signals, rates)[rows]
            return np.hstack([*lagged, means.reshape(len(rows), -1)])

        return rows, history(log.inputs, first_lag=1), history(log.outputs, first_lag=0)


def _slow_parts(signals: np.ndarray) -> np.ndarray:
    """Give the medians of long blocks, in standard deviations of each signal."""
    return np.array([np.median(block, 0) for block in np.array_split(signals, _BLOCKS)]) / signals.std(0)
