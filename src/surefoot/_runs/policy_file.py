import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from surefoot._core.limits import Limit
from surefoot._core.named_arrays import host_arrays, restore
from surefoot._core.scheduling import at_progress
from surefoot._core.spaces import ActionLayout, ObservationLayout, rebuild
from surefoot._models.build import build_model
from surefoot._models.exploration import Exploration
from surefoot._models.model import ModelSpec
from surefoot._models.policy import MaskUse, Policy, check_policy
from surefoot._models.q_form import QForm
from surefoot._runs.files import DamagedFileError, make_folder_of, read_arrays, read_json, write_arrays
from surefoot._runs.records import own_code_in, pass_again, to_record
from surefoot._settings.run import ModelSettings
from surefoot._settings.setting import read_group, values_of
from surefoot.errors import RunFolderError, SettingError

RUN_FILE, POLICY_FILE, BEST_FILE = "run.json", "policy.safetensors", "best.safetensors"


def save_policy(policy: Policy, path: Path, **notes: object) -> None:
    spec = policy._model.spec
    record = {
        "observation_space": spec.observations.description,
        "action_space": spec.actions.description,
        "parts": spec.parts,
        "dueling": spec.dueling,
        "time_limit": spec.time_limit,
        "q_form": spec.q_form,
        "masks": policy._masks.obeyed,
        "masks_met": policy._masks.met,
        "settings": to_record(values_of(policy._settings)),
        "exploration": to_record(values_of(policy._exploration)),
        "cost_limits": policy._limits,
    }
    write_arrays(path, host_arrays(policy._model.saved()), record | notes)


def save(policy: Policy, path: str | os.PathLike[str]) -> Path:
    """Write a policy as one file, which `load` reads.

    Args:
        policy: As from `train` or `load`.
        path: A file that ends in `.safetensors`. One that is there already is replaced.

    Returns:
        Its path.
    """
    check_policy(policy, "save")
    path = Path(path).expanduser()
    if path.suffix != ".safetensors":
        raise SettingError(f"The policy's file {path} must end in .safetensors.")
    make_folder_of(path)
    save_policy(policy, path)
    return path


class Score(NamedTuple):
    """Of an evaluated policy. The better one is the greater: first by its limits, and then by its return."""

    negative_excess: float
    mean_return: float


def save_best(policy: Policy, folder: Path, score: Score) -> None:
    save_policy(policy, folder / BEST_FILE, evaluated_return=score.mean_return, evaluated_excess=-score.negative_excess)


def read_best_score(folder: Path) -> Score | None:
    """`None` if there is no best policy that can be read."""
    try:
        record = read_arrays(folder / BEST_FILE, "policy")[1]
        return Score(-record.get("evaluated_excess", 0), record["evaluated_return"])
    except (DamagedFileError, KeyError):
        return None


def load(
    folder: str | os.PathLike[str],
    best: bool = False,
    *,
    policy_network: Callable[..., Any] | None = None,
    critic_network: Callable[..., Any] | None = None,
    distribution: Callable[..., Any] | None = None,
) -> Policy:
    """Read a saved policy. This imports no code, so pass again whichever constructors of your own it was trained with.

    Args:
        folder: A run's folder, or a policy's file.
        best: Take the best policy that was evaluated under `eval_every`, and not the last.
        policy_network: As it was given to `train`, if it was.
        critic_network: The same, for the critic.
        distribution: The same, if it was a function.

    Returns:
        The policy.
    """
    path = _policy_path(Path(folder).expanduser(), best)
    arrays, record = read_arrays(path, "policy")
    own = {"policy_network": policy_network, "critic_network": critic_network, "distribution": distribution}
    settings = read_group(ModelSettings, with_own_code(record["settings"], own))
    spec = ModelSpec(
        ObservationLayout(rebuild(record["observation_space"])),
        ActionLayout(rebuild(record["action_space"])),
        tuple(record["parts"]),
        record["dueling"],
        record["time_limit"],
        QForm(*record.get("q_form", ())),
    )
    model = build_model(spec, settings, seed=0)
    model = model.restored(restore(model.saved(), arrays, f"The model saved in {path}"))
    exploration = at_progress(Exploration(**record["exploration"]), 0)
    limits = {key: Limit(*limit) for key, limit in record.get("cost_limits", {}).items()}
    return Policy(model, settings, exploration, MaskUse(record["masks"], record["masks_met"]), limits)


def with_own_code(recorded: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Recorded settings, with the user's objects put back in."""
    values = {**recorded, **{name: value for name, value in own.items() if value is not None}}
    for name, value in recorded.items():
        if (names := own_code_in(value)) and own.get(name) is None:
            raise pass_again(name, names)
    return values


def _policy_path(given: Path, best: bool) -> Path:
    if given.is_file():
        return given
    if not given.is_dir():
        raise RunFolderError(f"There is no run at {given}: it does not exist.")
    if (given / RUN_FILE).exists():
        read_json(given / RUN_FILE)
    path = given / (BEST_FILE if best else POLICY_FILE)
    if not path.exists():
        reason = (
            "the run was not evaluated during training (see the setting eval_every)"
            if best and (given / POLICY_FILE).exists()
            else f"it has no {path.name}"
        )
        raise RunFolderError(f"{given} holds no {'best ' * best}policy: {reason}.")
    return path
