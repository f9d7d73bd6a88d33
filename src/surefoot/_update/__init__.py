"""The one compiled update that every gradient algorithm shares."""

from surefoot._update.compiled import update, value_errors
from surefoot._update.refusals import check_combination
from surefoot._update.state import State, initial_state, start_state

__all__ = ["State", "check_combination", "initial_state", "start_state", "update", "value_errors"]
