"""A run's folder. Nothing in it is pickled, and reading it imports and runs nothing."""

from surefoot._runs.folder import RunFolder, read_run_record
from surefoot._runs.policy_file import load
from surefoot._runs.records import own_code_in, to_record

__all__ = ["RunFolder", "load", "own_code_in", "read_run_record", "to_record"]
