"""A `Fit` reports what a model is, and how well it simulates the rows that were held out of its log."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from surefoot._control.identification.process import StepResponse, table_of
from surefoot._display.canvas import new_figure, picture_path, rendered
from surefoot._display.text import aligned, as_text
from surefoot._files.outputs import write_output

_KINDS = {
    "process": "The model is a gain with lags and a dead time, from each input to each output.",
    "linear": "The model is a linear state-space model, since gains, lags and dead times fell short.",
    "network": "The model is a nonlinear state-space model, since a linear one fell short.",
    "ensemble": "The model is an ensemble of state-space models.",
    "equations": "The model is your own equations.",
}


@dataclasses.dataclass(frozen=True)
class Fit:
    """This reports how well a model simulated a quarter of its log, before it had learnt from it.

    Printing it gives a summary.

    Attributes:
        rmse: Each output's root mean square error in a free simulation of all of that quarter, in its own unit.
        window: The longest time over which the model could be fitted. For an unstable plant it is short.
        window_rmse: The same error, where the simulation starts again from the log after each window.
        std: The standard deviation of each output in the log, to set the errors beside.
        members: The `window_rmse` of each model that was tried, by its name, and `used` if it is a part of the result.
        parameters: For your own equations, the 95% interval of each parameter that was fitted.
        delay: The dead time that was found for each input.
        noise: The standard deviation of each output's readings.
        ranges: The least and the most of each signal in the log.
        notes: A sentence on each thing that was mended or left out.
        kind: The rung of the ladder, which is `process`, `linear` or `network`; or `equations`. A model that was saved
            before there was a ladder is an `ensemble`.
        process: The `StepResponse` of each pair of an output and an input, as `model.process` gives it.
        holding_rmse: The error of holding the last reading over each window, which a model should be well under.
        held_out: The times at which that quarter begins and ends. It is one in which the inputs move. If they move
            at one place alone, this is `None`, and the errors are those of the rows that were learnt from.
        is_rough: Whether a state-space model may be far off under a bolder controller than the log's. That is so if it
            could be fitted only over short windows, as for an unstable plant; if one of its networks runs away; or if
            they needed to see the signals of a closed loop move. No correction is handed over from such a model.
    """

    rmse: dict[str, float]
    window: float
    window_rmse: dict[str, float]
    std: dict[str, float]
    members: dict[str, dict[str, Any]]
    parameters: dict[str, tuple[float, float]]
    delay: dict[str, float]
    noise: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    notes: list[str]
    _curves: dict[str, np.ndarray] = dataclasses.field(repr=False, compare=False)
    """The plot shows `time` [row], `inputs` and `logged` [row, signal], and `simulated` [member, row, output]."""
    kind: str = "ensemble"
    process: dict[tuple[str, str], StepResponse] = dataclasses.field(default_factory=dict)
    holding_rmse: dict[str, float] = dataclasses.field(default_factory=dict)
    held_out: tuple[float, float] | None = None
    is_rough: bool = False

    def plot(self, out: str | os.PathLike[str]) -> Path:
        """Draw the whole log beside the model's simulation of it, with the held-out part shaded.

        Args:
            out: A PNG, SVG or PDF file.

        Returns:
            Its path.
        """
        path = picture_path(out)
        outputs_then_inputs = dict.fromkeys([*self.rmse, *self.ranges])
        figure, panels = new_figure([as_text(name) for name in outputs_then_inputs], 2.8, 0.5)
        output_count = len(self.rmse)
        legend = {}
        for output, axes in enumerate(panels[:output_count]):
            legend = self._draw_output(axes, output)
        for values, axes in zip(self._curves["inputs"].T, panels[output_count:], strict=True):
            axes.plot(self._curves["time"], values, color="black", drawstyle="steps-post")
        if self.held_out is not None:
            for axes in panels:
                legend["Held out"] = axes.axvspan(*self.held_out, color="C1", alpha=0.15, linewidth=0)
        write_output(path, rendered(figure, legend, path.suffix.lower()[1:], columns=4))
        return path

    def _draw_output(self, axes: Any, output: int) -> dict[str, Any]:
        """Draw one output's panel, and give its lines by their labels."""
        time = self._curves["time"]
        simulated = self._curves["simulated"][..., output]
        [logged] = axes.plot(time, self._curves["logged"][:, output], color="black", linewidth=0.8)
        # The log sets the scale, so that a member which runs away does not flatten it.
        limits = np.array(axes.get_ylim())
        axes.set_ylim(limits + np.array([-0.2, 0.2]) * np.ptp(limits))
        members = axes.plot(time, simulated.T, color="C0", alpha=0.25)
        [median] = axes.plot(time, np.median(simulated, 0), color="C0")
        return {"Log": logged, "Model": median} | ({"Members": members[0]} if len(members) > 1 else {})

    def __str__(self) -> str:
        lines = [_KINDS[self.kind]]
        if self.process:
            lines.append(table_of(self.process))
        else:
            lines += [f"{as_text(name)} has a dead time of {time:.4g}." for name, time in self.delay.items()]
        for name, (low, high) in self.parameters.items():
            lines.append(f"{as_text(name)} lies between {low:.5g} and {high:.5g}.")
        return "\n".join([*lines, "", self._error_table(), *map(as_text, self.notes)])

    def _error_table(self) -> str:
        figures = {"In free simulation": self.rmse}
        if len(self.members) > 1:
            figures[f"In windows of {self.window:.4g}"] = self.window_rmse
            for name, member in self.members.items():
                remark = "" if member["used"] else " (not used)"
                figures[f"  {name}{remark}"] = member["rmse"]
        if self.holding_rmse:
            figures["Holding the last reading"] = self.holding_rmse
        figures["The log's own spread"] = self.std
        figures["Its noise"] = self.noise

        is_held_out = self.held_out is not None or not self.holding_rmse
        rows = [["Held-out error" if is_held_out else "Error", *map(as_text, self.rmse)]]
        for title, by_output in figures.items():
            rows.append([title, *(f"{by_output[name]:.3g}" for name in self.rmse)])
        return aligned(rows)


def rms(errors: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Give each output's root mean square error over the counted rows. The last axes are [row, output]."""
    squares = np.where(counted, errors, 0) ** 2
    return np.sqrt(squares.sum(-2) / np.maximum(counted.sum(0), 1))
