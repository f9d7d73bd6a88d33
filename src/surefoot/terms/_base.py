from collections.abc import Callable
from typing import TypeAlias

from surefoot._core.arrays import Metrics, Scalar
from surefoot._settings.kinds import Choice, Optional, Real

Term: TypeAlias = Callable[..., tuple[Scalar, Metrics]]
"""`term(signals)` gives a loss, already weighted, and a dict of scalar diagnostics.

Two optional hooks each add an argument to the call, in this order:

- State that persists and is checkpointed: `initial_state()`, and `adapt(signals, state)`, which gives the
  next state once per update, from the whole batch after the phase.
- Frozen data per row: `prepare(signals)` gives [time, env, ...] arrays once, before any shuffling, and
  the term is handed the rows that match its signals.
"""

WEIGHT = Real(scheduled=True)
CRITIC = Optional(Choice("critic", "q"))
