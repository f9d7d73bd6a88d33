"""The figures that a review gives. A key is a kind, and for most kinds a slash and the name of a signal."""

from typing import NamedTuple, cast

from surefoot._control.controllers.spec import ControllerSpec
from surefoot._control.levels import Levels
from surefoot._control.tasks.scenarios import Scenarios


class Kind(NamedTuple):
    """A kind of figure.

    Attributes:
        meaning: What it is, for a table.
        advice: What to try when it misses its criterion.
        is_least: It is true where a criterion is the least that is allowed, and false where it is the most.
    """

    meaning: str
    advice: str
    is_least: bool = False


_DETUNE = "Lower the gains, or schedule them if the plant differs much across its ranges."
_TIGHTEN = "Raise the gains as far as the margins allow, or measure the load and feed it forward."
_KEEP_LIMITS = "Lower the gains, limit the input's rate, or keep the set points further from the limit."
_ECONOMISE = "Widen the limits, lower move_cost, preview what is known ahead, or try a richer controller."
_WIDEN_LOG = "Log the plant over a wider range, and identify it again."

KINDS = {
    "cost": Kind("The task's cost, in the mean episode", "Tune the controller on this task, or try a richer one."),
    "bill": Kind("The sum of the task's own cost, in the mean episode", _ECONOMISE),
    "terminal_cost": Kind("The task's terminal cost, in the mean episode", _ECONOMISE),
    "time_outside": Kind("The time for which a signal is past its limits, in the mean episode", _KEEP_LIMITS),
    "iae": Kind("Integrated absolute error, in the mean episode", _TIGHTEN),
    "following_error": Kind(
        "The largest error along a profile, in any episode",
        "Give the task a preview, raise the gains as far as the margins allow, or ask for gentler profiles.",
    ),
    "offset": Kind(
        "Mean error in the second half of a hold",
        "Add integral action. If the plant has run away or stays at a bound, lower the gains.",
    ),
    "ripple": Kind(
        "Peak to peak, in the second half of a hold",
        "The loop does not settle. Lower the gains, and see whether a rate limit or a bound keeps it swinging.",
    ),
    "overshoot": Kind("As a fraction of the step", "Lower the integral gain, or the weight of the set point."),
    "settling_time": Kind(
        "To stay within 2% of the step", "Raise the gains if the response creeps, and lower them if it rings."
    ),
    "peak_error": Kind("The largest error after a load steps across its range", _TIGHTEN),
    "recovery_time": Kind(
        "To stay within 2% of a load's peak error",
        "Raise the integral gain if the error creeps, and lower it if it rings.",
    ),
    "chatter": Kind(
        "Movement that reverses the last, in the mean tick",
        "Filter the derivative more, lower the gains, or tune with a higher move_cost.",
    ),
    "movement": Kind("All of an input's travel, in the mean episode", "Lower the gains, or raise move_cost and tune."),
    "starts": Kind("How often an input with levels is switched on, in the mean episode", "Widen the hysteresis."),
    "windup": Kind(
        "How much later it leaves a bound after a long stay", "Stop the integral while the actuator is at a bound."
    ),
    "gain_margin": Kind(
        "The factor, up or down, that makes the loop unstable",
        f"{_DETUNE} A plant that is unstable by itself may need higher ones.",
        is_least=True,
    ),
    "phase_margin": Kind("In degrees", "Lower the integral gain, or add derivative action.", is_least=True),
    "delay_margin": Kind("The further dead time that makes the loop unstable", _DETUNE, is_least=True),
    "disk_margin": Kind("Against changes of gain and phase together, from 0 to 2", _DETUNE, is_least=True),
    "sensitivity_peak": Kind("The most by which feedback amplifies a disturbance", _DETUNE),
    "broken_episodes": Kind("Episodes that broke a limit or lost the plant", _KEEP_LIMITS),
    "broken_rate_bound": Kind("The rate of broken episodes is below this, with 95% confidence", _KEEP_LIMITS),
    "unreachable_points": Kind(
        "Of 100 operating points, those at which the plant cannot rest",
        "No controller can hold these set points. Narrow them or the loads, or widen the actuators' ranges.",
    ),
    "guard_share": Kind(
        "Of the ticks, those at which the guard stepped in",
        "The policy meets what it was not trained on. Train it on this task.",
    ),
    "worst_case_excess": Kind("Past a limit, as a share of its span; below 0 is within", _KEEP_LIMITS),
    "lost_sensor_excess": Kind(
        "Past a limit after the sensors are lost, as a share of its span",
        "Give the task a safe_command that keeps the limits.",
    ),
    "base_unstable_points": Kind(
        "Of 100 operating points, those at which the base alone is unstable",
        "The guard falls back to the base. Tune one that is stable throughout, and train on that.",
    ),
    "fault_cost": Kind("The cost of the mean episode under that fault", _DETUNE),
    "outside_log_share": Kind("Of the ticks, those at which a signal is outside the range of the log", _WIDEN_LOG),
    "member_cost": Kind("The mean cost under one member of the model", _WIDEN_LOG),
}
OF_STEPS = ("overshoot", "settling_time")
OF_LOADS = ("peak_error", "recovery_time")
OF_MARGINS = ("gain_margin", "phase_margin", "delay_margin", "disk_margin", "sensitivity_peak")
OF_LIMITS = ("time_outside", "broken_episodes", "broken_rate_bound", "worst_case_excess", "lost_sensor_excess")
_OF_OUTPUTS = ("iae", "following_error", "offset", "ripple", *OF_STEPS, *OF_LOADS)
_OF_INPUTS = ("chatter", "movement", "windup", *OF_MARGINS)
_OF_THE_LOOP = (
    "disk_margin",
    "broken_episodes",
    "unreachable_points",
    "broken_rate_bound",
    "guard_share",
    "worst_case_excess",
    "lost_sensor_excess",
    "base_unstable_points",
    "fault_cost/tripled_gain",
    "fault_cost/stuck_sensor",
    "fault_cost/doubled_delay",
    "outside_log_share",
    "member_cost/least",
    "member_cost/most",
)


def kind_of(key: str) -> str:
    """No kind has a slash in it, so a signal may have any name."""
    return key.partition("/")[0]


def signal_of(key: str) -> str:
    """It is empty for a figure of the whole loop."""
    return key.partition("/")[2]


def figure_keys(spec: ControllerSpec) -> list[str]:
    """Give every key, in the order of the table."""
    keys = ["cost", "bill", "terminal_cost"]
    keys += [f"time_outside/{name}" for name, *_ in spec.limits]
    keys += [f"{kind}/{name}" for kind in _OF_OUTPUTS for name in spec.tracked]
    keys += [f"{kind}/{name}" for kind in _OF_INPUTS for name in spec.input_names]
    keys += [f"starts/{name}" for name in spec.input_names if spec.guard.levels is not None]
    return [*keys, *_OF_THE_LOOP]


def why_meaningless(key: str, spec: ControllerSpec, scenarios: Scenarios) -> str | None:
    """Say why a figure has no meaning on a task, if it has none."""
    kind = kind_of(key)
    if kind in OF_STEPS and not scenarios.setpoints[signal_of(key)].span:
        return f"the set point of {signal_of(key)} is fixed, and makes no step"
    if kind in OF_STEPS and signal_of(key) in scenarios.followed:
        return f"the set point of {signal_of(key)} moves smoothly, and makes no step"
    if kind == "following_error" and signal_of(key) not in scenarios.courses:
        return f"the set point of {signal_of(key)} is no profile"
    if kind in OF_LOADS and not scenarios.has_loads:
        return "no disturbance has a range to step across"
    if kind in ("windup", "unreachable_points") and not spec.tracked:
        return "the task has no set point"
    if kind == "starts" and cast(Levels, spec.guard.levels)[spec.input_names.index(signal_of(key))] is None:
        return f"{signal_of(key)} has no levels"
    if key == "lost_sensor_excess" and not spec.limits:
        return "the task has no limits"
    if key == "fault_cost/doubled_delay" and not spec.delay_ticks:
        return "the plant has no dead time"
    return None
