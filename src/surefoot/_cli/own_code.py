"""A folder never causes an import: what came from the user's code must be named again on the command line."""

import argparse
import shlex
from collections.abc import Sequence
from typing import Any

from surefoot._cli.flags import flag, given_settings, with_imports
from surefoot.errors import SettingError

MODEL_CODE = ("policy_network", "critic_network", "distribution")


def settle_own_code(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    """Each of `names`, from its flag or else from the run's record; or an error with the command to run."""
    from surefoot._runs import own_code_in, read_run_record

    record = read_run_record(arguments.folder)
    recorded = record["settings"] | {"env": record["env"], "algorithm": record["algorithm"]}
    given = {name: getattr(arguments, name) for name in ("env", "algorithm") if name in arguments}
    given |= given_settings(arguments)
    missing: list[str] = []
    for name in (name for name in names if name not in given):
        value = recorded.get(name)
        is_import = name in ("env", "algorithm") and isinstance(value, str) and ":" in value
        if sources := [value] if is_import else own_code_in(value):
            missing += [flag(name), *(["JSON"] if name == "env_kwargs" else map(_importable, sources))]
    if missing:
        command = shlex.join(["surefoot", *arguments.words, *missing])
        raise SettingError(f"This run used code of your own, and a folder never causes an import. Run:\n  {command}")
    return {name: recorded.get(name) for name in names} | with_imports({n: v for n, v in given.items() if n in names})


def _importable(source: Any) -> str:
    """A lambda, or something from a script, has no name to import it by."""
    return "MODULE:NAME" if "<" in source or source.startswith("__main__:") else source
