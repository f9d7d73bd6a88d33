"""Loading a run imports no code: what came from the user's code must be named again on the command line."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import surefoot
from surefoot._cli.flags import add_flags, flag, given_settings
from surefoot._remote.commands import joined
from surefoot._settings.kinds import Keywords
from surefoot._settings.named_code import with_imports
from surefoot._settings.run import GENERAL_SETTINGS, POLICY_CODE
from surefoot._settings.secrets import HIDDEN
from surefoot.errors import SettingError


def add_policy_flags(parser: argparse.ArgumentParser) -> Any:
    """Add the arguments that `open_policy` reads, and return their group of flags."""
    parser.add_argument("--best", action="store_true", help="Take the best evaluated policy instead of the last.")
    parser.add_argument("--last", action="store_true", help="Take the last policy, even if it breaks a limit on cost.")
    group = parser.add_argument_group("in place of what the run recorded")
    add_flags(group, {name: GENERAL_SETTINGS[name] for name in POLICY_CODE})
    return group


def open_policy(
    arguments: argparse.Namespace, folder: str, also: Sequence[str] = (), last: bool = False
) -> tuple[Any, dict[str, Any]]:
    """Return a run's policy or a design's controller, and the value of each of `also`, from its flag or the record."""
    from surefoot._learning.runs import read_run_record, recorded_arguments
    from surefoot._learning.runs.records import with_given
    from surefoot._workflows.design_record import design_arguments, holds_design
    from surefoot._workflows.loading import is_code

    is_design = holds_design(folder)
    recorded = design_arguments(folder) if is_design else recorded_arguments(read_run_record(folder))
    # Own code that trained as one copy may be a rig, or keep its state in globals.
    is_single = recorded.get("num_envs") == 1 and bool(own_code_flags({"env": recorded["env"]}))
    recorded["num_envs"] = 1 if is_single else None
    recorded = {name: recorded.get(name) for name in (*also, *POLICY_CODE)}
    given = given_settings(arguments)
    if "env" in arguments:
        given["env"] = arguments.env
    require_own_code(arguments, recorded, given)
    if (recorded | given).get("env", "") is None:
        cause = "This design was made in Python" if is_design else "A Learner or a clone of data wrote this run"
        raise SettingError(f"{cause}, so it records no environment. Name one with --env.")
    values = recorded | with_imports(given)
    if "env_kwargs" in given:
        keywords = Keywords().read("env_kwargs", values["env_kwargs"])
        values["env_kwargs"] = with_given(recorded.get("env_kwargs"), keywords)
    own_code = {name: values[name] for name in POLICY_CODE if is_code(values[name])}
    policy = surefoot.load(folder, arguments.best, last=last or arguments.last, **own_code)
    return policy, values


def require_own_code(arguments: argparse.Namespace, recorded: Mapping[str, Any], given: Collection[str]) -> None:
    """Raise an error with the command to run, if some of `recorded` needs naming again."""
    missing = {name: value for name, value in recorded.items() if name not in given}
    flags = own_code_flags(missing)
    if not flags:
        return
    if HIDDEN in str(missing):
        cause = "This run was given a secret, which is never saved, so give it again."
    else:
        cause = "This run used code of your own, and loading a run imports no code."
    advice = " In place of MODULE:NAME, say where to import it from." if "MODULE:NAME" in flags else ""
    command = joined(["surefoot", *arguments.words, *flags])
    raise SettingError(f"{cause}{advice} Run:\n  {command}")


def own_code_flags(recorded: Mapping[str, Any]) -> list[str]:
    """Return the words that name again whatever of these recorded arguments is the user's code."""
    from surefoot._learning.runs.records import own_code_needed

    words: list[str] = []
    for name, value in recorded.items():
        sources = own_code_needed(name, value)
        if not sources:
            continue
        words.append(flag(name))
        if name.endswith("env_kwargs"):
            words.append("JSON")
        else:
            words.extend(map(_importable, sources))
    return words


def as_argument(path: object) -> str:
    """A path that begins with a dash would be read as a flag."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def _importable(source: str) -> str:
    """A lambda, something from a script, and most objects of Surefoot's have no name to import them by."""
    in_hidden_module = source.startswith(("__main__:", "surefoot.", "surefoot:", "functools:"))
    nameless = in_hidden_module or "<" in source.partition("=")[0]
    return "MODULE:NAME" if nameless and not source.startswith("surefoot.terms:") else source
