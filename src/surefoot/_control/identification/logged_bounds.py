"""An actuator whose bounds are not given is kept to what its log shows."""

from collections.abc import Collection, Mapping

from surefoot._control.identification.stretches import Stretches
from surefoot._control.ranges import Range
from surefoot._data.read_log import headings_in
from surefoot._settings.kinds import Keywords
from surefoot.errors import SettingError


def bounds_by_column(given: object) -> dict[str, object]:
    """Read `inputs`, which may be the columns alone. The bounds of such a column are `None`."""
    if isinstance(given, Mapping):
        return Keywords().read("inputs", given)
    return dict.fromkeys(headings_in(given, "inputs"))


def with_logged_ranges(inputs: Mapping[str, Range], unbounded: Collection[str], log: Stretches) -> dict[str, Range]:
    bounds = dict(inputs)
    for name, values in zip(inputs, log.inputs.T, strict=False):
        if name in unbounded:
            bounds[name] = Range(float(values.min()), float(values.max()))
            if not bounds[name].span:
                raise SettingError(f"{name} never moves in the log, so nothing shows what it does. Step it by hand.")
    return bounds


def around(bounds: Range, balance: float) -> Range:
    """Widen the bounds to reach as far to each side of a command. An integrator must be driven both ways."""
    reach = max(balance - bounds.low, bounds.high - balance)
    return Range(*(float(f"{end:.6g}") for end in (balance - reach, balance + reach)))


def note_on(name: str, bounds: Range) -> str:
    return f"The bounds of {name} were not given, so it is kept to {bounds.low:.6g} to {bounds.high:.6g}, from the log."
