"""The responses of controllers on a task, in the plant's own units."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from surefoot._control.wiring import Wiring, setpoint_of
from surefoot._core.episode import Episode
from surefoot._display.canvas import new_figure, rendered
from surefoot._display.text import as_text


def draw_responses(wiring: Wiring, episodes: Mapping[str, Episode], file_format: str) -> bytes:
    """The episodes share their set points."""
    names = [each.name for each in (*wiring.outputs, *wiring.inputs)]
    figure, panels = new_figure(list(map(as_text, names)), 2.8, 0.5)
    of_outputs = dict(zip(names, panels[: len(wiring.outputs)], strict=False))
    lines = {}
    for index, (label, episode) in enumerate(episodes.items()):
        time, colour = wiring.dt * np.arange(len(episode.action)), f"C{index % 10}"
        for name, axes in of_outputs.items():
            [lines[as_text(label)]] = axes.plot(time, episode.obs[name], color=colour)
        for command, axes in zip(episode.action.T, panels[len(wiring.outputs) :], strict=True):
            axes.plot(time, command, color=colour, drawstyle="steps-post")
    for name in wiring.tracked:
        style: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1, "drawstyle": "steps-post"}
        [lines["Set point"]] = of_outputs[name].plot(time, episode.obs[setpoint_of(name)], **style)
    for name, *ends in wiring.limits:
        for end in (end for end in ends if end is not None and name in of_outputs):
            lines["Limit"] = of_outputs[name].axhline(end, color="firebrick", linestyle=":", linewidth=1)
    for axes in panels[-2:]:
        axes.set_xlabel("Time")
    return rendered(figure, lines, file_format, columns=4)
