"""A loop that follows a profile is seldom at rest, and its plant may be quite another on the way, as friction shows."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from surefoot._control.tasks.scenarios import Scenario

if TYPE_CHECKING:
    from surefoot._control.tasks.rest_points import RestPoints


class Passage(NamedTuple):
    """What a plant went through without noise, while some controller made it follow its profiles.

    Attributes:
        signals: The true outputs, as [episode, tick].
        commands: They are [episode, tick, input].
        scenarios: For each of some moments, a scenario that always has what was in force then.
        moments: The plant's state and the command at each, in the place of a rest point. Its readings are calm ones.
        calm_commands: These and the calm readings are of the rest at that moment's set points, if there is one. A
            controller's slopes are taken there, since its feedforward and its errors on the way could saturate it.
        progresses: It is true where the batch grows of itself while it is held, as a culture does.
    """

    signals: dict[str, np.ndarray]
    commands: np.ndarray
    scenarios: Scenario
    moments: "RestPoints"
    calm_commands: np.ndarray
    progresses: bool = False

    @property
    def at_moments(self) -> tuple[Scenario, "RestPoints", np.ndarray]:
        """These are the scenarios, the moments and the calm commands, as `OperatingPoints.at` takes them."""
        return self.scenarios, self.moments, self.calm_commands
